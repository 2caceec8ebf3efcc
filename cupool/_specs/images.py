"""The specs of the functions on whole images. They have no gradient and no torch operator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .._base.layout import Shape, Strides
from .._tables.filters import NAMED, Filter, guarded
from .._tables.pillow import Resampling, pillow_taps
from .._tables.ragged import Stretch
from .._tables.resampling import Grid, Resizing, coverage_taps, resized_taps, rounded_taps
from .._tables.spec import TableSpec
from .spec import Spec

#: One of `resize`'s names, one of Pillow's filters, or a user's.
ImageFilter = str | Resampling | Filter
#: The shape and strides of an array of images, seen as (N, H, W, C).
View = tuple[Shape, Strides]


class Cut(NamedTuple):
    """What becomes of one image."""

    rows: Stretch
    columns: Stretch
    vertical_first: bool = False
    has_alpha: bool = False  # whether alpha multiplies the colours while they are filtered
    is_flipped: bool = False


@dataclass(frozen=True)
class ImageSpec(Spec):
    cuts: tuple[Cut, ...]  # one for each image, or one for all
    filter: ImageFilter
    is_pillows: bool  # whether the arithmetic is Pillow's, and not float32

    def target_view(self, shape: Shape, strides: Strides) -> View:
        raise NotImplementedError

    def table(self, op: str, stretch: Stretch) -> TableSpec:
        """The outputs that a stretch keeps. Its inputs count from the stretch's origin."""
        _, n, m, skipped, outputs, start, step, is_copy = stretch
        filter, kept = self.filter, range(skipped, skipped + outputs)
        if isinstance(filter, Resampling):
            return TableSpec(pillow_taps, n, m, (start, step, is_copy, filter, kept))
        if filter == "nearest" or is_copy:
            return TableSpec(rounded_taps, n, m, (Grid.of_pixel_centres(n, m), "half up", kept))
        if filter == "area":
            return TableSpec(coverage_taps, n, m, (0, n, kept))
        filter = NAMED[filter] if isinstance(filter, str) else guarded(op, filter)
        return TableSpec(resized_taps, n, m, (Resizing(filter, antialias=True), kept))


@dataclass(frozen=True)
class PillowResize(ImageSpec):
    def target_view(self, shape: Shape, strides: Strides) -> View:
        return batch_view(shape, strides)


@dataclass(frozen=True)
class Preprocess(ImageSpec):
    dtype: str
    means: tuple[float, ...]  # one for each channel
    stds: tuple[float, ...]

    def conversion(self) -> tuple[str, str]:
        return "uint8", self.dtype

    def target_view(self, shape: Shape, strides: Strides) -> View:
        return (shape[0], *shape[2:], shape[1]), (strides[0], *strides[2:], strides[1])


def batch_view(shape: Shape, strides: Strides) -> View:
    """Of an (H, W), (H, W, C) or (N, H, W, C) array."""
    if len(shape) == 2:
        return (1, *shape, 1), (0, *strides, 1)
    return (shape, strides) if len(shape) == 4 else ((1, *shape), (0, *strides))
