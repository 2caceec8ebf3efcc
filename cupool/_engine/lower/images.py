"""The one pass of a function on whole images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._backends import built_in_ragged_taps, built_in_runs, is_on_cpu, resample_long_images
from ..._backends.images import ImageBatch, Patches, Stack
from ..._backends.interface import Step
from ..._base.dtypes import encode
from ..._base.layout import UNIT_AXIS, Axis, Geometry, merged, record
from ..._specs.images import ImageSpec, Normalisation, PillowResize, Preprocess, PreprocessPatches, View
from ..._tables.filters import Filter
from ..._tables.long_runs import LongRuns
from ..._tables.pillow import Resampling
from ..._tables.ragged import RaggedTaps, packed_taps
from ..._tables.resampling import UnusableWeightsError
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps
from ..problem import Problem
from .buffers import Buffer, cached_table
from .image_tiles import ONE_PIXEL, has_long_axis, has_long_runs, in_tiles, whole_table

_AT_START = (0,)  # the offset of a stack that has a source of its own

_Build = Callable[[TableSpec], Taps]


def image_step(problem: Problem, spec: ImageSpec, sources: Sequence[View], is_list: bool, target: Buffer) -> Step:
    """A list has a source for each of the spec's cuts. Otherwise there is one for all of them."""
    view = spec.target_view(target.shape, target.strides)
    if is_on_cpu(problem.backend) and has_long_axis(spec):
        return in_tiles(spec, sources, is_list, view, target.dtype, partial(_step, problem, True, target.dtype, False))
    return _step(problem, False, target.dtype, is_list, spec, sources, view)


def _step(
    problem: Problem, is_tile: bool, dtype: str, is_list: bool, spec: ImageSpec, sources: Sequence[View], view: View
) -> Step:
    backend, dtype = problem.backend, "uint8" if dtype == "bool" else dtype
    is_wide = isinstance(spec, PillowResize) and dtype != "uint8"
    weight_dtype = "float64" if is_wide else "int32" if spec.is_pillows else "float32"
    resample = backend.resample_images
    if long_axis := is_tile and has_long_runs(spec, spec.cuts[0]) and _long_axis(problem, spec, weight_dtype):
        # Its place among the tables goes to one that only tells where its inputs start.
        cut, is_tall = spec.cuts[0], long_axis[0] == 1
        origin = ONE_PIXEL._replace(origin=(cut.rows if is_tall else cut.columns).origin)
        spec = replace(spec, cuts=(cut._replace(rows=origin) if is_tall else cut._replace(columns=origin),))
        resample = partial(resample_long_images, long_axis=long_axis)
    # The tables of tiles would only crowd the cache.
    taps = _ragged_taps(problem, TableSpec.table if is_tile else cached_table, spec, weight_dtype, is_list)
    if isinstance(spec, PillowResize) and spec.filter is Resampling.NEAREST:
        (rows, row_counts, _), (columns, column_counts, _) = taps.table(0), taps.table(1)
        if row_counts.all() and column_counts.all():
            return backend.gather(_geometry(sources[0], view, dtype), rows.astype(np.int64), columns.astype(np.int64))
        dtype = "int32" if dtype == "float32" else dtype  # weights of 0 and 1 only move bits
    elif is_wide and dtype == "float32" and not long_axis:
        _, height, width, _ = sources[0][0]
        geometry = _geometry(sources[0], view, dtype)
        return backend.apply_tables(geometry, taps.unpacked(0, height), taps.unpacked(1, width))

    if len(sources) == len(spec.cuts):
        stacks = [record(Stack, source + _AT_START + cut[2:]) for source, cut in zip(sources, spec.cuts, strict=True)]
    else:
        (_, *each), steps = sources[0]
        stacks = [Stack((1, *each), steps, n * steps[0], *cut[2:]) for n, cut in enumerate(spec.cuts)]
    levels = affine = fill = patches = None
    if isinstance(spec, Preprocess):
        levels, affine, fill = _stores(spec.normalisation, spec.is_pillows, spec.fill)
    if isinstance(spec, PreprocessPatches):
        patches = Patches(spec.patch, spec.merge, spec.repeat, spec.patch * view[1][1])
    return resample(ImageBatch(stacks, taps, *view, not is_list, dtype, levels, affine, fill, patches))


def _long_axis(problem: Problem, spec: ImageSpec, weight_dtype: str) -> tuple[int, LongRuns]:
    """Of a tile: the axis of its images whose runs are too long for a table. Of two, that with the longer."""
    axis, stretch = max(enumerate(spec.cuts[0][:2], 1), key=lambda each: each[1].step)
    kept = range(stretch.skipped, stretch.skipped + stretch.outputs)
    runs = built_in_runs(problem.backend, whole_table(problem.op, spec, stretch).part(kept, range(stretch.in_size)))
    assert runs
    return (axis, runs.in_fixed_point() if weight_dtype == "int32" else runs)


def _ragged_taps(problem: Problem, build: _Build, spec: ImageSpec, weight_dtype: str, is_list: bool) -> RaggedTaps:
    stretches = spec.stretches()
    if not isinstance(spec.filter, Filter):
        name = spec.filter if isinstance(spec.filter, str) else spec.filter.name
        if taps := built_in_ragged_taps(problem.backend, stretches, name, spec.antialias, weight_dtype, is_list):
            return taps
    try:
        tables = {stretch: build(spec.table(problem.op, stretch)) for stretch in dict.fromkeys(stretches)}
    except UnusableWeightsError as error:
        raise ValueError(f"{problem.op}: {str(error).removeprefix('resize: ')}") from None
    return packed_taps(stretches, tables, weight_dtype)


def _geometry(source: View, target: View, dtype: str) -> Geometry:
    images, rows, columns, channels = map(Axis, source[0], target[0], source[1], target[1])
    is_planar = channels.target_size == 1 or channels.target_stride > columns.target_stride
    batch = tuple(merged([images, channels] if is_planar else [images]))
    return Geometry(batch, rows, columns, UNIT_AXIS if is_planar else channels, dtype, dtype)


@lru_cache(maxsize=16)
def _stores(
    normalisation: Normalisation, is_pillows: bool, fill: tuple[float, ...] | None
) -> tuple[NDArray[Any] | None, NDArray[np.float32] | None, NDArray[Any] | None]:
    """An `ImageBatch`'s levels, affine and fill. Levels are the formula's values, so no back end's arithmetic shows."""
    dtype, means, stds = normalisation

    def normalised(pixels: NDArray[np.float32]) -> NDArray[Any]:
        mean, std = np.array([means, stds], np.float32)[..., None]
        return encode(pixels if dtype == "uint8" else (pixels / np.float32(255) - mean) / std, dtype)

    with np.errstate(over="ignore"):
        filled = None if fill is None else normalised(np.array(fill, np.float32)[:, None]).ravel()
        if is_pillows:
            return normalised(np.tile(np.arange(256, dtype=np.float32), (len(means), 1))), None, filled
        mean, std = np.array([means, stds])
        return None, np.array([1 / (std if dtype == "uint8" else 255 * std), -mean / std], np.float32), filled
