"""``scipy.ndimage.zoom`` for NumPy, CuPy, torch and Dask arrays, with gradients. It does not need SciPy."""

from __future__ import annotations

import warnings as _warnings
from typing import Any as _Any

from ._base.dtypes import COMPLEX as _COMPLEX
from ._ops import zoom as _ops
from ._ops.dispatch import OPS as _OPS
from ._ops.types import ScipyMode as _ScipyMode
from ._ops.types import typed_as_op as _typed_as_op
from ._specs.arguments import dtype_name as _dtype_name
from ._specs.arguments import flag as _flag

__all__ = ["zoom"]

# SciPy truncates a value that it stores as a bool. One that is this close to 1 is 1 but for rounding.
_ALMOST_ONE = 1 - 1e-9


class _ArgumentError(ValueError, RuntimeError):
    """SciPy raises the second where cupool's functions raise the first."""


@_typed_as_op
def zoom(
    input: _Any,
    zoom: _Any,
    output: _Any = None,
    order: int = 3,
    mode: _ScipyMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> _Any:
    """Zoom an array by spline interpolation, as `scipy.ndimage.zoom` does.

    Parameters
    ----------
    input : array
        A CuPy, NumPy, torch, Dask or other DLPack array of numbers or bools, with any strides.
    zoom : float or sequence of float
        The factor for all axes, or for each. An axis of n gets ``round(n * zoom)`` elements.
    output : array or dtype, optional
        Where to write the result, or its dtype; by default that of `input`. Integers are clipped, and ties go away
        from zero.
    order : int
        Of the spline, from 0 to 5.
    mode : str
        How the array continues beyond its edges: ``"constant"``, ``"grid-constant"``, ``"nearest"``, ``"mirror"``,
        ``"reflect"``, ``"grid-mirror"``, ``"wrap"`` or ``"grid-wrap"``.
    cval : number
        The value of the two constant modes.
    prefilter : bool
        With False, `input` holds the spline's coefficients, so an order above 1 smooths it.
    grid_mode : bool
        Align the outer edges of the input and the output, and not the centres of their first and last elements.

    Returns
    -------
    array
        Of the kind, device and memory order of `input`.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.scipy.zoom(np.array([0.0, 1, 4]), 5 / 3, order=1)
    array([0. , 0.5, 1. , 2.5, 4. ])
    """
    if isinstance(mode, str) and mode in ("constant", "wrap") and _flag("zoom", "grid_mode", grid_mode):
        message = f"It is recommended to use mode 'grid-{mode}' with grid_mode=True, since {mode!r} ignores the grid"
        _warnings.warn(message, stacklevel=2)
    input = _ops.as_array(input)
    is_array = hasattr(output, "shape") and not isinstance(output, type) and hasattr(output, "dtype")
    given = _dtype_name("zoom", input.dtype)
    dtype = given if output is None else _dtype_name("zoom", output.dtype if is_array else output)
    if given in _COMPLEX and dtype not in _COMPLEX and not is_array:
        _warnings.warn(f"zoom: output {dtype} is promoted to a complex dtype, as that of input is", stacklevel=2)
        dtype = "complex64" if dtype in ("float16", "float32", "int8", "uint8", "int16", "uint16") else "complex128"
    is_truncated = dtype == "bool" and (given != "bool" or _ops.spline_order("zoom", order, "float64") != 0)
    dtype = "float64" if is_truncated else dtype
    is_direct = is_array and not is_truncated and getattr(output.dtype, "isnative", True)
    out = output if is_direct else None
    try:
        result = _ops.zoom(input, zoom, dtype, order, mode, cval, prefilter, grid_mode=grid_mode, out=out)
    except ValueError as error:
        raise _ArgumentError(str(error)) from None
    result = abs(result) >= _ALMOST_ONE if is_truncated else result
    if is_direct or not is_array:
        return result
    if output.shape != result.shape:
        raise _ArgumentError(f"zoom: output has shape {tuple(output.shape)}, but must have {tuple(result.shape)}")
    output[...] = result
    return output


_OPS[zoom] = _OPS[_ops.zoom]  # for `vjp`, `plan` and `gradcheck`
