"""The three back ends, and which of them a call gets."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, cast

from .._base.extras import require, require_cupy
from .._base.layout import IndexedGeometry
from .._tables.long_runs import LongRuns, long_runs_of
from .._tables.pooling import window_of
from .._tables.ragged import RaggedTaps, Stretch
from .._tables.resampling import filtered_taps, resized_taps
from .._tables.spec import TableSpec, part_of_table
from .._tables.taps import Taps
from .._tables.windows import Windows
from . import native, numpy
from .images import ImageBatch
from .interface import Backend, Elementwise, LpKind, Step, Tuning
from .native import filter_tables
from .native import get_num_threads as get_num_threads
from .native import pillow_rows as pillow_rows
from .native import resize_picture as resize_picture
from .native import set_num_threads as set_num_threads
from .numpy import elements
from .numpy.elements import renumber_indices as renumber_indices
from .numpy.pieces import array_at as array_at
from .numpy.rescue_lp import rescue_lp as rescue_lp_on_cpu

if TYPE_CHECKING:
    from .cuda import CudaBackend

# Turing. The kernels are compiled and tested for nothing older.
_OLDEST_CARD = 75


class _Choice(threading.local):
    backend: Backend | None = None  # for the CPU
    tuning: Tuning | None = None  # for CUDA
    #: Both of them, for the key of any cache of what `backend_for` prepared. None while neither is chosen.
    key: object = None


choice = _Choice()
_TIMED = Tuning(is_timed=True)


@contextmanager
def cpu_backend(name: str) -> Iterator[None]:
    """Choose, inside a ``with`` block and for the calling thread, what computes on the CPU.

    Parameters
    ----------
    name : {"native", "numpy"}
        ``"native"`` is the C++ extension, and the default where it is built. A plan or a pullback keeps the back
        end that it was made with.
    """
    if name not in ("native", "numpy"):
        raise ValueError(f"cpu_backend: name {name!r} is neither 'native' nor 'numpy'")
    if name == "native" and not native.is_built():
        raise ValueError("cpu_backend: name 'native' needs the C++ extension; reinstall cupool with a C++17 compiler")
    with using(native if name == "native" else numpy):
        yield


def autotune() -> AbstractContextManager[None]:
    """Inside a ``with`` block and for the calling thread, time the possible CUDA launches and keep the fastest.

    The first call on each shape compiles every candidate and times it on scratch arrays, which waits for the device.
    Later calls inside any such block reuse that choice, and so does a plan or a pullback that was made inside one.
    Nothing is timed while the stream is being captured, or if the card has no room for the scratch arrays.

    As with cuDNN's benchmark mode, results may then differ between runs within the tolerance. Calls outside the block
    are not affected.
    """
    return _choosing(choice.backend, _TIMED)


@contextmanager
def forcing_candidate(name: str | None = None) -> Iterator[list[str]]:
    """For tests and benchmarks: CUDA plans are built afresh, with the launch of this name wherever it is offered.

    The list that this yields gets the names of all candidates of those plans, with the default of each step first.
    """
    tuning = Tuning(forced=name)
    with _choosing(choice.backend, tuning):
        yield tuning.offered


def using(backend: Backend | None) -> AbstractContextManager[None]:
    """Choose for this thread a back end that `backend_for` gave to any thread, or with None the default."""
    if backend in (native, numpy, None):
        return _choosing(backend, choice.tuning)
    return _choosing(choice.backend, cast("CudaBackend", backend).tuning)


@contextmanager
def _choosing(backend: Backend | None, tuning: Tuning | None) -> Iterator[None]:
    previous = choice.backend, choice.tuning, choice.key
    choice.backend, choice.tuning, choice.key = backend, tuning, (backend, tuning)
    try:
        yield
    finally:
        choice.backend, choice.tuning, choice.key = previous


def backend_for(device: int | None) -> Backend:
    """The back end for arrays on a CUDA device or, with None, on the CPU."""
    if device is None:
        return choice.backend or _default_cpu_backend()
    if (tuning := choice.tuning) is None:
        return _cuda_backend(device)
    return tuning.backends.get(device) or tuning.backends.setdefault(device, _cuda_backend(device).tuned(tuning))


def numpy_backend() -> Backend:
    return numpy


def is_numpy(backend: Backend | None) -> bool:
    return backend is numpy


def built_in_table(backend: Backend, spec: TableSpec, outputs: range | None = None) -> Taps | None:
    """The table as the extension builds it, or None if it cannot.

    The NumPy back end keeps to Python's tables, so that it stays a check on the others.
    """
    build, in_size, out_size, options = spec
    if build is part_of_table:
        whole, kept, inputs = options
        rows = built_in_table(backend, whole, kept if outputs is None else kept[outputs.start : outputs.stop])
        return rows and rows.cropped(inputs)
    if backend is numpy or build not in (resized_taps, filtered_taps):
        return None
    grid, *sampling = options[0].sampling(in_size, out_size) if build is resized_taps else options
    if outputs is not None:
        grid, out_size = grid._replace(start=grid.start + outputs.start * grid.step), len(outputs)
    return filter_tables.filtered_taps(in_size, out_size, grid, *sampling)


def built_in_runs(backend: Backend, spec: TableSpec, is_backward: bool = False) -> LongRuns | None:
    """As `long_runs_of`, with the extension's copy of the filter wherever `built_in_table` would use that."""
    return long_runs_of(spec, None if backend is numpy else filter_tables.inside_support, is_backward)


