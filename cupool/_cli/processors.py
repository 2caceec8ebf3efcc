"""What this machine can compute on."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._backends import cpu_backend, native
from .._base.extras import require_cupy


class Processor(NamedTuple):
    """A back end and, for CUDA, a device."""

    backend: str
    detail: str
    device: int | None = None

    def __str__(self) -> str:
        return f"{self.backend}{'' if self.device is None else f':{self.device}'} ({self.detail})"

    def chosen(self) -> AbstractContextManager[Any]:
        return cpu_backend(self.backend) if self.device is None else require_cupy().cuda.Device(self.device)

    def put(self, array: NDArray[Any]) -> Any:
        """A dense array on this processor, in the same memory order."""
        if self.device is None:
            return array
        order = np.argsort(array.strides, kind="stable")[::-1]
        return require_cupy().asarray(array.transpose(order), order="C").transpose(np.argsort(order).tolist())

    def get(self, array: Any) -> NDArray[Any]:
        host: NDArray[Any] = array if self.device is None else array.get()
        return host

    def wait(self) -> None:
        if self.device is not None:
            require_cupy().cuda.Device(self.device).synchronize()


def processors() -> tuple[list[Processor], list[str]]:
    """Those that are available, the best first, and why each other back end is not."""
    found, missing = [], []
    try:
        runtime = require_cupy().cuda.runtime
        for device in range(runtime.getDeviceCount()):
            found.append(Processor("cuda", runtime.getDeviceProperties(device)["name"].decode(), device))
    except ImportError as error:
        missing.append(f"cuda: {error}")
    except RuntimeError as error:
        missing.append(f"cuda: CuPy finds no GPU with a working driver ({error})")
    if native.is_built():
        found.append(Processor("native", f"{native.instruction_set()}, {native.get_num_threads()} threads"))
    else:
        missing.append("native: the C++ extension is not built; reinstall cupool with a C++17 compiler")
    return [*found, Processor("numpy", f"NumPy {np.__version__}")], missing


def print_missing(missing: list[str]) -> None:
    for reason in missing:
        print(f"not available: {reason}")
