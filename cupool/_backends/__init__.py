"""The three back ends, and which of them a call gets."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from .._base.extras import require_cupy
from . import native, numpy
from .interface import Backend


class _Choice(threading.local):
    backend: Backend | None = None


choice = _Choice()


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


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    """Make a back end the calling thread's choice for the CPU."""
    previous, choice.backend = choice.backend, backend
    try:
        yield
    finally:
        choice.backend = previous


def backend_for(device: int | None) -> Backend:
    """The back end for arrays on a CUDA device or, with None, on the CPU."""
    if device is not None:
        return _cuda_backend(device)
    return choice.backend or _default_cpu_backend()


@cache
def _cuda_backend(device: int) -> Backend:
    require_cupy()
    from .cuda import CudaBackend

    return CudaBackend(device)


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
