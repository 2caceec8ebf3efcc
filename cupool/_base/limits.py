"""Refuse at once what could only end in exhausted memory."""

from __future__ import annotations

import math
import os
from functools import cache

#: No axis that an op works on has this many elements, so a tap's index fits 32 bits.
AXIS_LIMIT = 2**31
#: No result has this many elements: half a terabyte even of bytes.
ELEMENT_LIMIT = 2**39
# Building a table takes up to this many bytes for each of its rows or taps, temporaries included.
_BYTES_FOR_EACH_ENTRY = 96
# The Python objects that describe one image of a batch take at least this many.
_BYTES_FOR_EACH_IMAGE = 1024


def check_result_fits(op: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) >= ELEMENT_LIMIT:
        raise ValueError(f"{op}: the output size makes a result of shape {shape}, with 2**39 or more elements")


def check_table_fits(entries: int) -> None:
    """The system would grant a huge table's arrays one by one, and then kill the process that fills them."""
    if entries * _BYTES_FOR_EACH_ENTRY > _physical_memory():
        raise MemoryError(
            f"an axis with {entries} outputs or taps needs about {entries * _BYTES_FOR_EACH_ENTRY / 2**30:.0f} GiB "
            "for its table, which is more than this machine has; work on the axis in pieces"
        )


def check_batch_fits(op: str, images: int) -> None:
    """For an op that describes each image by itself. A broadcast array has any number of them in no memory."""
    if images * _BYTES_FOR_EACH_IMAGE > _physical_memory():
        raise MemoryError(f"{op}: images has {images} entries, more than this machine can describe; split the batch")


@cache
def _physical_memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows refuses an allocation that it cannot back
        return math.inf
