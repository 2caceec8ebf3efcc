"""Maxima in strips, with their indices and their derivatives.

A *place* is the flat index of an input, or -1 for none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._backends.strips import Block, Strips, scattered
from ...._base.dtypes import FLAT_INDEX, FLOATS, decode, encode, limits, stored
from ...._specs.measurements import MaskedSpec
from ...._specs.pools import LpPool
from ...._specs.spec import Role, TableSpecs
from ...._tables.taps import Ints
from ..buffers import cached_table
from ..maxima import radix_of
from .chain import Chain

_NO_WINNER = np.asarray(complex(-np.inf, -np.inf))
# A float64 holds all but so many bits of a 64-bit integer. A second one holds those, and a place of the other bits.
_LOW_BITS, _PLACE_BITS = 11, 42


class Maxima(Chain):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Of the digits of an index, the most significant first: their axes, their tables, and their bases.
        self._digits = sorted((at for at, table in enumerate(self.tables) if table), key=self.axes.__getitem__)
        self._pooled = list(filter(None, self.problem.tables))
        self._sizes = [table.in_size for table in self._pooled]
        self._has_indices = self.problem.aux is not None and self.problem.aux.name == "indices"
        has_positions = self._has_indices and self.problem.index_dtype != FLAT_INDEX
        self._radices = list(map(radix_of, self._pooled)) if has_positions else None

    def make(self, source: Block, target: Block, aux: Block | None = None) -> None:
        spec, role, dtype, values = self.problem.spec, self.problem.role, self.problem.dtype, self.decoded(source)
        x = terms = values if aux is None or self._has_indices else self.decoded(aux, 2)
        empty = stored(-math.inf if dtype in FLOATS else limits(dtype)[0], dtype)
        lowest = decode(empty, dtype).reshape(())
        if mask := self.mask(x):
            terms = x.mapped(lambda each, is_valid: np.where(is_valid, each, lowest), mask)
        if isinstance(spec, LpPool):  # the largest magnitude, or for -inf the smallest
            terms = x.mapped(lambda each: np.copysign(each, spec.norm_type))

        if aux is None:
            results = self._maxima(terms, lowest)
            results = results.mapped(np.abs) if isinstance(spec, LpPool) else results
            if isinstance(spec, MaskedSpec) and mask:
                missing, has_any = decode(stored(spec.missing, dtype), dtype), self._maxima(mask, np.asarray(False))
                results = results.mapped(lambda each, is_valid: np.where(is_valid, each, missing), has_any)
            return _write(results, target, dtype)

        places = self._given(aux) if self._has_indices and role is not Role.WITH_INDICES else self._winners(terms)
        if role is Role.BACKWARD:
            results = scattered(values, places, self._elements, target.shape)
            if isinstance(spec, LpPool):
                results = results.mapped(lambda each, inputs: np.where(each, each * np.sign(inputs), 0), x)
            results = results.mapped(lambda each, is_valid: np.where(is_valid, each, 0), mask) if mask else results
            return _write(results, target, dtype)
        for span in places.spans():
            found, written = places.read(span), np.s_[..., span.start : span.stop]
            elements, is_taken = self._elements(found), found >= 0
            if self.problem.writes_indices:
                aux[written] = self._indices(found, span)
            elif mask:
                is_taken &= self.is_valid(decode(aux[elements], dtype))
            target[written] = np.where(is_taken, source[elements], empty if self.problem.writes_indices else 0)

    def applied(
        self, tables: TableSpecs, role: Role, block: Block, shape: Sequence[int], is_max: bool = False
    ) -> Block:
        """The back ends compare no complex numbers, so they get their ranks."""
        if block.dtype.kind != "c":
            return super().applied(tables, role, block, shape, is_max)
        keys, ranks = np.unique(block, return_inverse=True)
        best = super().applied(tables, role, ranks.astype(np.int32), shape, is_max)
        return np.where(best < 0, _NO_WINNER, keys.take(best, mode="clip"))

    def _maxima(self, x: Strips, empty: Block) -> Strips:
        along = partial(self.windows, combine=np.maximum, empty=empty)
        return self.with_others(x, self.tables, along, Role.FORWARD, is_max=True)

    def _winners(self, x: Strips) -> Strips:
        """The places of the maxima, from those of complex keys, which NumPy compares by their real parts first.

        The imaginary part tells the place. A number's is negative, so that the first wins. A NaN is an inf with a
        positive one, so that the last wins.
        """

        def keys(span: range) -> Block:
            values, coordinates = x.read(span), np.ix_(*map(np.arange, x.lines), np.arange(span.start, span.stop))
            numbers = np.ravel_multi_index([coordinates[at] for at in self._digits], self._sizes) + 1
            if self.problem.dtype in ("int64", "uint64"):
                shortfall = (~values & 2**_LOW_BITS - 1).astype(np.int64)
                values, numbers = values >> _LOW_BITS, numbers + (shortfall << _PLACE_BITS)
            result, is_nan = np.empty(values.shape, np.complex128), values != values
            result.real, result.imag = np.where(is_nan, np.inf, values), np.where(is_nan, numbers, -numbers)
            return result

        def places(best: Block) -> Block:
            numbers: Ints = np.where(np.isinf(best.imag), 0, np.abs(best.imag)).astype(np.int64) % 2**_PLACE_BITS
            return numbers - 1

        return self._maxima(x._replace(read=keys), _NO_WINNER).mapped(places)

    def _elements(self, places: Ints) -> tuple[Ints, ...]:
        """The coordinates of these places among the forward's inputs. Place -1 gets those of place 0."""
        coordinates: list[Ints] = list(np.indices(places.shape, sparse=True))
        for at, digit in zip(self._digits, np.unravel_index(places.clip(0), self._sizes), strict=True):
            coordinates[at] = digit
        return tuple(coordinates)

    def _windows(self, span: range) -> list[tuple[Ints, Ints, int]]:
        """For each digit: the first input and the taps of each window, shaped to broadcast, and their dilation."""
        result = []
        for at, table in zip(self._digits, self._pooled, strict=True):
            inner = (1,) * (len(self.tables) - 1 - at)
            rows = cached_table(table) if inner else self.rows(span)
            result.append((rows.first.reshape(-1, *inner), rows.count.reshape(-1, *inner), rows.dilation))
        return result

    def _indices(self, places: Ints, span: range) -> Ints:
        """What is stored for the places of these outputs."""
        if self._radices is None:
            return places
        digits = zip(np.unravel_index(places.clip(0), self._sizes), self._windows(span), strict=True)
        taps = [np.where(places < 0, 0, (digit - first) // dilation) for digit, (first, _, dilation) in digits]
        return np.ravel_multi_index(taps, self._radices)

    def _given(self, indices: Block) -> Strips:
        """The places that stored indices name."""

        def read(span: range) -> Block:
            given = indices[..., span.start : span.stop].astype(np.int64)
            is_named = (given >= 0) & (given < math.prod(self._radices or self._sizes))
            if self._radices:
                taps, digits = np.unravel_index(given * is_named, self._radices), []
                for tap, (first, count, dilation) in zip(taps, self._windows(span), strict=True):
                    is_named &= tap < count
                    digits.append(first + tap * dilation)
                given = np.ravel_multi_index(digits, self._sizes, mode="clip")
            return np.where(is_named, given, -1)

        return Strips.of(indices)._replace(read=read)


def _write(results: Strips, target: Block, dtype: str) -> None:
    for span in results.spans():
        block = results.read(span)
        target[..., span.start : span.stop] = encode(block, dtype) if dtype == "bfloat16" else block
