"""The primitives as CUDA kernels. Importing this package imports CuPy.

Steps are prepared and run with their device current, and launch on its current stream.
"""

from __future__ import annotations

from ..._layout import Geometry
from ..._tables.taps import Ints, Taps
from ..interface import Step
from .apply_tables import apply_tables
from .device import Device
from .fill import broadcast, gather
from .reduce import reduce


class CudaBackend:
    def __init__(self, device: int) -> None:
        self._device = Device(device)

    def apply_tables(self, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
        return apply_tables(self._device, geometry, rows, columns)

    def gather(self, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
        return gather(self._device, geometry, rows, columns)

    def reduce(self, geometry: Geometry, scale: float) -> Step:
        return reduce(self._device, geometry, scale)

    def broadcast(self, geometry: Geometry, scale: float) -> Step:
        return broadcast(self._device, geometry, scale)
