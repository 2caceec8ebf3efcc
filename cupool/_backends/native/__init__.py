"""The primitives in C++, with vector instructions and threads. This module imports without them too."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.dtypes import STORAGE
from ..._base.layout import Axis, Geometry, IndexedGeometry
from ..._base.limits import usable_cpus
from ..._tables.interior import Interior
from ..._tables.resampling import Resizing
from ..._tables.splines import polynomials_of
from ..._tables.taps import Ints, Taps
from ..._tables.windows import Windows
from ..images import ImageBatch
from ..interface import VOTE_TIE, Conversion, Elementwise, Step
from .filter_tables import filtered_bytes, name_of
from .masked import in_bands

if TYPE_CHECKING:
    from ._extension import Converting, SizedGeometry, TapArrays, WindowArrays

try:
    from . import _extension
except ImportError:
    _instruction_sets = []
else:
    _instruction_sets = _extension.instruction_sets()

# Far more than any machine has, and safe in a C int.
_MOST_THREADS = 2**16
# Bounds the weights that a thread holds where there is no table.
_MOST_UNTABLED_TAPS = 2**15


def apply_tables(geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    return Step(*_extension.apply_tables(_instruction_set, _sized(geometry), _arrays(rows), _arrays(columns))[:3])


def rebind(geometry: Geometry, rows: Resizing, columns: Resizing) -> Step | None:
    """The tables go from the extension back to it as bytes, with no array made of them."""
    (height, new_height, _, _), (width, new_width, _, _) = geometry.rows, geometry.columns
    first = filtered_bytes(height, new_height, *rows.sampling(height, new_height))
    second = filtered_bytes(width, new_width, *columns.sampling(width, new_width))
    if not first or not second or first[-1] == second[-1] == 1:  # runs of one tap make a gather
        return None
    return Step(*_extension.apply_tables(_instruction_set, _sized(geometry), first, second)[:3])


def resample_without_table(
    geometry: Geometry, interior: Interior, is_backward: bool, made: range, votes: bool
) -> Step | None:
    grid, radius, width, filter, rounds_to_float32 = interior
    name, polynomials = (name_of(filter), polynomials_of(filter)) if filter else (None, None)
    is_known = filter is None or name is not None or polynomials is not None
    if not is_known or 2 * radius > _MOST_UNTABLED_TAPS * grid.unit:
        return None
    pieces = np.empty((0, 1)) if polynomials is None else polynomials
    rule = grid, radius, width, rounds_to_float32, name, np.ascontiguousarray(pieces), pieces.shape[1]
    arguments = _sized(geometry), rule, is_backward, made.start, made.stop
    is_signed, tie = STORAGE[geometry.source_dtype].kind == "i", VOTE_TIE if votes else 0
    return Step(*_extension.resample_without_table(_instruction_set, *arguments, is_signed, tie)[:3])


def gather(geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    return Step(*_extension.gather(_instruction_set, _sized(geometry), _ints(rows), _ints(columns))[:3])


def reduce(geometry: Geometry, scale: float) -> Step:
    return Step(*_extension.reduce(_instruction_set, _sized(geometry), scale)[:3])


def broadcast(geometry: Geometry, scale: float) -> Step:
    return Step(*_extension.broadcast(_instruction_set, _sized(geometry), scale)[:3])


def window_max(geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
    return Step(*_extension.window_max(_instruction_set, geometry, _window_arrays(windows))[:3])


def max_pool_backward(geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
    return Step(*_extension.max_pool_backward(_instruction_set, geometry, _window_arrays(windows))[:3])


def take(geometry: IndexedGeometry, windows: Sequence[Windows] | None) -> Step:
    return Step(*_extension.take(_instruction_set, geometry, _window_arrays(windows or ()))[:3])


def put(geometry: IndexedGeometry) -> Step:
    return Step(*_extension.put(_instruction_set, geometry, ())[:3])


def map_elements(elementwise: Elementwise) -> Step:
    return Step(*_extension.map_elements(_instruction_set, elementwise)[:3])


def convert_elements(conversion: Conversion) -> Step:
    return Step(*_extension.convert_elements(_instruction_set, conversion.axes, _converting(conversion))[:3])


def masked_sums(geometry: Geometry, tables: Sequence[Taps], nodata: float, finish: Conversion) -> Step | None:
    arranged = in_bands(geometry, tables, finish)
    if arranged is None:
        return None
    arrays, finishing = tuple(map(_arrays, arranged[1])), _converting(finish)
    return Step(*_extension.masked_sums(_instruction_set, _sized(arranged[0]), arrays, nodata, finishing)[:3])


def has_left_range() -> bool:
    """Whether a step on this thread has left the range of its type since this was last asked."""
    return _extension.take_range_flag()


def vote(axes: Sequence[Axis], tables: Sequence[Taps | None], dtype: str) -> Step:
    arrays, storage = tuple(_arrays(taps) if taps else None for taps in tables), STORAGE[dtype]
    is_signed = storage.kind == "i"
    return Step(*_extension.vote(_instruction_set, tuple(axes), arrays, storage.itemsize, is_signed, VOTE_TIE)[:3])


def argmax(geometry: Geometry) -> Step:
    return Step(*_extension.argmax(_instruction_set, _sized(geometry), geometry.source_dtype)[:3])


def resample_images(batch: ImageBatch) -> Step:
    return Step(partial(_extension.resample_images, _instruction_set, batch), batch.taps.words.nbytes)


def pillow_rows(capsule: object, width: int, height: int, pixel_bytes: int) -> tuple[int, int] | None:
    """Where a PIL image's pixels start and the bytes between its rows, which may be `ROWS_BY_ADDRESS`, if known."""
    return _extension.pillow_rows(capsule, width, height, pixel_bytes) if _instruction_sets else None


