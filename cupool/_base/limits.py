"""The memory and the CPUs that the process may use, and refusals of what could only exhaust that memory."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

#: No axis that an op works on has this many elements, so a tap's index fits 32 bits.
AXIS_LIMIT = 2**31
#: No result has this many elements: half a terabyte even of bytes.
ELEMENT_LIMIT = 2**39
# Building a table takes up to this many bytes for each of its rows or taps, temporaries included.
_BYTES_FOR_EACH_ENTRY = 96
# The Python objects that describe one image of a batch take at least this many.
_BYTES_FOR_EACH_IMAGE = 1024

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")


def check_result_fits(op: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) >= ELEMENT_LIMIT:
        raise ValueError(f"{op}: the output size makes a result of shape {shape}, with 2**39 or more elements")


def check_table_fits(entries: int) -> None:
    """The system would grant a huge table's arrays one by one, and then kill the process that fills them."""
    if entries * _BYTES_FOR_EACH_ENTRY > _usable_memory():
        raise MemoryError(
            f"an axis with {entries} outputs or taps needs about {entries * _BYTES_FOR_EACH_ENTRY / 2**30:.0f} GiB "
            "for its table, which is more than this process may use; work on the axis in pieces"
        )


def check_batch_fits(op: str, images: int) -> None:
    """For an op that describes each image by itself. A broadcast array has any number of them in no memory."""
    if images * _BYTES_FOR_EACH_IMAGE > _usable_memory():
        raise MemoryError(
            f"{op}: images has {images} entries, more than this process has the memory to describe; split the batch"
        )


def usable_cpus() -> int:
    """The CPUs that the process may run on, or its cgroups' CPU quota, rounded up, if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        numbers = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(numbers) == 2:
            cpus = min(cpus, -(-numbers[0] // numbers[1]))
    return cpus


@cache
def _usable_memory() -> float:
    """The machine's memory, or the limit of the process's cgroups if that is less."""
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows refuses an allocation that it cannot back.
        return math.inf
    files = [group / name for group in _cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes")]
    return min([physical, *_numbers(*files)])


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's cgroups, v1 or v2, and of their ancestors, whose limits hold too.

    A container may see its own cgroup at the mount point, and then only that last folder exists.
    """
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUP_MOUNT / (controllers and controller) / each for each in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in these files. No limit is written as "max" or -1, which are left out."""
    return [int(word) for file in files for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
