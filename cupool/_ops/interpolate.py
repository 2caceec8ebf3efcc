"""Resizing under torch's conventions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base.dtypes import AVERAGED, COPIED
from .._base.layout import Shape
from .._tables.filters import CUBIC, LANCZOS3, LINEAR, SHARP_CUBIC, Filter
from .._tables.pooling import adaptive_taps
from .._tables.resampling import Resizing, nearest_taps, resized_taps
from .._task import AXIS_LIMIT, Family, Request, TableSpec
from .arguments import Factors, Sizes, flag, integers, positive_floats, scaled
from .submit import checked_input, public_op, submit


class _Mode(NamedTuple):
    dimensions: tuple[int, ...]
    dtypes: Sequence[str] = AVERAGED
    plain: Filter | None = None
    antialiased: Filter | None = None


_MODES = {
    "nearest": _Mode((3, 4, 5), COPIED),
    "nearest-exact": _Mode((3, 4, 5), COPIED),
    "area": _Mode((3, 4, 5)),
    "linear": _Mode((3,), plain=LINEAR, antialiased=LINEAR),
    "bilinear": _Mode((4,), plain=LINEAR, antialiased=LINEAR),
    "trilinear": _Mode((5,), plain=LINEAR, antialiased=LINEAR),
    "bicubic": _Mode((4,), plain=SHARP_CUBIC, antialiased=CUBIC),
    "lanczos": _Mode((4,), antialiased=LANCZOS3),
}


@public_op
def interpolate(
    input: Any,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Resize the spatial axes of an (N, C, L), (N, C, H, W) or (N, C, D, H, W) array.

    Parameters
    ----------
    input : array
        A CuPy, NumPy, torch or other DLPack array of floats, uint8, uint16 or int16, with any strides. The nearest
        modes also take bool and every integer type.
    size : int or sequence of int, optional
        The spatial size of the result. An axis whose size stays is copied.
    scale_factor : float or sequence of float, optional
        In place of `size`: an axis of n becomes ``floor(n * scale_factor)``.
    mode : str
        ``"nearest"``, ``"nearest-exact"`` or ``"area"``; ``"linear"`` for 3 dimensions; ``"bilinear"``,
        ``"bicubic"`` or ``"lanczos"`` (only with `antialias`) for 4; ``"trilinear"`` for 5.
    align_corners : bool, optional
        Align the centres of the corner pixels, not their outer edges. For the linear and cubic modes.
    recompute_scale_factor : bool, optional
        Place the outputs by the ratio of the sizes, not by `scale_factor` itself.
    antialias : bool
        When shrinking, widen the filter so that every input counts. For the linear, cubic and Lanczos modes.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the input's kind, device, dtype and memory order. Integers are rounded to the nearest and clipped, once.
    """
    op = "interpolate"
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"{op}: mode {mode!r} is not one of {', '.join(_MODES)}")
    x = checked_input(op, input, _MODES[mode].dtypes)
    if len(x.shape) not in _MODES[mode].dimensions:
        allowed = " or ".join(map(str, _MODES[mode].dimensions))
        raise ValueError(
            f"{op}: input of shape {x.shape} has {len(x.shape)} dimensions, but mode {mode!r} takes {allowed}"
        )
    antialias = flag(op, "antialias", antialias)
    align_corners = _checked_alignment(op, mode, align_corners, antialias)
    out_sizes, factors = _sizes_and_factors(op, x.shape[2:], size, scale_factor, recompute_scale_factor)
    return submit(Request(op, INTERPOLATE, out_sizes, (factors, mode, align_corners, antialias)), x, out)


def _checked_alignment(op: str, mode: str, align_corners: Any, antialias: bool) -> bool:
    if _MODES[mode].antialiased is None:
        if align_corners is not None:
            raise ValueError(f"{op}: align_corners {align_corners!r} has no meaning in mode {mode!r}; leave it None")
        if antialias:
            raise ValueError(f"{op}: antialias True has no meaning in mode {mode!r}")
    aligned = align_corners is not None and flag(op, "align_corners", align_corners)
    if mode == "lanczos" and not antialias:
        raise ValueError(f"{op}: antialias False is not possible in mode 'lanczos'")
    if mode == "lanczos" and aligned:
        raise ValueError(f"{op}: align_corners True is not possible in mode 'lanczos'")
    return aligned


def _sizes_and_factors(
    op: str, in_sizes: tuple[int, ...], size: Any, scale_factor: Any, recompute: Any
) -> tuple[Shape, tuple[float, ...] | None]:
    """The output's sizes, and the scale factors that place its elements, if any do."""
    rank = len(in_sizes)
    recompute = recompute is not None and flag(op, "recompute_scale_factor", recompute)
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{op}: give exactly one of size and scale_factor, not {size!r} and {scale_factor!r}")
    if size is not None:
        if recompute:
            raise ValueError(f"{op}: recompute_scale_factor True needs a scale_factor, not size {size!r}")
        return integers(op, "size", size, rank, lowest=1), None

    factors = positive_floats(op, "scale_factor", scale_factor, rank)
    if max(factors) >= AXIS_LIMIT:
        raise ValueError(f"{op}: scale_factor {scale_factor!r} gives an output size of 2**31 or more")
    return tuple(
        [scaled(n, factor) for n, factor in zip(in_sizes, factors, strict=True)]
    ), None if recompute else factors


def _recipes(
    op: str,
    in_sizes: Shape,
    out_sizes: Shape,
    factors: tuple[float, ...] | None,
    mode: str,
    aligned: bool,
    antialias: bool,
) -> list[TableSpec | None]:
    if factors is not None and out_sizes != tuple(map(scaled, in_sizes, factors)):
        raise ValueError(f"{op}: size {out_sizes} is not what scale_factor {factors} makes of {in_sizes}")
    if min(out_sizes) < 1 or max(out_sizes) >= AXIS_LIMIT:
        rule = "below 1" if min(out_sizes) < 1 else "of 2**31 or more"
        raise ValueError(f"{op}: size or scale_factor takes the input's {in_sizes} to {out_sizes}, a size {rule}")
    return [
        _recipe(mode, in_size, out_size, factor, aligned, antialias) if out_size != in_size else None
        for in_size, out_size, factor in zip(in_sizes, out_sizes, factors or [None] * len(in_sizes), strict=True)
    ]


def _recipe(
    mode: str, in_size: int, out_size: int, factor: float | None, align_corners: bool, antialias: bool
) -> TableSpec:
    if mode == "area":
        return TableSpec(adaptive_taps, in_size, out_size)
    if mode in ("nearest", "nearest-exact"):
        return TableSpec(nearest_taps, in_size, out_size, (factor, mode == "nearest-exact"))
    filter = _MODES[mode].antialiased if antialias else _MODES[mode].plain
    assert filter is not None
    # Under antialias torch takes only the ratio from align_corners, and still measures from the edge.
    resizing = Resizing(filter, antialias, not antialias, factor, align_corners, align_corners and not antialias)
    return TableSpec(resized_taps, in_size, out_size, (resizing,))


INTERPOLATE = Family("interpolate", "linear", _recipes)