def resize_picture(picture: Any, make_core: object, size: Any, resample: Any, box: Any, version: Any) -> object | None:
    """The core of a loaded PIL image's resize. None unless its memory is known, and the arguments plain and valid."""
    if not _instruction_sets:
        return None
    core, mode = picture.im, picture.mode  # The core keeps the memory even if the image is closed.
    return _extension.resize_picture(
        _instruction_set, make_core, core, mode, picture.size, size, resample, box, version
    )


def is_built() -> bool:
    return bool(_instruction_sets)


def instruction_set() -> str:
    """What the kernels run on: "portable", "avx2" or "avx512", or "none" where they are not built."""
    return _instruction_set


def set_num_threads(n: int) -> None:
    """Set the most threads that a call may use on the CPU, for the whole process.

    Results have the same bits for every count. Small calls use fewer threads, and the NumPy back end uses one.
    Calls on tensors follow `torch.get_num_threads`, up to the number set here, if any was.

    Parameters
    ----------
    n : int
        At least 1. The calling thread is one of them.

    See Also
    --------
    get_num_threads
    """
    global _num_threads
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n {n!r} is not an integer")
    count = operator.index(n)
    if not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"set_num_threads: n {count} is not between 1 and {_MOST_THREADS}")
    _num_threads = count
    if is_built():
        _extension.set_num_threads(count, True)


def get_num_threads() -> int:
    """The most threads that a call may use on the CPU.

    Returns
    -------
    int
        What `set_num_threads` last set. Before that, the number of CPUs that the process could run on when cupool was
        imported, or its cgroup's CPU quota or ``OMP_NUM_THREADS`` if either is less.
    """
    return _num_threads


def _sized(geometry: Geometry) -> SizedGeometry:
    return geometry, STORAGE[geometry.source_dtype].itemsize, STORAGE[geometry.target_dtype].itemsize


def _converting(conversion: Conversion) -> Converting:
    source, target = ("uint8" if dtype == "bool" else dtype for dtype in conversion[1:3])
    return (
        source,
        target,
        conversion.aux_dtype,
        conversion.function,
        conversion.element.tobytes(),
        conversion.rounds_away,
    )


def _ints(values: Ints) -> Ints:
    return np.ascontiguousarray(values, np.int64)


def _arrays(taps: Taps) -> TapArrays:
    weights = np.ascontiguousarray(taps.weights, np.float64)
    return _ints(taps.first), _ints(taps.count), _ints(taps.offset), weights, taps.step


def _window_arrays(windows: Sequence[Windows]) -> WindowArrays:
    return tuple((_ints(table.first), _ints(table.count), table.dilation) for table in windows)


def _default_num_threads() -> int:
    cpus = usable_cpus()
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(outermost), cpus) if outermost.isdecimal() and int(outermost) > 0 else cpus


def _default_instruction_set() -> str:
    if not is_built():
        return "none"
    widest = _instruction_sets[-1]
    wanted = os.environ.get("CUPOOL_ISA") or widest
    if wanted in _instruction_sets:
        return wanted
    message = f"CUPOOL_ISA {wanted!r} is not one of this machine's {_instruction_sets}, so cupool uses {widest!r}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return widest


_instruction_set = _default_instruction_set()
_num_threads = _default_num_threads()
if is_built():
    _extension.set_num_threads(_num_threads, False)
