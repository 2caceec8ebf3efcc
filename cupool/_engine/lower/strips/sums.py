"""Weighted sums in strips, forward and backward, with any border and missing inputs, and the norms of lp pooling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...._backends.interface import Guard
from ...._backends.strips import (
    Block,
    Strips,
    dilated_spread,
    padded,
    part,
    spread,
    transposed,
    unpadded,
    weighed,
    windowed,
)
from ...._base.dtypes import COMPLEX, holds, stored
from ...._specs.measurements import MaskedSpec
from ...._specs.pools import LpPool
from ...._specs.spec import Role, TableSpecs
from ...._tables.borders import refilled, unfolded
from ...._tables.long_runs import in_pieces, overlap
from ...._tables.periods import steady_twin
from ...._tables.spec import TableSpec
from ...._tables.taps import Taps
from ...problem import Problem
from ..blocks import Reach, span_of
from ..buffers import Buffer, Pass, given_table
from ..elementwise import conversion_pass, elementwise_pass
from ..lp import guards_of
from .chain import Chain, has_long_windows, middle_rows

# A tile of an ordinary table has about so many taps, which outweighs the Python that builds it.
_TAPS_IN_TILE = 2**16


class Sums(Chain):
    def make(self, source: Block, target: Block, aux: Block | None = None) -> None:
        problem, tables, values = self.problem, self.tables, self.decoded(source)
        spec, is_forward = problem.spec, problem.role is Role.FORWARD
        mask, weights, function, constant = (
            self.mask(values if aux is None else self.decoded(aux, 2)),
            None,
            "copy",
            0.0,
        )
        # A power of two keeps the sums on the way in range.
        is_wide = self.buffers[0].dtype in ("float64", "complex128")
        headroom = 2.0 ** -max(self.plain[1:3]).bit_length() if is_wide else 1
        values = self.widened(values).mapped(partial(_scaled, factor=headroom))
        if isinstance(spec, MaskedSpec) and mask:
            missing, constant = stored(spec.missing, problem.dtype).tobytes(), spec.missing if is_forward else 0

            def is_valid(fill: complex) -> bool:
                return not holds(problem.dtype, fill.real) or stored(fill.real, problem.dtype).tobytes() != missing

            if spec.renormalises or is_forward:
                weights = self.forward(self.widened(mask), refilled(tables, is_valid))
            if problem.role is not Role.BACKWARD:
                function, values = "quotient" if spec.renormalises else "copy", values.mapped(_masked, mask)
                tables = refilled(tables, lambda fill: fill if is_valid(fill) and is_forward else 0)
            elif weights:
                values = values.mapped(lambda each, total: _masked(each / total, total), weights)
        if problem.role is Role.BACKWARD:
            sums, weights = self.backward(values), mask and self.widened(mask)
        else:
            sums = self.forward(values, refilled(tables, lambda fill: fill * headroom))
        self.write(sums.mapped(partial(_without_headroom, headroom=headroom)), target, function, weights, constant)

    def widened(self, x: Strips) -> Strips:
        return x.mapped(partial(np.ascontiguousarray, dtype=self._zero.dtype))

    def write(self, sums: Strips, target: Block, function: str, aux: Strips | None = None, constant: float = 0) -> None:
        """As a `Conversion`."""
        for span in sums.spans():
            blocks = [sums.read(span), target[..., span.start : span.stop], *([aux.read(span)] if aux else [])]
            if self.buffers[1].dtype in COMPLEX:
                blocks[1][...] = blocks[0]
            else:
                self.launch(_conversion, None, blocks, (function, constant), target_dtype=self.buffers[1].dtype)

    def forward(self, x: Strips, tables: TableSpecs) -> Strips:
        assert tables[-1]
        border = unfolded(tables[-1])[1]

        def along(x: Strips) -> Strips:
            if self.runs:
                return weighed(x, self.runs)
            if has_long_windows(self.plain):
                return self.windows(x, np.add, self._zero).mapped(np.multiply, self._scales)
            return self._by_tiles(x, Role.FORWARD)

        return self.with_others(padded(x, border) if border else x, tables, along, Role.FORWARD)

    def backward(self, y: Strips) -> Strips:
        assert self.tables[-1]
        plain, border = unfolded(self.tables[-1])

        def along(y: Strips) -> Strips:
            if self.runs:
                x = spread(y, self.runs)
            elif self.dilated_window:
                x = dilated_spread(y.mapped(np.multiply, self._scales), plain.in_size, self.dilated_window, self._zero)
            elif not has_long_windows(plain):
                x = self._by_tiles(y, Role.BACKWARD)
            else:
                ends = transposed(self.ends, plain.out_size)
                x = windowed(y.mapped(np.multiply, self._scales), plain.in_size, ends, np.add, self._zero)
            return unpadded(x, border) if border else x

        return self.with_others(y, self.tables, along, Role.BACKWARD)

    def _by_tiles(self, given: Strips, role: Role) -> Strips:
        """An ordinary table, of which some rows are built at a time. The sums of those tiles are added up."""
        plain, is_backward = self.plain, role is Role.BACKWARD
        middle = middle_rows(plain)
        at_once = min(max(_TAPS_IN_TILE // max(middle.longest * middle.step, 1), 1), given.strip_length)
        twin, shared = steady_twin(plain)
        reach = Reach(twin, plain.in_size) if is_backward else None

        def tiles(span: range) -> Iterator[range]:
            ends = range(shared.start), range(shared.stop, plain.out_size)
            for outputs in [overlap(reach.readers(span), shared), *ends] if reach else [span]:
                yield from in_pieces(outputs, at_once)

        def applied(taps: Taps, block: Block, size: int) -> Block:
            tables = (*[None] * len(given.lines), TableSpec(given_table, taps.in_size, taps.out_size, (taps,)))
            return self.applied(tables, role, block, (*given.lines, size))

        def read(span: range) -> Block:
            result = np.zeros((*given.lines, len(span)), self._zero.dtype)
            for outputs in tiles(span):
                taps = plain.rows(outputs)
                for inputs in [overlap(span_of(taps), span)] if is_backward else given.spans(span_of(taps)):
                    if inputs and (taps.first < inputs.stop)[taps.first + taps.count > inputs.start].any():
                        taken, made = (outputs, inputs) if is_backward else (inputs, outputs)
                        part(result, made, span)[...] += applied(taps.cropped(inputs), given.read(taken), len(made))
            return result

        return given._replace(size=plain.in_size if is_backward else plain.out_size, read=read)

    @property
    def _zero(self) -> Block:
        return np.zeros((), np.complex128 if self.buffers[0].dtype in COMPLEX else np.float64)

    @property
    def _scales(self) -> Strips:
        """Those of the windows."""
        return Strips((), self.plain.out_size, lambda outputs: self.rows(outputs).weights)


class Norms(Sums):
    """As `lp_passes`, in float64. The NaNs that the guards make are left to the same rescue."""

    def make(self, source: Block, target: Block, aux: Block | None = None) -> None:
        assert isinstance(self.problem.spec, LpPool)
        p, values = self.problem.spec.norm_type, self.widened(self.decoded(source))
        x = values if aux is None else self.widened(self.decoded(aux, 2))
        guards = guards_of(replace(self.problem, dtype="float64"), p, is_backward=aux is not None)

        def each(function: str, exponent: float, guard: Guard, *arrays: Strips) -> Strips:
            def mapped(block: Block, *factors: Block) -> Block:
                result = np.empty(block.shape)
                self.launch(_elementwise, None, [block, result, *factors], (function, exponent, guard))
                return result

            return arrays[0].mapped(mapped, *arrays[1:])

        sums = self.forward(each("power", p, guards.terms, x), self.tables)
        if aux is None:
            results = each("power", 1 / p, guards.roots, sums)
        else:
            slopes = each("power_or_zero", 1 / p - 1, guards.slopes, sums, values)
            results = each("power", p - 1, guards.gradients, x, self.backward(slopes))
        self.write(results, target, "copy")


def _conversion(problem: Problem, buffers: list[Buffer], function: str, constant: float) -> list[Pass]:
    source, target, *aux = buffers
    return [conversion_pass(problem, source, target, function, aux[0] if aux else None, constant)]


def _elementwise(problem: Problem, buffers: list[Buffer], function: Any, exponent: float, guard: Guard) -> list[Pass]:
    source, target, *factors = buffers
    return [
        elementwise_pass(
            problem, source, target, function, factors[0] if factors else None, exponent=exponent, guard=guard
        )
    ]


def _masked(block: Block, mask: Block) -> Block:
    return np.where(mask, block, 0)


def _scaled(block: Block, factor: float) -> Block:
    """The parts of a complex number are scaled alone, so that an inf in one makes no NaN of the other."""
    return block if factor == 1 else (block.view(np.float64) * factor).view(block.dtype)


def _without_headroom(sums: Block, headroom: float) -> Block:
    """A sum that only its rounding errors take out of range is the largest number."""
    if headroom == 1:
        return sums
    parts, limit = sums.view(np.float64), np.finfo(np.float64).max * headroom
    parts = np.where(np.abs(parts) <= limit * (1 + 1e-10), parts.clip(-limit, limit), parts)
    return _scaled(parts, 1 / headroom).view(sums.dtype)
