"""Functions of single elements."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from ..._base.dtypes import decode, encode, sum_type
from ..._base.layout import AuxAxis
from ..interface import Elementwise, Guard, Memory, Step
from .pieces import Block, piecewise

_SIMPLE_POWERS: dict[float, np.ufunc] = {-1: np.reciprocal, 1: np.positive, 2: np.square}


class _RangeFlag(threading.local):
    """Whether a guard has made a NaN in a step that this thread ran."""

    is_raised = False


_range_flag = _RangeFlag()


def has_left_range() -> bool:
    """Whether a guard has made a NaN on this thread since this was last asked."""
    is_raised, _range_flag.is_raised = _range_flag.is_raised, False
    return is_raised


def power(values: Block, exponent: float, out: Block | None = None) -> Block:
    if abs(exponent) == 0.5:
        roots: Block = np.add(values, 0, out=out)  # Adding 0 makes -0 positive.
        np.sqrt(roots, out=roots)
        return roots if exponent > 0 else np.reciprocal(roots, out=roots)
    simple = _SIMPLE_POWERS.get(exponent)
    powers: Block = simple(values, out=out) if simple else np.power(values, exponent, out=out)
    return powers


def _is_below(values: Block, bound: float, sources: Block) -> Block | None:
    """Where the magnitude of `values` is below `bound` and the source is not 0, or None if that is nowhere."""
    if not bound:
        return None
    is_below: Block = values < bound
    if not is_below.any():
        return None
    is_below &= sources != 0
    if not is_below.any():
        return None
    is_below &= values > -bound
    return is_below if is_below.any() else None


def _apply_guard(guard: Guard, values: Block, factors: Block | None, result: Block) -> None:
    if (is_small := _is_below(result, guard.floor, values)) is not None:
        np.copyto(result, guard.floor, where=is_small)  # To the others it would add nothing that counts.
    suspects = [_is_below(values, guard.least_source, values), _is_below(result, guard.least_result, values)]
    if (greatest := guard.greatest_result) < np.inf and not -greatest <= result.min() <= result.max() <= greatest:
        suspects.append((np.abs(result) > greatest) & (values != 0))
    for is_unsafe in suspects:
        if is_unsafe is None:
            continue
        is_unsafe &= np.isfinite(values)
        if factors is not None:
            is_unsafe &= (np.abs(factors) >= np.finfo(result.dtype).tiny) & np.isfinite(factors)
        if is_unsafe.any():
            result[is_unsafe], _range_flag.is_raised = np.nan, True


def map_elements(elementwise: Elementwise) -> Step:
    axes, source_dtype, target_dtype, factor_dtype, function, exponent, scale, guard = elementwise
    work_type = sum_type(source_dtype)

    def work(source: Block, target: Block, factors: Block | None = None) -> None:
        values = decode(source, source_dtype).astype(work_type, copy=False)
        result = target if target_dtype == work_type else np.empty_like(values)
        if function in ("abs", "sign"):
            (np.abs if function == "abs" else np.sign)(values, out=result)
        else:
            power(values, exponent, result)
        if function == "power_or_zero":
            result[values == 0] = 0
        if scale != 1:
            result *= scale
        if factors is not None and factor_dtype:
            factors = decode(factors, factor_dtype).astype(work_type, copy=False)
            result *= factors
            np.copyto(result, 0, where=factors == 0)
        _apply_guard(guard, values, factors, result)
        if result is not target:
            target[...] = encode(result, target_dtype)

    return Step(piecewise(work, axes, (source_dtype, target_dtype, factor_dtype), len(axes)))


def renumber_indices(axes: Sequence[AuxAxis], dtype: str, period: int, new_period: int, sign: int) -> Step:
    """Index ``i * period + j`` becomes ``i * new_period + j + sign * number``, but -1 stays.

    The step takes that number in the place of an aux array.
    """

    def work(number: int, given: Block, renumbered: Block) -> None:
        is_none = given < 0 if given.min() < 0 else None
        if period != new_period:
            gaps = given // period
            gaps *= abs(new_period - period)
            given = (np.add if new_period > period else np.subtract)(given, gaps, out=gaps)
        np.add(given, sign * number, out=renumbered)
        if is_none is not None:
            renumbered[is_none] = -1

    def run(source: Memory, target: Memory, number: int, *others: object) -> None:
        piecewise(partial(work, number), axes, (dtype, dtype), len(axes))(source, target, *others)

    return Step(run)
