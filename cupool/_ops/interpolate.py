"""Resizing under torch's conventions."""

from __future__ import annotations

from typing import Any

from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._specs.arguments import Factors, Sizes, flag, integers, positive_floats, scaled
from .._specs.interpolate import MODES, Interpolate, check_mode
from .._specs.spec import Request
from .dispatch import public_op
from .types import InterpolationMode


@public_op
def interpolate(
    input: Any,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: InterpolationMode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Any = None,
) -> Request:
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
    antialias = flag(op, "antialias", antialias)
    aligned = None if align_corners is None else flag(op, "align_corners", align_corners)
    check_mode(op, mode, aligned, antialias)
    shape = input.shape
    if len(shape) not in MODES[mode].dimensions:
        allowed = " or ".join(map(str, MODES[mode].dimensions))
        raise ValueError(f"{op}: input of shape {shape} has {len(shape)} dimensions, but mode {mode!r} takes {allowed}")
    out_sizes, factors = _sizes_and_factors(op, shape[2:], size, scale_factor, recompute_scale_factor)
    return Request(op, Interpolate(factors, mode, bool(aligned), antialias), out_sizes, is_size_given=size is not None)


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
    out_sizes = tuple([scaled(n, factor) for n, factor in zip(in_sizes, factors, strict=True)])
    return out_sizes, None if recompute else factors
