"""Copies of the nearest inputs in strips. No padding is made, however far a border reaches, and every bit is kept."""

from __future__ import annotations

import numpy as np

from ...._backends.strips import Block, Strips
from ...._base.dtypes import COMPLEX, padded_type, stored
from ...._specs.spec import Role
from ...._tables.borders import repeated_indices, unfolded
from ...problem import Problem
from ..blocks import is_selection
from .chain import Chain, middle_rows


def only_copies(problem: Problem) -> bool:
    """Of weighted sums: whether each result is one input, or a fill that their dtype holds."""
    dtype, tables = problem.dtype, [unfolded(table) for table in problem.tables if table]
    if problem.role is not Role.FORWARD or problem.out_dtype != dtype:
        return False
    if dtype not in COMPLEX and padded_type(dtype, dtype, [each.fill.real for _, each in tables if each]) != dtype:
        return False
    return all(middle_rows(plain).is_selection and is_selection(plain) for plain, _ in tables)


class Copies(Chain):
    def make(self, source: Block, target: Block, aux: Block | None = None) -> None:
        dtype = self.problem.dtype
        for span in Strips.of(target).spans():
            taken, fills = [], []
            for at, (table, outputs) in enumerate(
                zip(self.tables, [*map(range, target.shape[:-1]), span], strict=True)
            ):
                plain, border = unfolded(table) if table else (None, None)
                positions = plain.rows(outputs).first if plain else np.arange(len(outputs))
                if border:
                    positions = positions - border.before
                taken.append(repeated_indices(positions, source.shape[at], border.mode) if border else positions)
                if border and border.mode == "constant":
                    fills.append(((*[slice(None)] * at, positions != taken[-1]), border.fill))
            block = source[np.ix_(*taken)]
            for outside, fill in fills:
                block[outside] = fill if dtype in COMPLEX else stored(fill.real, dtype)
            target[..., span.start : span.stop] = block
