"""Find a GPU whose times mean something. Importing this module does not import CuPy."""

from __future__ import annotations

from cupool._extras import require_cupy

from . import Device, Unavailable

_SIMULATED = "Simulated GPU"


def open_real_gpu(threads: int) -> Device:
    try:
        runtime = require_cupy().cuda.runtime
    except ImportError as error:
        raise Unavailable(str(error)) from error
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise Unavailable(f"--cuda needs an NVIDIA GPU and its driver, and there is none here ({error})") from error
    from .cuda import Cuda

    device = Cuda(threads)
    if device.describe()["gpu"] == _SIMULATED:
        raise Unavailable("--cuda refuses to time the simulated GPU, whose speed says nothing of a real one's")
    return device
