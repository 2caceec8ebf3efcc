"""The one pass of a function on whole images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._backends import built_in_ragged_taps
from ..._backends.images import ImageBatch, Stack
from ..._backends.interface import Step
from ..._base.dtypes import encode
from ..._base.layout import UNIT_AXIS, Axis, Geometry, merged
from ..._specs.images import ImageSpec, PillowResize, Preprocess, View
from ..._tables.filters import Filter
from ..._tables.pillow import Resampling
from ..._tables.ragged import RaggedTaps, packed_taps
from ..._tables.resampling import UnusableWeightsError
from ..problem import Problem
from .buffers import Buffer, cached_table


def image_step(problem: Problem, spec: ImageSpec, sources: Sequence[View], is_list: bool, target: Buffer) -> Step:
    """A list has a source for each of the spec's cuts. Otherwise there is one for all of them."""
    shape, strides = spec.target_view(target.shape, target.strides)
    taps = _ragged_taps(problem, spec, "int32" if spec.is_pillows else "float32")
    if isinstance(spec, PillowResize) and spec.filter is Resampling.NEAREST:
        (rows, row_counts, _), (columns, column_counts, _) = taps.table(0), taps.table(1)
        if row_counts.all() and column_counts.all():
            geometry = _geometry(sources[0], (shape, strides), target.dtype)
            return problem.backend.gather(geometry, rows.astype(np.int64), columns.astype(np.int64))

    if len(sources) == len(spec.cuts):
        stacks = [Stack(*view, 0, *cut[2:]) for view, cut in zip(sources, spec.cuts, strict=True)]
    else:
        (_, *each), steps = sources[0]
        stacks = [Stack((1, *each), steps, n * steps[0], *cut[2:]) for n, cut in enumerate(spec.cuts)]
    levels = affine = None
    if isinstance(spec, Preprocess):
        levels, affine = _store(spec.means, spec.stds, spec.dtype, spec.is_pillows)
    batch = ImageBatch(stacks, taps, shape, strides, not is_list, target.dtype, levels, affine)
    return problem.backend.resample_images(batch)


def _ragged_taps(problem: Problem, spec: ImageSpec, weight_dtype: str) -> RaggedTaps:
    stretches = [stretch for cut in spec.cuts for stretch in cut[:2]]
    if not isinstance(spec.filter, Filter):
        name = spec.filter if isinstance(spec.filter, str) else spec.filter.name
        if taps := built_in_ragged_taps(problem.backend, stretches, name, weight_dtype):
            return taps
    try:
        tables = {stretch: cached_table(spec.table(problem.op, stretch)) for stretch in dict.fromkeys(stretches)}
    except UnusableWeightsError as error:
        raise ValueError(f"{problem.op}: {str(error).removeprefix('resize: ')}") from None
    return packed_taps(stretches, tables, weight_dtype)


def _geometry(source: View, target: View, dtype: str) -> Geometry:
    images, rows, columns, channels = map(Axis, source[0], target[0], source[1], target[1])
    is_planar = channels.target_size == 1 or channels.target_stride > columns.target_stride
    batch = tuple(merged([images, channels] if is_planar else [images]))
    return Geometry(batch, rows, columns, UNIT_AXIS if is_planar else channels, dtype, dtype)


@lru_cache(maxsize=16)
def _store(
    means: tuple[float, ...], stds: tuple[float, ...], dtype: str, is_pillows: bool
) -> tuple[NDArray[Any] | None, NDArray[np.float32] | None]:
    """An `ImageBatch`'s levels and affine. The levels are the formula's values, so no back end's arithmetic shows."""
    with np.errstate(over="ignore"):
        if is_pillows:
            mean, std = np.array([means, stds], np.float32)[..., None]
            return encode((np.arange(256, dtype=np.float32) / np.float32(255) - mean) / std, dtype), None
        mean, std = np.array([means, stds])
        return None, np.array([1 / (255 * std), -mean / std], np.float32)
