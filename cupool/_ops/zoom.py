"""The linear parts of SciPy's ``zoom`` and of scikit-image's ``resize``, under their own arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._arrays import is_of
from .._base.dtypes import COMPLEX, FLOATS, SUMMED
from .._base.limits import AXIS_LIMIT
from .._specs.arguments import dtype_name, flag, integer, is_sequence, real
from .._specs.axes import one_for_each
from .._specs.measurements import fill_field
from .._specs.spec import Request
from .._specs.zoom import Zoom, check_order_and_mode
from .dispatch import OPS, public_op

# SciPy's name for each of scikit-image's modes, which are those of numpy.pad.
_SCIPY_MODES = {
    "constant": "grid-constant",
    "edge": "nearest",
    "symmetric": "reflect",
    "reflect": "mirror",
    "wrap": "grid-wrap",
}


@public_op
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
    out: Any = None,
) -> Request:
    """`cupool.scipy.zoom`, where `output` is a dtype."""
    op, shape = "zoom", input.shape
    if not shape:
        raise ValueError(f"{op}: input has shape (), but must have at least one axis")
    order = integer(op, "order", order, -AXIS_LIMIT, order)
    check_order_and_mode(op, order, mode)
    sizes = []
    for size, factor in zip(shape, one_for_each(op, "zoom", zoom, len(shape)), strict=True):
        if not 0 <= (number := real(op, "zoom", factor, zoom)) < math.inf:
            raise ValueError(f"{op}: zoom {zoom!r} must be at least 0, and finite")
        # In SciPy a product with one of NumPy's narrow floats is rounded to that type.
        sizes.append(round(min(size * (factor if isinstance(factor, np.float32) else number), AXIS_LIMIT)))
    result = input.dtype if output is None else dtype_name(op, output, SUMMED)
    fill = fill_field(op, "cval", cval, mode.endswith("constant"))
    flags = flag(op, "prefilter", prefilter), flag(op, "grid_mode", grid_mode)
    return Request(op, Zoom(order, mode, fill, *flags, None, input.dtype, result), tuple(sizes))


@public_op
def skimage_resize(
    image: Any,
    output_shape: Any,
    order: int | None = None,
    mode: str = "reflect",
    cval: Any = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: Any = None,
    *,
    out: Any = None,
) -> Request:
    """`cupool.skimage.resize`, where it neither rescales integers nor needs its clip, so that it is linear."""
    op, shape, dtype = "resize", image.shape, image.dtype
    order = spline_order(op, order, dtype)
    if not isinstance(mode, str) or mode not in _SCIPY_MODES:
        raise ValueError(f"{op}: mode {mode!r} is not one of {', '.join(_SCIPY_MODES)}")
    is_inexact = dtype in (*FLOATS, *COMPLEX)
    if clip and (order > 1 or mode == "constant"):
        raise ValueError(f"{op}: clip True makes the result not linear in image; pass clip=False")
    if order and not is_inexact and not preserve_range:
        raise ValueError(f"{op}: a plan cannot rescale an image of dtype {dtype}; pass preserve_range=True")

    if not is_sequence(output_shape) or not shape or len(output_shape) not in (len(shape) - 1, len(shape)):
        raise ValueError(
            f"{op}: output_shape {output_shape!r} must have an entry for each axis of image, of shape {shape}, "
            "or for each but the last"
        )
    wanted = [
        entry if isinstance(entry, int) else real(op, "output_shape", entry, output_shape) for entry in output_shape
    ]
    if not all(0.5 < size < AXIS_LIMIT for size in wanted):
        raise ValueError(f"{op}: output_shape {output_shape!r} must be at least 1 and below 2**31")
    wanted += shape[len(wanted) :]
    if anti_aliasing is None:
        anti_aliasing = (is_inexact or order > 0) and any(m < n for n, m in zip(shape, wanted, strict=True))
    sigmas = None
    if flag(op, "anti_aliasing", anti_aliasing):
        if dtype == "bool":
            raise ValueError(f"{op}: anti_aliasing must be False for an image of dtype bool")
        sigmas = _sigmas(anti_aliasing_sigma, shape, wanted)

    result = "float32" if dtype in ("float16", "bfloat16") else dtype if is_inexact or order == 0 else "float64"
    fill = fill_field(op, "cval", cval, mode == "constant")
    spec = Zoom(order, _SCIPY_MODES[mode], fill, True, True, sigmas, dtype, result)
    return Request(op, spec, tuple([round(size) for size in wanted]))


@public_op
def skimage_rescale(
    image: Any,
    scale: Any,
    order: int | None = None,
    mode: str = "reflect",
    cval: Any = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: Any = None,
    *,
    channel_axis: int | None = None,
    out: Any = None,
) -> Request:
    """The same for `cupool.skimage.rescale`."""
    sizes, sigma = rescaled(image.shape, scale, anti_aliasing_sigma, channel_axis)
    return OPS[skimage_resize].function(image, sizes, order, mode, cval, clip, preserve_range, anti_aliasing, sigma)


def rescaled(shape: tuple[int, ...], scale: Any, sigma: Any, channel_axis: Any) -> tuple[tuple[int, ...], Any]:
    """The `output_shape` and the `anti_aliasing_sigma` with which scikit-image's ``rescale`` calls its ``resize``."""
    op, rank = "rescale", len(shape)
    lone = scale[0] if is_sequence(scale) and len(scale) == 1 else scale
    factors = [
        real(op, "scale", each, scale) for each in one_for_each(op, "scale", lone, rank - (channel_axis is not None))
    ]
    if not all(abs(factor) < math.inf for factor in factors):
        raise ValueError(f"{op}: scale {scale!r} must be finite")
    if channel_axis is not None:
        if not -rank <= (axis := integer(op, "channel_axis", channel_axis, -AXIS_LIMIT, channel_axis)) < rank:
            raise ValueError(f"{op}: channel_axis {axis} must be from {-rank} to {rank - 1}, for shape {shape}")
        axis %= rank
        factors.insert(axis, 1.0)
        if is_sequence(sigma) and len(sigma) == rank:  # The channels' sigma is given last.
            sigma = (*sigma[:axis], sigma[-1], *sigma[axis:-1])
    return tuple([max(round(min(n * each, AXIS_LIMIT)), 1) for n, each in zip(shape, factors, strict=True)]), sigma


def as_array(value: Any) -> Any:
    """SciPy and scikit-image read lists, and whatever else NumPy can, as NumPy arrays."""
    value = value.data if is_of(value, "xarray", "DataArray") else value
    is_array = (
        hasattr(value, "__torch_function__") or hasattr(value, "__dlpack__") or is_of(value, "dask.array", "Array")
    )
    return value if is_array else np.asarray(value)


def spline_order(op: str, order: Any, dtype: str) -> int:
    """scikit-image's `order`, for an image of this dtype."""
    if order is None:
        return 0 if dtype == "bool" else 1
    number = integer(op, "order", order, -AXIS_LIMIT, order)
    check_order_and_mode(op, number, "mirror")
    if number and dtype == "bool":
        raise ValueError(f"{op}: order {number} must be 0 for an image of dtype bool; or convert the image first")
    return number


def _sigmas(given: Any, shape: tuple[int, ...], sizes: list[Any]) -> tuple[float, ...]:
    if given is None:
        return tuple([max((n / m - 1) / 2, 0.0) if m else 0.0 for n, m in zip(shape, sizes, strict=True)])
    name, lone = "anti_aliasing_sigma", given[0] if is_sequence(given) and len(given) == 1 else given
    return tuple([real("resize", name, entry, given) for entry in one_for_each("resize", name, lone, len(shape))])
