"""The primitives as CUDA kernels. Importing this package imports CuPy.

Steps are prepared and run with their device current, and launch on its current stream.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._layout import Geometry, IndexedGeometry
from ..._tables.taps import Ints, Taps
from ..._tables.windows import Windows
from ..images import ImageBatch
from ..interface import Elementwise, Step
from .apply_tables import apply_tables, apply_to_volumes
from .by_index import put, take
from .device import Device
from .fill import broadcast, gather
from .images import resample_images
from .indexed import Arrays
from .map_elements import map_elements
from .reduce import reduce
from .route_gradient import route_gradient
from .window_max import window_max


class CudaBackend:
    def __init__(self, device: int) -> None:
        self._device = Device(device)

    def apply_tables(self, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
        return apply_tables(self._device, geometry, rows, columns)

    def apply_to_volumes(self, geometry: Geometry, layers: Taps, rows: Taps, columns: Taps) -> Step | None:
        return apply_to_volumes(self._device, geometry, layers, rows, columns)

    def gather(self, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
        return gather(self._device, geometry, rows, columns)

    def resample_images(self, batch: ImageBatch) -> Step:
        return resample_images(self._device, batch)

    def reduce(self, geometry: Geometry, scale: float) -> Step:
        return reduce(self._device, geometry, scale)

    def broadcast(self, geometry: Geometry, scale: float) -> Step:
        return broadcast(self._device, geometry, scale)

    def window_max(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        return window_max(self._device, Arrays.of(geometry, pooled_is_source=False), windows)

    def route_gradient(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        return route_gradient(self._device, Arrays.of(geometry, pooled_is_source=True), windows)

    def take(self, geometry: IndexedGeometry, windows: Sequence[Windows] | None) -> Step:
        return take(self._device, Arrays.of(geometry, pooled_is_source=False), windows)

    def put(self, geometry: IndexedGeometry) -> Step:
        return put(self._device, Arrays.of(geometry, pooled_is_source=True))

    def map_elements(self, elementwise: Elementwise) -> Step:
        return map_elements(self._device, elementwise)
