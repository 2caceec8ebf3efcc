"""The primitives as CUDA kernels. Importing this package imports CuPy.

A step is prepared with its device current. It runs on any thread, and launches on the stream that it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..._base.layout import Axis, Geometry, IndexedGeometry
from ..._tables.dilated import DilatedTaps
from ..._tables.resampling import Resizing
from ..._tables.taps import Ints, Taps
from ..._tables.windows import Windows
from ..images import ImageBatch
from ..interface import Conversion, Elementwise, LpKind, Step, Tuning
from .labels.argmax import argmax
from .labels.vote import vote
from .maxpool.by_index import put, take
from .maxpool.indexed import Arrays
from .maxpool.max_pool_backward import max_pool_backward
from .maxpool.window_max import window_max
from .ragged.image_taps import unbuilt_taps
from .ragged.images import resample_images
from .resample.any_size import any_size
from .resample.apply_tables import apply_tables, apply_to_volumes
from .resample.fill import broadcast, gather
from .resample.map_elements import convert_elements, map_elements
from .resample.reduce import reduce
from .resample.rescue_lp import rescue_lp
from .runtime.autotune import Extent, fastest_candidate
from .runtime.device import Device

__all__ = ["CudaBackend", "Device"]

_Prepared = TypeVar("_Prepared", bound=Step | None)


class CudaBackend:
    unbuilt_taps = staticmethod(unbuilt_taps)

    def __init__(self, device: Device, tuning: Tuning | None = None) -> None:
        self.tuning, self._is_timed = tuning, bool(tuning and tuning.is_timed)
        self._device = device.forcing(tuning.forced, tuning.offered) if tuning and not tuning.is_timed else device

    def tuned(self, tuning: Tuning) -> CudaBackend:
        return CudaBackend(self._device, tuning)

    def apply_tables(self, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
        return self._prepare(apply_tables, geometry, rows, columns)

    def apply_to_volumes(self, geometry: Geometry, layers: Taps, rows: Taps, columns: Taps) -> Step | None:
        return self._prepare(apply_to_volumes, geometry, layers, rows, columns)

    def any_size(self, geometry: Geometry, rows: Resizing, columns: Resizing) -> Callable[..., bool] | None:
        return None if self.tuning else any_size(self._device, geometry, rows, columns)

    def gather(self, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
        return self._prepare(gather, geometry, rows, columns)

    def resample_images(self, batch: ImageBatch) -> Step:
        return resample_images(self._device, batch)

    def reduce(self, geometry: Geometry, scale: float) -> Step:
        return self._prepare(reduce, geometry, scale)

    def broadcast(self, geometry: Geometry, scale: float) -> Step:
        return self._prepare(broadcast, geometry, scale)

    def window_max(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        return self._prepare_indexed(window_max, geometry, windows, pooled_is_source=False)

    def max_pool_backward(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        return self._prepare_indexed(max_pool_backward, geometry, windows, pooled_is_source=True)

    def take(self, geometry: IndexedGeometry, windows: Sequence[Windows] | None) -> Step:
        return self._prepare_indexed(take, geometry, windows, pooled_is_source=False)

    def put(self, geometry: IndexedGeometry) -> Step:
        return self._prepare_indexed(put, geometry, pooled_is_source=True)

    def map_elements(self, elementwise: Elementwise) -> Step:
        return map_elements(self._device, elementwise)

    def convert_elements(self, conversion: Conversion) -> Step:
        return convert_elements(self._device, conversion)

    def rescue_lp(self, geometry: IndexedGeometry, sums: Sequence[Taps | DilatedTaps], p: float, kind: LpKind) -> Step:
        return rescue_lp(self._device, geometry, sums, p, kind)

    def vote(self, axes: Sequence[Axis], tables: Sequence[Taps | None], dtype: str) -> Step:
        return vote(self._device, axes, tables, dtype)

    def argmax(self, geometry: Geometry) -> Step:
        return argmax(self._device, geometry)

    def _prepare(self, primitive: Callable[..., _Prepared], geometry: Geometry, *arguments: Any) -> _Prepared:
        if not self._is_timed:
            return primitive(self._device, geometry, *arguments)
        extents = [
            Extent.of(geometry.source_dtype, [(axis.source_size, axis.source_stride) for axis in geometry.axes]),
            Extent.of(geometry.target_dtype, [(axis.target_size, axis.target_stride) for axis in geometry.axes]),
        ]
        return fastest_candidate(self._device, lambda device: primitive(device, geometry, *arguments), extents)

    def _prepare_indexed(
        self, primitive: Callable[..., Step], geometry: IndexedGeometry, *arguments: Any, pooled_is_source: bool
    ) -> Step:
        arrays = Arrays.of(geometry, pooled_is_source=pooled_is_source)
        if not self._is_timed:
            return primitive(self._device, arrays, *arguments)
        axes = *geometry.batch, *geometry.spatial, geometry.channels
        extents = [
            Extent.of(geometry.dtype, [(axis.source_size, axis.source_stride) for axis in axes]),
            Extent.of(geometry.dtype, [(axis.target_size, axis.target_stride) for axis in axes]),
        ]
        if geometry.index_dtype:
            indices = [(axis.source_size if pooled_is_source else axis.target_size, axis.aux_stride) for axis in axes]
            extents.append(Extent.of(geometry.index_dtype, indices))
        return fastest_candidate(self._device, lambda device: primitive(device, arrays, *arguments), extents)
