"""scikit-image's ``resize`` and ``rescale`` for NumPy, CuPy, torch and Dask arrays, with gradients.

They do not need scikit-image or SciPy.
"""

from __future__ import annotations

import math as _math
import sys as _sys
from typing import Any as _Any

import numpy as _np

from ._arrays import is_jax_tracer as _is_jax_tracer
from ._arrays import is_of as _is_of
from ._base import dtypes as _dtypes
from ._ops import zoom as _ops
from ._ops.dispatch import OPS as _OPS
from ._ops.types import SkimageMode as _SkimageMode
from ._ops.types import typed_as_op as _typed_as_op
from ._specs import arguments as _arguments
from ._specs import measurements as _measurements

__all__ = ["rescale", "resize"]


@_typed_as_op
def resize(
    image: _Any,
    output_shape: _Any,
    order: int | None = None,
    mode: _SkimageMode = "reflect",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: _Any = None,
) -> _Any:
    """Resize an image of any rank, as `skimage.transform.resize` does.

    Parameters
    ----------
    image : array
        A CuPy, NumPy, torch or Dask array of numbers or bools, with any strides.
    output_shape : sequence of int
        With one entry too few, the last axis holds channels and is kept. With more, `image` gets axes at its end.
    order : int, optional
        Of the spline, from 0 to 5. By default 0 for bools, and otherwise 1.
    mode : {"reflect", "symmetric", "edge", "wrap", "constant"}
        How the image continues beyond its edges, as in `numpy.pad`.
    cval : float
        The value of the constant mode.
    clip : bool
        Clip the result to the range of `image`.
    preserve_range : bool
        With False and an order above 0, integers are divided by the largest of their type.
    anti_aliasing : bool, optional
        Smooth with a Gaussian first. By default that is done if an axis shrinks, except for integers of order 0.
    anti_aliasing_sigma : float or sequence of float, optional
        Of the Gaussian. By default ``(n / m - 1) / 2`` along an axis that shrinks from n to m.

    Returns
    -------
    array
        Of the kind, device and memory order of `image`. Halves give float32, and integers float64 unless `order` is 0.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.skimage.resize(np.array([[0, 255]], np.uint8), (1, 4), mode="edge")
    array([[0.  , 0.25, 0.75, 1.  ]])
    """
    image = _ops.as_array(image)
    if hasattr(output_shape, "__iter__"):
        output_shape = tuple(output_shape)
        if len(output_shape) > len(image.shape):
            image = image.reshape((*image.shape, *[1] * (len(output_shape) - len(image.shape))))
    dtype = _arguments.dtype_name("resize", image.dtype, _dtypes.SUMMED)
    order = _ops.spline_order("resize", order, dtype)
    is_float = dtype in (*_dtypes.FLOATS, *_dtypes.COMPLEX)
    lowest, highest = (0, 1) if is_float or preserve_range or order == 0 else _dtypes.limits(dtype)
    if lowest:  # The lowest integer stands for -1, as the next one does.
        image = image.clip(-highest, highest)
    # As a Python number, since one of NumPy's, such as image.max(), would overflow in the product.
    parts = _measurements.fill_field("resize", "cval", cval, mode == "constant")
    fill: _Any = _measurements.fill_of("resize", "cval", parts, "complex128") * highest

    result = _ops.skimage_resize(
        image, output_shape, order, mode, fill, False, True, anti_aliasing, anti_aliasing_sigma
    )
    if clip and dtype not in _dtypes.COMPLEX and (is_float or order > 0) and 0 not in result.shape:
        result = _clipped(result, image, fill if mode == "constant" else None, order)
    if highest != 1:
        result *= 1 / highest
    return result


@_typed_as_op
def rescale(
    image: _Any,
    scale: _Any,
    order: int | None = None,
    mode: _SkimageMode = "reflect",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: _Any = None,
    *,
    channel_axis: int | None = None,
) -> _Any:
    """Resize an image by a factor, as `skimage.transform.rescale` does.

    `scale` is the factor for all axes but `channel_axis`, or for each of them. An axis of n gets ``round(n * scale)``
    elements, and at least one. The other arguments are those of `resize`.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.skimage.rescale(np.zeros((3, 30, 45)), 0.5, channel_axis=0).shape
    (3, 15, 22)
    """
    image = _ops.as_array(image)
    output_shape, sigma = _ops.rescaled(tuple(image.shape), scale, anti_aliasing_sigma, channel_axis)
    return resize(image, output_shape, order, mode, cval, clip, preserve_range, anti_aliasing, sigma)


def _clipped(result: _Any, image: _Any, cval: float | None, order: int) -> _Any:
    """Clip to the range of the image's numbers, which widens to take in `cval` if the result reaches that."""
    if _is_jax_tracer(result):
        raise TypeError("resize: clip True cannot be used with an array that JAX traces; pass clip=False")
    is_tensor = _is_of(result, "torch", "Tensor")
    library: _Any = _sys.modules["torch"] if is_tensor else _np
    low, high = _range(image.to(result.dtype)) if is_tensor else [end.astype(result.dtype) for end in _range(image)]
    if cval is not None:
        least, most = _range(result)
        is_reached = (least <= cval) & (cval <= most)
        low, high = (
            library.where(is_reached & is_beyond, cval, end)
            for end, is_beyond in ((low, cval < low), (high, cval > high))
        )
    if is_tensor and order < 2 and cval is None:
        # Only rounding errors are clipped, and they must not divert a gradient.
        result.detach().clamp_(low.detach(), high.detach())
        return result
    if isinstance(result, _np.ndarray) or _is_of(result, "cupy", "ndarray"):
        return result.clip(low, high, out=result)
    return result.clip(low, high)


def _range(array: _Any) -> tuple[_Any, _Any]:
    """The least and the greatest of the elements that are not NaN."""
    if not _is_of(array, "torch", "Tensor"):
        return _np.nanmin(array), _np.nanmax(array)
    inf = _math.inf
    return array.nan_to_num(inf, inf, -inf).amin(), array.nan_to_num(-inf, inf, -inf).amax()


# For `vjp`, `plan` and `gradcheck`, which take the calls that are linear.
_OPS[resize], _OPS[rescale] = _OPS[_ops.skimage_resize], _OPS[_ops.skimage_rescale]
