"""Compare a pullback with finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Operand, as_operand
from .._base.dtypes import COPIED, FLOATS, decode, encode, stored
from .._base.extras import require
from .._base.layout import memory_order
from .._specs.arguments import real
from .._specs.measurements import MaskedSpec
from .._tables.taps import Floats, Ints
from .plans import defined, is_op, vjp

# Two units in the last place for the halves; for the others, what sums and finite differences leave.
_TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-6}
# Below this a gradient is stored with fewer digits, so its error is no longer relative to its size.
_SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}
# Relative to x: the cube root of float64's precision balances a central difference's two errors.
_STEP = 6e-6
# Up to this many elements, each is checked on its own.
_LARGEST_FULL_CHECK = 512
# A larger input is searched this many times, each along a new random direction, narrowing to one part in _PARTS.
_SEARCHES = 3
_PARTS = 8


@dataclass(frozen=True)
class GradcheckReport:
    """What `gradcheck` found. It is true where the gradient is right.

    Attributes
    ----------
    ok : bool
        Whether `max_error` is within `tolerance`.
    max_error : float
        The largest difference found, as a fraction of the gradient's largest magnitude.
    worst_index : tuple of int
        The element of `x` that has it.
    tolerance : float
    """

    ok: bool
    max_error: float
    worst_index: tuple[int, ...]
    tolerance: float

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return (
            f"gradient {'ok' if self.ok else 'WRONG'}: worst error {self.max_error:.2g} at {self.worst_index}, "
            f"tolerance {self.tolerance:.2g}"
        )


def gradcheck(
    op: Callable[..., Any],
    x: Any,
    /,
    *args: Any,
    pullback: Callable[[Any], Any] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    **kwargs: Any,
) -> GradcheckReport:
    """Check the gradient of ``op(x, *args, **kwargs)`` against SciPy's finite differences.

    The pullback runs in the dtype of `x`, and the differences in float64, both on the device of `x`. Each element of
    a small input is checked. In a large one, derivatives along random directions lead to the elements that are most
    wrong, and those are checked: a few hundred calls, whatever the size.

    Parameters
    ----------
    op : callable
        One of cupool's ops or, with `pullback`, any function of an array.
    x : array
        Floats that are finite, or the op's `nodata`.
    pullback : callable, optional
        ``pullback(grad_y)`` gives the gradient at `x`. By default it comes from `vjp`.
    tolerance : float, optional
        The error allowed, as a fraction of the gradient's largest magnitude. The default suits the dtype.
    seed : int
        For the random `grad_y` and directions.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.gradcheck(cupool.avg_pool2d, np.ones((1, 2, 5, 5), np.float32), 3, 2, 1).ok
    True
    """
    optimize = require("scipy.optimize", "gradcheck")
    source = as_operand("gradcheck", "x", x)
    spec, keywords = None, kwargs
    if is_op(op):
        definition, keywords = defined("gradcheck", op, kwargs)
        spec = definition.request(source, args, keywords).spec
    nodata = spec.missing if isinstance(spec, MaskedSpec) else None
    point, is_missing = _checked_point(source, nodata)
    if tolerance is None:
        tolerance = _TOLERANCE[source.dtype]
    elif not real("gradcheck", "tolerance", tolerance, tolerance) >= 0:
        raise ValueError(f"gradcheck: tolerance {tolerance!r} must be at least 0")
    random = _generator(seed)
    if "out" in kwargs:
        raise TypeError("gradcheck: out cannot be used, since op is also run in float64")
    if pullback is not None and not callable(pullback):
        raise TypeError(f"gradcheck: pullback is a {type(pullback).__name__}, but must be a function of grad_y")
    if pullback is None and not is_op(op):
        raise TypeError(f"gradcheck: op {op!r} is not one of cupool's ops, so it needs a pullback")
    if pullback is None:
        y, pullback = vjp(op, x, *args, **kwargs)
    else:
        y = op(x, *args, **kwargs)

    result = _result(y)
    if spec and spec.conversion():  # The differences are taken before the conversion.
        kwargs = kwargs | {name: None for name in ("dtype", "output") if name in keywords}
    # Positive, so that a right gradient does not cancel down to its own rounding errors.
    grad_y = _like(result, random.uniform(0.25, 1.25, result.shape), result.dtype)
    weights = _values(grad_y)
    claimed = _values(as_operand("gradcheck", "the result of pullback", pullback(result.export(grad_y.value))))
    if claimed.shape != point.shape:
        raise ValueError(f"gradcheck: pullback gave shape {claimed.shape}, but x has {point.shape}")
    claimed = claimed.ravel()

    def evaluate(values: Floats) -> Floats:
        values[is_missing] = nodata or 0
        evaluated = _result(op(_like(source, values).value, *args, **kwargs))
        if evaluated.dtype != "float64":
            raise TypeError(f"gradcheck: op turned float64 into {evaluated.dtype}, too coarse for finite differences")
        return _values(evaluated) if nodata is None else np.nan_to_num(_values(evaluated))

    def slopes(parts: list[Ints], direction: Floats) -> Floats:
        """The derivative of ``sum(grad_y * op(x))`` along `direction`, confined to each part of x in turn."""

        def central(distances: Floats) -> float:
            if not distances.any():
                return 0.0
            shift = np.zeros(point.shape)
            for index in np.flatnonzero(distances):
                shift.ravel()[parts[index]] = distances[index] * direction[parts[index]]
            # Subtracting first lets the outputs that did not move cancel exactly.
            return float(np.vdot(weights, evaluate(point + shift) - evaluate(point - shift))) / 2

        return np.atleast_1d(optimize.approx_fprime(np.zeros(len(parts)), central, step))

    # A linear op has no error from a long step, and a mean of millions needs one to rise above rounding.
    step = (np.abs(point).max() or 1.0) * (1.0 if spec and spec.is_linear else _STEP)
    suspects = _suspects(claimed, slopes, random)
    measured = slopes(list(suspects[:, None]), np.ones(point.size))

    scale = max(
        np.abs(measured).max(), np.abs(claimed[np.isfinite(claimed)]).max(initial=_SMALLEST_NORMAL[source.dtype])
    )
    errors = np.nan_to_num(np.abs(claimed[suspects] - measured) / scale, nan=math.inf, posinf=math.inf)
    worst_index = tuple(int(i) for i in np.unravel_index(suspects[errors.argmax()], point.shape))
    return GradcheckReport(bool(errors.max() <= tolerance), float(errors.max()), worst_index, float(tolerance))


def _suspects(claimed: Floats, slopes: Callable[[list[Ints], Floats], Floats], random: np.random.Generator) -> Ints:
    """The flat indices to check one by one."""
    if claimed.size <= _LARGEST_FULL_CHECK:
        return np.arange(claimed.size)
    if not np.isfinite(claimed).all():
        return np.flatnonzero(~np.isfinite(claimed))[:1]
    found = [np.array([0, claimed.size - 1, np.abs(claimed).argmax()])]
    for _ in range(_SEARCHES):
        direction = random.choice([-1.0, 1.0], claimed.size)
        region = np.arange(claimed.size)
        while len(region) > _PARTS:
            parts = np.array_split(region, _PARTS)
            errors = slopes(parts, direction) - [claimed[part] @ direction[part] for part in parts]
            region = parts[np.abs(errors).argmax()]
        found.append(region)
    return np.unique(np.concatenate(found))


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(f"gradcheck: seed {seed!r} must be an integer of at least 0") from None


def _result(y: Any) -> Operand:
    """The values, where the op also gives indices."""
    return as_operand("gradcheck", "the result of op", y[0] if isinstance(y, tuple) else y)


def _checked_point(x: Operand, nodata: float | None) -> tuple[Floats, Any]:
    """The values of `x`, with 0 for those that are missing, and a mask of those."""
    if x.dtype not in FLOATS:
        raise TypeError(f"gradcheck: x has dtype {x.dtype}, and only floats have a gradient")
    point = _values(x)
    is_missing = np.zeros(point.shape, bool)
    if nodata is not None:
        is_missing = np.isnan(point) if math.isnan(nodata) else point == decode(stored(nodata, x.dtype), x.dtype)
    point[is_missing] = 0
    if point.size == 0 or not np.isfinite(point).all():
        raise ValueError(f"gradcheck: x of shape {x.shape} {'has an inf or a NaN' if point.size else 'is empty'}")
    return point, is_missing


def _values(operand: Operand) -> Floats:
    if operand.dtype not in COPIED:
        raise TypeError(f"gradcheck: op or pullback gave dtype {operand.dtype}, which is not a real number")
    with operand.on_stream():
        return np.array(decode(operand.to_host(), operand.dtype), np.float64, order="C")


def _like(model: Operand, values: Floats, dtype: str = "float64") -> Operand:
    """`values` as an array of the model's kind, device and memory order."""
    with model.on_stream():
        result = model.empty(model.shape, order := memory_order(model.shape, model.strides), dtype)
        array = result.array.transpose(order)
        host = np.ascontiguousarray(encode(values, dtype).transpose(order)).view(array.dtype).reshape(array.shape)
        if result.device is None:
            array[...] = host
        else:
            array.set(host)
    return result
