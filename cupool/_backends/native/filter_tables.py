"""The extension's copies of the built-in filters' tables, which cost a small part of what NumPy's calls do.

Each function gives None where the table is for `_tables` to build: that of a user's filter, a very large one, and any
where the extension is not built.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._tables import filters
from ..._tables.ragged import RaggedTaps, Stretch
from ..._tables.resampling import Grid
from ..._tables.taps import Taps

if TYPE_CHECKING:
    from ._extension import TapBytes

try:
    from . import _extension
except ImportError:
    _NAMES = {}
else:
    _NAMES = {
        filters.LINEAR: "linear",
        filters.CUBIC: "cubic",
        filters.SHARP_CUBIC: "sharp cubic",
        filters.LANCZOS3: "lanczos3",
        filters.LANCZOS5: "lanczos5",
    }


def name_of(filter: filters.Filter) -> str | None:
    """The name under which the extension has this filter, if it does."""
    return _NAMES.get(filter)


def inside_support(filter: filters.Filter) -> filters.Filter:
    """The extension's copy of a filter, if it has one. It takes only distances within the support."""
    if (name := _NAMES.get(filter)) is None:
        return filter
    return filters.Filter(lambda at: np.frombuffer(_extension.weigh(name, at)).reshape(at.shape), filter.support)


def filtered_bytes(
    in_size: int, out_size: int, grid: Grid, filter: filters.Filter, width: float, clamps: bool
) -> TapBytes | None:
    name = _NAMES.get(filter)
    return _extension.filtered_taps(name, in_size, out_size, grid, width, clamps) if name else None


def filtered_taps(in_size: int, *arguments: Any) -> Taps | None:
    """As `resampling.filtered_taps`."""
    built = filtered_bytes(in_size, *arguments)
    if built is None:
        return None
    first, count, offset = (np.frombuffer(each, np.int64) for each in built[:3])
    return Taps(in_size, first, count, offset, np.frombuffer(built[3]), step=1)


def ragged_taps(stretches: Sequence[Stretch], filter: str, antialias: bool, weight_dtype: str) -> RaggedTaps | None:
    """For the filter that `resize` or Pillow has under this name."""
    built = _extension.ragged_taps(stretches, filter, antialias, weight_dtype) if _NAMES else None
    return built and RaggedTaps(np.frombuffer(built[0], np.int32), built[1], weight_dtype)