def is_on_cpu(backend: Backend) -> bool:
    """Only on the CPU may a step prepare other steps while it runs."""
    return backend in (native, numpy)


def is_native(backend: Backend) -> bool:
    """Lowering knows what the passes of the C++ back end do well."""
    return backend is native


def built_in_ragged_taps(
    backend: Backend, stretches: Sequence[Stretch], filter: str, antialias: bool, weight_dtype: str, is_list: bool
) -> RaggedTaps | None:
    """As `built_in_table`, for a batch of images. A list's tables go to a GPU in every call, so it may build them."""
    arguments = stretches, filter, antialias, weight_dtype
    if is_list and not is_on_cpu(backend) and (taps := cast("CudaBackend", backend).unbuilt_taps(*arguments)):
        return taps
    return None if backend is numpy else filter_tables.ragged_taps(*arguments)


def resample_long_images(batch: ImageBatch, long_axis: tuple[int, LongRuns]) -> Step:
    """`resample_images` on the CPU, with these runs in place of the table of axis 1 or 2."""
    return numpy.resample_images(batch, long_axis)


def map_elements(backend: Backend, elementwise: Elementwise) -> Step:
    """The native back end has no kernel between float64 and another type, where NumPy's is a plain cast."""
    is_cast = (elementwise.source_dtype == "float64") != (elementwise.target_dtype == "float64")
    return (numpy if is_cast and backend is native else backend).map_elements(elementwise)


def rescue_lp(backend: Backend, geometry: IndexedGeometry, tables: Sequence[TableSpec], p: float, kind: LpKind) -> Step:
    """The last step of an lp pooling whose sums have these tables. It computes the results that are NaN again.

    Its source and target are the op's, and in the backward the aux array is the forward's input. The CPU runs it
    only after a `Guard` has made a NaN. CUDA cannot know of one without waiting, so each thread reads its own result.
    """
    if not is_on_cpu(backend):
        return cast("CudaBackend", backend).rescue_lp(geometry, [spec.table() for spec in tables], p, kind)
    has_left_range = native.has_left_range if backend is native else elements.has_left_range
    return rescue_lp_on_cpu(geometry, list(map(window_of, tables)), p, kind, has_left_range)


def max_pool_backward(backend: Backend, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
    """The native back end has no type wider than float64, so NumPy's step follows one whose sums have overflowed."""
    step = backend.max_pool_backward(geometry, windows)
    if backend is not native or geometry.dtype != "float64":
        return step
    careful = numpy.max_pool_backward(geometry, windows)

    def run(*arguments: object) -> None:
        native.has_left_range()  # which also lowers the flag
        step.run(*arguments)
        if native.has_left_range():
            careful.run(*arguments)

    return step._replace(run=run, table_size=step.table_size + careful.table_size)


def block_size(backend: Backend) -> int:
    """The most elements of the blocks in which a composition of passes goes through an array.

    That bounds its temporaries. A CPU keeps them in its last cache, and a GPU needs far more for a launch to fill it.
    """
    return 2**20 if backend is numpy or backend is native else 2**26


@cache
def why_unserved(device: int) -> str | None:
    """Why cupool cannot compute on a CUDA device, or None if it can."""
    try:
        cuda = require("cupy", "Computing on a GPU").cuda
    except ImportError as error:
        return str(error)
    needed = f"an NVIDIA card of compute capability {_OLDEST_CARD / 10} (sm_{_OLDEST_CARD}, such as a T4) or later"
    if cuda.runtime.is_hip:
        return f"this CuPy is built for ROCm, but cupool needs {needed}"
    try:
        capability = int(cuda.Device(device).compute_capability)
    except RuntimeError as error:
        return f"CuPy cannot use CUDA device {device} ({error})"
    if capability < _OLDEST_CARD:
        return f"CUDA device {device} has compute capability {capability / 10}, but cupool needs {needed}"
    return None


@cache
def _cuda_backend(device: int) -> CudaBackend:
    require_cupy()
    if reason := why_unserved(device):
        raise RuntimeError(reason)
    from .cuda import CudaBackend, Device

    return CudaBackend(Device(device))


@cache
def _default_cpu_backend() -> Backend:
    if native.is_built():
        return native
    warnings.warn(
        "cupool's C++ extension is not built, so the slower NumPy back end serves on the CPU. "
        "To get it, reinstall cupool with a C++17 compiler.",
        RuntimeWarning,
        stacklevel=1,
    )
    return numpy
