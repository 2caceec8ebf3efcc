"""Weighted sums of any dtype, with any border and with missing inputs, as compositions of the plain sums.

From the outside in: complex numbers become pairs of floats; the result is cut into blocks, which are padded where they
must be; missing inputs are masked; and dtypes that no sum takes are converted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ..._backends.interface import Conversion, MasksSums, Step
from ..._base.dtypes import (
    AVERAGED,
    COMPLEX,
    FLOATS,
    LARGEST_EXACT_FLOAT32,
    STORAGE,
    decode,
    peak,
    stored,
    sum_type,
)
from ..._specs.measurements import MaskedSpec
from ..._specs.spec import Role, TableSpecs
from ..._tables.borders import padding_of, refilled
from ..._tables.pooling import equally_weighted_taps, scaling_taps
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps
from ..problem import Problem
from .blocks import View, is_selection, on_views, typical_rows
from .buffers import Buffer, Pass
from .elementwise import conversion_pass
from .linear import geometry_of, linear_passes
from .padding import given_sums, in_padded_blocks, padded_backward, plain_sums


def sum_passes(problem: Problem, source: Buffer, target: Buffer, x: Buffer | None = None) -> list[Pass]:
    """`x` is the forward's input, which the derivatives of a masked spec read."""
    sums, spec, tables = _Sums(problem), problem.spec, problem.tables
    if source.dtype in COMPLEX:
        return list(_of_parts(problem, source, target))
    if x is not None:
        return list(sums.masked_derivative(source, target, x))
    if not isinstance(spec, MaskedSpec) and sums.is_plain(source, target) and not any(map(padding_of, tables)):
        return linear_passes(problem, source, target)
    if problem.role is Role.BACKWARD:
        return list(padded_backward(problem, tables, source, target))
    return list(sums.forward(tables, source, target, spec if isinstance(spec, MaskedSpec) else None))


def _of_parts(problem: Problem, source: Buffer, target: Buffer) -> Iterator[Pass]:
    """The real and imaginary parts are one more axis, innermost. With a fill, which differs, they go in turn."""
    has_fill = any(padding[1].fill != 0 for padding in map(padding_of, problem.tables) if padding)
    for part in range(1 + has_fill):
        views = []
        for whole in (source, target):
            dtype, strides = COMPLEX[whole.dtype], (*(2 * stride for stride in whole.strides), 1)
            buffer = Buffer((*whole.shape, 2 - has_fill), strides, dtype)
            views.append(View(buffer, whole, part * STORAGE[dtype].itemsize))
        tables = refilled(problem.tables, (lambda fill: fill.imag) if part else (lambda fill: fill.real))
        floats = views[0].buffer, views[1].buffer
        widened = replace(problem, order=(*problem.order, len(problem.order)))
        yield on_views(views, sum_passes(given_sums(widened, (*tables, None), *floats, problem.role), *floats))


