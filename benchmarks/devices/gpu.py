"""Whether there is a GPU whose times mean something. Importing this module does not import CuPy."""

from __future__ import annotations

from cupool._base.extras import require_cupy

from . import Unavailable

SIMULATED = "Simulated GPU"


def gpu_name() -> str:
    runtime = require_cupy().cuda.runtime
    try:
        name: bytes = runtime.getDeviceProperties(runtime.getDevice())["name"]
    except runtime.CUDARuntimeError as error:
        raise Unavailable(f"this needs an NVIDIA GPU and its driver, and there is none here ({error})") from error
    return name.decode()


def require_real_gpu() -> None:
    try:
        name = gpu_name()
    except ImportError as error:
        raise Unavailable(str(error)) from error
    if name == SIMULATED:
        raise Unavailable("this refuses to time the simulated GPU, whose speed says nothing of a real one's")
