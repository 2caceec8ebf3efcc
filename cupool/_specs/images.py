"""The specs of the functions on whole images. They have no gradient and no torch operator."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from .._base.layout import Shape, Strides
from .._tables.filters import NAMED, Filter, guarded
from .._tables.pillow import FILTERS, Resampling, pillow_taps
from .._tables.ragged import Stretch
from .._tables.resampling import Grid, Resizing, coverage_taps, resized_taps, rounded_taps
from .._tables.spec import TableSpec
from .spec import Spec

#: One of `resize`'s names, one of Pillow's filters, or a user's.
ImageFilter = str | Resampling | Filter
#: The shape and strides of an array of images, seen as (N, H, W, C).
View = tuple[Shape, Strides]

_FILTERS: dict[object, Filter] = {**NAMED, **FILTERS}  # type: ignore[dict-item]


class Cut(NamedTuple):
    """What becomes of one image."""

    rows: Stretch
    columns: Stretch
    vertical_first: bool = False
    has_alpha: bool = False  # whether alpha multiplies the colours while they are filtered
    is_flipped: bool = False
    corner: Shape = (0, 0)  # the top and left of its outputs in the result, after the flip


class Normalisation(NamedTuple):
    """A pixel x becomes ``(x / 255 - mean) / std``, or for uint8 the nearest byte."""

    dtype: str
    means: tuple[float, ...]  # one for each channel of the result
    stds: tuple[float, ...]


@dataclass(frozen=True)
class ImageSpec(Spec):
    cuts: tuple[Cut, ...]  # one for each image, or one for all
    filter: ImageFilter
    antialias: bool
    is_pillows: bool  # whether the arithmetic is Pillow's, and not float32

    def target_view(self, shape: Shape, strides: Strides) -> View:
        raise NotImplementedError

    def stretches(self) -> list[Stretch]:
        """Those of each cut's rows and columns, as their tables are built."""
        return [stretch for cut in self.cuts for stretch in (cut.rows, cut.columns)]

    def table(self, op: str, stretch: Stretch) -> TableSpec:
        """The outputs that a stretch keeps. Its inputs count from the stretch's origin."""
        _, n, m, skipped, outputs, start, step, is_copy = stretch
        filter, kept = self.filter, range(skipped, skipped + outputs)
        if isinstance(filter, Resampling):
            return TableSpec(pillow_taps, n, m, (start, step, None if is_copy else filter, self.antialias, kept))
        if filter == "nearest" or is_copy:
            return TableSpec(rounded_taps, n, m, (Grid.of_pixel_centres(n, m), "half up", kept))
        if filter == "area":
            return TableSpec(coverage_taps, n, m, (0, n, kept))
        filter = NAMED[filter] if isinstance(filter, str) else guarded(op, filter)
        return TableSpec(resized_taps, n, m, (Resizing(filter, self.antialias), kept))

    def reach(self, stretch: Stretch) -> float:
        """No output reads an input that is farther than this from its share of the axis."""
        filter = self.filter if isinstance(self.filter, Filter) else _FILTERS.get(self.filter)
        return (math.floor(filter.support) + 1 if filter else 1) * max(stretch.step, 1) + 2

    def inputs(self, stretch: Stretch) -> range:
        """The inputs of the whole axis that a stretch's table can read, with a margin of a few more."""
        (origin, n, _, skipped, outputs, start, step, _), reach = stretch, self.reach(stretch)
        first, stop = int(start + skipped * step - reach), int(start + (skipped + outputs) * step + reach)
        return range(origin + max(first, 0), origin + min(stop, n))


@dataclass(frozen=True)
class PillowResize(ImageSpec):
    dtype: str

    def target_view(self, shape: Shape, strides: Strides) -> View:
        return batch_view(shape, strides)

    def stretches(self) -> list[Stretch]:
        """Pillow's nearest takes 16-bit images another way, which finds each centre on its own, as a copy does."""
        is_exact = self.dtype == "uint16" and self.filter is Resampling.NEAREST
        return [stretch._replace(is_copy=True) if is_exact else stretch for stretch in super().stretches()]


@dataclass(frozen=True)
class Preprocess(ImageSpec):
    normalisation: Normalisation
    fill: tuple[float, ...] | None  # the pixel around the photos, if they do not all cover the result

    def conversion(self) -> tuple[str, str]:
        return "uint8", self.normalisation.dtype

    def target_view(self, shape: Shape, strides: Strides) -> View:
        return (shape[0], *shape[2:], shape[1]), (strides[0], *strides[2:], strides[1])


@dataclass(frozen=True)
class PreprocessPatches(Preprocess):
    patch: int
    merge: int
    repeat: int

    def target_view(self, shape: Shape, strides: Strides) -> View:
        """Each patch is an image here."""
        side, channels = self.patch, len(self.normalisation.means)
        row, element = strides
        return (shape[0], side, side, channels), (row, side * element, element, self.repeat * side**2 * element)


def batch_view(shape: Shape, strides: Strides) -> View:
    """An (H, W), (H, W, C) or (N, H, W, C) array, seen as the last of those."""
    if len(shape) == 2:
        return (1, *shape, 1), (0, *strides, 1)
    return (shape, strides) if len(shape) == 4 else ((1,) + shape, (0,) + strides)  # noqa: RUF005  (a star makes a list first)
