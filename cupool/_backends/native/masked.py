"""Which masked sums the extension takes in one pass, and how it sees their axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._base.dtypes import AVERAGED, FLOATS, sum_type
from ..._base.layout import UNIT_AXIS, Geometry
from ..._tables.taps import Taps
from ..interface import Conversion

_KEEP_ONE = Taps.selecting(np.zeros(1, np.int64), 1)
# The rows of an output are added in blocks of 16. More blocks than this allows would drift beyond the tolerance.
_MOST_ROWS = 256
# Each thread holds a few rows of the source, which must not be much larger than its cache.
_LONGEST_ROW = 2**17
# With this many channels, a pixel fills the vectors as well as a row does.
_MANY_CHANNELS = 64


def in_bands(geometry: Geometry, tables: Sequence[Taps], finish: Conversion) -> tuple[Geometry, list[Taps]] | None:
    """A geometry whose last batch axis has the layers, with three tables. None where other passes do better."""
    batch, rows, columns, channels, dtype, _ = geometry
    tables = list(tables)
    if len(tables) < 3 and channels.source_size >= _MANY_CHANNELS:
        batch, rows, columns, tables = (*batch, rows), columns, UNIT_AXIS, [*tables, _KEEP_ONE]
    elif len(tables) < 3:
        batch = (*batch, UNIT_AXIS)
    tables = [_KEEP_ONE] * (3 - len(tables)) + tables
    is_dense = (channels.source_size == 1 or channels.source_stride == 1) and (
        columns.source_size == 1 or columns.source_stride == channels.source_size
    )
    if (
        dtype not in AVERAGED
        or sum_type(dtype) != finish.source_dtype
        or (dtype in FLOATS and finish.function != "quotient")  # Such a sum may overflow on its way.
        or not is_dense
        or max(columns[:2]) * channels.source_size > _LONGEST_ROW
        or tables[0].longest * tables[1].longest > _MOST_ROWS
        or any(taps.is_long_sliding for taps in tables[:2])
    ):
        return None
    return geometry._replace(batch=batch, rows=rows, columns=columns), tables
