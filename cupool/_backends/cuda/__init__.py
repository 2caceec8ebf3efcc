"""The primitives as CUDA kernels. Importing this package imports CuPy.

A step is prepared with its device current. It runs on any thread, and launches on the stream that it is given.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.layout import Geometry, IndexedGeometry
from ..._tables.taps import Ints, Taps
from ..._tables.windows import Windows
from ..images import ImageBatch
from ..interface import Elementwise, Step
from .maxpool.by_index import put, take
from .maxpool.indexed import Arrays
from .maxpool.max_pool_backward import max_pool_backward
from .maxpool.window_max import window_max
from .ragged.images import resample_images
from .resample.apply_tables import apply_tables, apply_to_volumes
from .resample.fill import broadcast, gather
from .resample.map_elements import map_elements
from .resample.reduce import reduce
from .runtime.device import Device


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

    def max_pool_backward(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        return max_pool_backward(self._device, Arrays.of(geometry, pooled_is_source=True), windows)

    def take(self, geometry: IndexedGeometry, windows: Sequence[Windows] | None) -> Step:
        return take(self._device, Arrays.of(geometry, pooled_is_source=False), windows)

    def put(self, geometry: IndexedGeometry) -> Step:
        return put(self._device, Arrays.of(geometry, pooled_is_source=True))

    def map_elements(self, elementwise: Elementwise) -> Step:
        return map_elements(self._device, elementwise)
