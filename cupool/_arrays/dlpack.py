"""Arrays of any other library that speaks DLPack, such as JAX."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from .._base.extras import require_cupy
from .ndarrays import Ndarray

_HOST_DEVICES = (1, 3)  # DLPack's kDLCPU and kDLCUDAHost
_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged


class Foreign(Ndarray):
    """The array is seen through NumPy or CuPy, and results go back to its library the same way."""

    __slots__ = ("_library", "_own_device")

    def __init__(self, op: str, name: str, value: Any) -> None:
        device_type = value.__dlpack_device__()[0]
        if device_type in _CUDA_DEVICES:
            array = require_cupy().from_dlpack(value)
            super().__init__(array, array.device.id)
        elif device_type in _HOST_DEVICES:
            super().__init__(_host_view(op, name, value), None)
        else:
            raise ValueError(f"{op}: {name} is on DLPack device type {int(device_type)}, neither the CPU nor CUDA")
        self._own_device = getattr(value, "device", None)  # a library may have several for the CPU
        if hasattr(value, "__array_namespace__"):
            self._library = value.__array_namespace__()
        else:
            self._library = sys.modules.get(type(value).__module__.partition(".")[0])

    def finish_reading(self) -> None:
        """The library may reuse the memory as soon as the array is dropped, and knows nothing of CuPy's streams."""
        if self.device is not None and not (stream := require_cupy().cuda.get_current_stream()).is_capturing():
            stream.synchronize()

    def export(self, result: Any) -> Any:
        if not hasattr(self._library, "from_dlpack"):
            return result  # a bare exporter: there is no way to make another of its kind
        is_carried = self.device is not None or result.dtype.name != "bfloat16"
        array = self._library.from_dlpack(result) if is_carried else self._library.asarray(result)
        if result.dtype.kind in "iu" and getattr(array.dtype, "itemsize", math.inf) < result.itemsize:
            limits = np.iinfo(array.dtype)  # JAX narrows 64-bit integers by default, and would let them wrap.
            array = self._library.from_dlpack(result.clip(limits.min, limits.max).astype(array.dtype))
        is_elsewhere = hasattr(array, "to_device") and array.device != self._own_device
        return array.to_device(self._own_device) if is_elsewhere else array

    def why_unwritable(self) -> str | None:
        if self.device is not None:  # CuPy drops DLPack's read-only flag
            return "may be read-only: on CUDA it must be a CuPy array or a torch tensor"
        return super().why_unwritable()


def _host_view(op: str, name: str, value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "name", None) == "bfloat16":  # NumPy cannot take it through DLPack
        return np.asarray(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{op}: {name} cannot be read through DLPack: {error}") from error
