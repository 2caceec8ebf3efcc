"""A GPU simulated on the CPU: the real CuPy runs the PTX that the real NVRTC compiles, and every access is checked.

Call `install` before ``import cupy``. docs/simulated-gpu.rst describes the checks and the limits.
"""

import os
import sys

from .build import cache_directory
from .captures import driver_library
from .faults import Fault
from .kernels import only_blocks
from .recording import record

__all__ = ["Fault", "install", "is_active", "only_blocks", "record"]

_active = False


def is_active() -> bool:
    """Return whether CuPy runs on the simulated GPU, as opposed to a real one or none."""
    return _active


def install(*, hide_real_gpu: bool = False) -> None:
    """Give CuPy two simulated devices, unless the machine has a real one that is to stay. Later calls do nothing."""
    global _active
    if _active or (not hide_real_gpu and _has_real_gpu()):
        return
    if "cupy" in sys.modules:
        raise RuntimeError("simulated_gpu.install() must be called before cupy is imported")

    from cupy_backends.cuda.api import driver, runtime

    from .driver import Driver
    from .entry_points import redirect
    from .runtime import Runtime

    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is compiled into CuPy, and would call the real runtime
    os.environ["CUPY_CACHE_DIR"] = str(cache_directory() / "cupy")
    redirect(runtime, Runtime())
    redirect(driver, Driver())
    driver_library()

    from . import cupy_hooks  # imports cupy

    cupy_hooks.attach()
    _active = True


def _has_real_gpu() -> bool:
    from cupy_backends.cuda.api import runtime

    try:
        return bool(runtime.getDeviceCount())
    except runtime.CUDARuntimeError:
        return False
