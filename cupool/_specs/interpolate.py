"""Resizing under torch's conventions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base.dtypes import AVERAGED, COPIED
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.filters import CUBIC, LANCZOS3, LINEAR, SHARP_CUBIC, Filter
from .._tables.pooling import adaptive_taps
from .._tables.resampling import Resizing, nearest_taps, resized_taps
from .._tables.spec import TableSpec
from .arguments import positive_floats, scaled
from .spec import Flag, LinearSpec, Name, OptionalReals, TableSpecs


class Mode(NamedTuple):
    dimensions: tuple[int, ...]  # of the inputs that the public function takes
    plain: Filter | None = None
    antialiased: Filter | None = None


MODES = {
    "nearest": Mode((3, 4, 5)),
    "nearest-exact": Mode((3, 4, 5)),
    "area": Mode((3, 4, 5)),
    "linear": Mode((3,), plain=LINEAR, antialiased=LINEAR),
    "bilinear": Mode((4,), plain=LINEAR, antialiased=LINEAR),
    "trilinear": Mode((5,), plain=LINEAR, antialiased=LINEAR),
    "bicubic": Mode((4,), plain=SHARP_CUBIC, antialiased=CUBIC),
    "lanczos": Mode((4,), antialiased=LANCZOS3),
}
_NEAREST = ("nearest", "nearest-exact")


def check_mode(op: str, mode: Any, align_corners: Any, antialias: bool) -> None:
    """`align_corners` is None where it was not given."""
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"{op}: mode {mode!r} is not one of {', '.join(MODES)}")
    if MODES[mode].antialiased is None:
        if align_corners is not None:
            raise ValueError(f"{op}: align_corners {align_corners!r} has no meaning in mode {mode!r}; leave it None")
        if antialias:
            raise ValueError(f"{op}: antialias True has no meaning in mode {mode!r}")
    if mode == "lanczos" and not antialias:
        raise ValueError(f"{op}: antialias False is not possible in mode 'lanczos'")
    if mode == "lanczos" and align_corners:
        raise ValueError(f"{op}: align_corners True is not possible in mode 'lanczos'")


@dataclass(frozen=True)
class Interpolate(LinearSpec):
    name = "interpolate"

    scale_factor: OptionalReals  # None where the ratio of the sizes places the outputs
    mode: Name
    align_corners: Flag
    antialias: Flag

    def input_dtypes(self) -> Sequence[str]:
        return COPIED if self.mode in _NEAREST else AVERAGED

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        check_mode(op, self.mode, self.align_corners or None, self.antialias)
        factors: Sequence[float | None] = [None] * len(in_sizes)
        if self.scale_factor is not None:
            factors = positive_floats(op, "scale_factor", self.scale_factor, len(in_sizes))
            if out_sizes != tuple(map(scaled, in_sizes, self.scale_factor)):
                raise ValueError(f"{op}: size {out_sizes} is not what scale_factor {factors} makes of {in_sizes}")
        if min(out_sizes) < 1 or max(out_sizes) >= AXIS_LIMIT:
            rule = "below 1" if min(out_sizes) < 1 else "of 2**31 or more"
            raise ValueError(f"{op}: size or scale_factor takes the input's {in_sizes} to {out_sizes}, a size {rule}")
        axes = zip(in_sizes, out_sizes, factors, strict=True)
        return [self._table(n, m, factor) if m != n else None for n, m, factor in axes]

    def _table(self, in_size: int, out_size: int, factor: float | None) -> TableSpec:
        antialias, aligned = self.antialias, self.align_corners
        if self.mode in _NEAREST:
            return TableSpec(nearest_taps, in_size, out_size, (factor, self.mode == "nearest-exact"))
        filter = MODES[self.mode].antialiased if antialias else MODES[self.mode].plain
        if filter is None:
            return TableSpec(adaptive_taps, in_size, out_size)
        # Under antialias torch takes only the ratio from align_corners, and still measures from the edge.
        resizing = Resizing(filter, antialias, not antialias, factor, aligned, aligned and not antialias)
        return TableSpec(resized_taps, in_size, out_size, (resizing,))
