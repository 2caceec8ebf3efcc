"""What a back end provides: a few primitives that know no convention."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._layout import Geometry
from .._tables.taps import Ints, Taps

#: A NumPy array for the CPU, a CuPy array for CUDA.
Array = Any

#: Each piece of a workspace starts at a multiple of this many bytes.
WORKSPACE_ALIGNMENT = 256


class Step(NamedTuple):
    """One primitive, prepared for one geometry. Several threads may run it at once.

    ``run(source, target, scratch)`` takes only the addresses of its arrays' first elements: their sizes, strides and
    types are the geometry's. It writes every element of the target, which is not empty and does not overlap the
    source. `scratch` has `scratch_size` uninitialised bytes, or is None where that is 0.
    """

    run: Callable[[Array, Array, Array], None]
    table_size: int = 0  # bytes that the step keeps alive, for the plan cache's account
    scratch_size: int = 0


class Backend(Protocol):
    """Sums are kept in float32 or wider (float64 for float64), added in blocks, and rounded once.

    A pass's two types are equal, or one of them is the float32 that a result has between passes.
    """

    def apply_tables(self, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
        """Each output is the weighted sum that the two tables give."""

    def gather(self, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
        """Output (i, j) has the bits of input ``(rows[i], columns[j])``. Any type of 1, 2, 4 or 8 bytes."""

    def reduce(self, geometry: Geometry, scale: float) -> Step:
        """The target's one column is `scale` times the sum of the source's, which may number over 2**31."""

    def broadcast(self, geometry: Geometry, scale: float) -> Step:
        """Each column of the target is `scale` times the source's one column. Floats only."""