@dataclass
class _Sums:
    problem: Problem

    def is_plain(self, source: Buffer, target: Buffer) -> bool:
        """Whether the plain sums take these dtypes, and round as the spec does."""
        if self.problem.spec.rounds_away and target.dtype not in FLOATS:
            return False
        return source.dtype in (*AVERAGED, "bool") and target.dtype in AVERAGED

    def forward(
        self, tables: TableSpecs, source: Buffer, target: Buffer, masked: MaskedSpec | None = None
    ) -> Iterator[Pass]:
        if not any(map(padding_of, tables)) and _only_copies(tables, source, target):
            yield from plain_sums(self.problem, tables, source, target)
            return

        def lower(parts: TableSpecs, values: Buffer, results: Buffer) -> Iterator[Pass]:
            if masked is None or _only_copies(parts, values, results):
                return self._converting(parts, values, results)
            return self._masked(masked, parts, values, results)

        has_temporaries = masked is not None or not self.is_plain(source, target)
        # Beside `nodata` a float stays in its own type, in which the two are compared.
        result = (source if masked else target).dtype
        yield from in_padded_blocks(self.problem, tables, source, target, lower, result, has_temporaries)

    def masked_derivative(self, source: Buffer, target: Buffer, x: Buffer) -> Iterator[Pass]:
        """The backward, or the forward derivative. Both hold the mask and the sums of its weights fixed."""
        problem, spec, tables = self.problem, self.problem.spec, self.problem.tables
        assert isinstance(spec, MaskedSpec)
        work, missing = sum_type(source.dtype, target.dtype), stored(spec.missing, x.dtype).tobytes()
        mask, terms = self._temporary(x.shape, "uint8"), self._temporary(x.shape, x.dtype)
        weights, sums = (self._temporary(problem.out_shape, work) for _ in range(2))
        yield conversion_pass(problem, x, mask, "differs", constant=spec.missing)
        if spec.renormalises:
            of_mask = refilled(tables, lambda fill: stored(fill.real, x.dtype).tobytes() != missing)
            yield from self.forward(of_mask, mask, weights)
        if problem.role is Role.BACKWARD:
            if spec.renormalises:
                yield conversion_pass(problem, source, sums, "quotient", weights)
            yield from padded_backward(problem, tables, sums if spec.renormalises else source, terms)
            yield conversion_pass(problem, terms, target, "copy", mask)
        else:
            yield conversion_pass(problem, source, terms, "copy", mask)
            yield from self.forward(refilled(tables, lambda _: 0), terms, sums if spec.renormalises else target)
            if spec.renormalises:
                yield conversion_pass(problem, sums, target, "quotient", weights)

    def _masked(self, spec: MaskedSpec, tables: TableSpecs, source: Buffer, target: Buffer) -> Iterator[Pass]:
        """The sums of the valid inputs, and of their weights."""
        problem, work = self.problem, sum_type(source.dtype, target.dtype)
        if spec.renormalises:  # Weights that are powers of two keep the sums in range, and those of integers exact.
            tables = _reweighted(tables, lambda taps: 0.5 ** (taps - 1).bit_length())
        if peak(source.dtype) and peak(target.dtype):
            work = _whole_sum_type(tables, source.dtype)
        finish = Conversion(
            (), work, target.dtype, work, "quotient" if spec.renormalises else "copy", spec.missing, False
        )
        if step := self._masked_in_one_pass(tables, source, target, finish):
            yield Pass(step, (source, target))
            return
        mask, terms = self._temporary(source.shape, "uint8"), self._temporary(source.shape, source.dtype)
        weights, sums = (self._temporary(target.shape, work) for _ in range(2))
        yield conversion_pass(problem, source, mask, "differs", constant=spec.missing)
        yield conversion_pass(problem, source, terms, "copy", mask)
        yield from self._converting(tables, mask, weights)
        yield from self._converting(tables, terms, sums)
        yield conversion_pass(problem, sums, target, finish.function, weights, spec.missing)

    def _masked_in_one_pass(
        self, tables: TableSpecs, source: Buffer, target: Buffer, finish: Conversion
    ) -> Step | None:
        backend, order = self.problem.backend, self.problem.order
        built = {axis: typical_rows(table) for axis in order if (table := tables[axis])}
        are_whole = all(isinstance(taps, Taps) and taps.out_size == target.shape[axis] for axis, taps in built.items())
        if not (isinstance(backend, MasksSums) and are_whole and 0 < len(built) <= 3):
            return None
        nodata = float(decode(stored(finish.constant, source.dtype), source.dtype)[0])
        return backend.masked_sums(
            geometry_of(order, list(built), source, target), list(built.values()), nodata, finish
        )

    def _converting(self, tables: TableSpecs, source: Buffer, target: Buffer) -> Iterator[Pass]:
        """Sums between any two real dtypes, by tables that need no padding."""
        if self.is_plain(source, target) or _only_copies(tables, source, target):
            yield from plain_sums(self.problem, tables, source, target)
        elif source.dtype == "int8" or (source.dtype not in (*AVERAGED, "bool") and target.dtype == "float64"):
            values = self._temporary(source.shape, "int16" if source.dtype == "int8" else "float64")
            yield conversion_pass(self.problem, source, values, "copy")
            yield from self._converting(tables, values, target)
        else:
            sums = self._temporary(target.shape, "float64")
            rows = [typical_rows(each) for each in tables if each]
            if peak(source.dtype) and peak(target.dtype) and not any(each.step for each in rows):
                # A mean of integers is their exact sum, scaled afterwards, so that its ties can be told.
                whole = self._temporary(target.shape, _whole_sum_type(tables, source.dtype))
                yield from self._converting(_reweighted(tables, lambda _: 1), source, whole)
                scales = [each and TableSpec(scaling_taps, each.out_size, each.out_size, (each,)) for each in tables]
                if all((each.weights == 1).all() for each in rows):
                    sums = whole
                else:
                    yield from plain_sums(self.problem, scales, whole, sums)
            else:
                yield from self._converting(tables, source, sums)
            yield conversion_pass(self.problem, sums, target, "copy")

    def _temporary(self, shape: tuple[int, ...], dtype: str) -> Buffer:
        return Buffer.temporary(shape, self.problem.order, dtype)


def _only_copies(tables: TableSpecs, source: Buffer, target: Buffer) -> bool:
    return source.dtype == target.dtype and all(map(is_selection, filter(None, tables)))


def _reweighted(tables: TableSpecs, weight: Callable[[int], float]) -> TableSpecs:
    """Each uniform table gets one weight for all its windows, which follows from the taps of the longest."""
    result = list(tables)
    for axis, table in enumerate(tables):
        if table and not (built := typical_rows(table)).step:
            result[axis] = table._replace(build=equally_weighted_taps, options=(table, weight(max(built.longest, 1))))
    return result


def _whole_sum_type(tables: TableSpecs, dtype: str) -> str:
    """float32 if that holds the sum of any output's integers exactly."""
    taps = math.prod(max(typical_rows(table).longest, 1) for table in tables if table)
    return "float32" if taps * peak(dtype) <= LARGEST_EXACT_FLOAT32 else "float64"
