"""What a back end provides: a few primitives that know no convention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from .._base.dtypes import stored
from .._base.layout import AuxAxis, Axis, Geometry, IndexedGeometry
from .._tables.interior import Interior
from .._tables.resampling import Resizing
from .._tables.taps import Ints, Taps
from .._tables.windows import Windows
from .images import ImageBatch

#: A NumPy array for the CPU, a CuPy array for CUDA.
Array = Any
#: Where an array's first element is: an integer address or, on the CPU, also a NumPy array that starts there.
Memory = Any

#: Each piece of a workspace starts at a multiple of this many bytes.
WORKSPACE_ALIGNMENT = 256
#: In a vote, weights that are this close count as equal. Sizes such as 500 give weights that differ by exactly 1e-6,
#: so it lies just below that, where rounding errors cannot decide.
VOTE_TIE = 1e-6 - 1e-12


class Step(NamedTuple):
    """One primitive, prepared for one geometry. Several threads may run it at once.

    ``run(source, target, scratch, context)`` takes each array as `Memory`: its sizes, strides and type are the
    geometry's. It writes every element of the target, which is not empty and does not overlap the source. `scratch` has
    `scratch_size` uninitialised bytes, and may be None where that is 0. On CUDA `context` is the handle of the stream
    to launch on. On the CPU it is the number of the array library's OpenMP threads to borrow, or 0 for cupool's own.
    A step with an auxiliary array, of indices or factors, has ``run(source, target, aux, scratch, context)``.
    """

    run: Callable[..., None]
    table_size: int = 0  # bytes that the step keeps alive, for the plan cache's account
    scratch_size: int = 0


@dataclass(eq=False)
class Tuning:
    """How a back end picks among the candidate launches for a step, where not by its own rule."""

    is_timed: bool = False  # the fastest
    forced: str | None = None  # the one of this name, wherever it is offered
    offered: list[str] = field(default_factory=list)  # gets the name of every candidate, unless they are timed
    backends: dict[int, Backend] = field(default_factory=dict)  # those that pick in this way, by device


class Guard(NamedTuple):
    """Makes a NaN of an `Elementwise`'s result that cannot be trusted, which `rescue_lp` then finds.

    The bounds are on magnitudes. They hold where the source is finite and not 0, and any factor is a normal number.
    """

    floor: float = 0.0  # This is added to the result of each source but 0, so that none vanishes by underflow.
    least_source: float = 0.0
    least_result: float = 0.0
    greatest_result: float = math.inf


class Elementwise(NamedTuple):
    """``target = scale * function(source) * factor``, and 0 wherever the factor is 0, whatever the function gives.

    The types are floats: all float64, or else any mix of float32 and one of the halves, computed in float32 or wider.
    On NumPy and CUDA the first power also converts between float32 and float64.
    """

    axes: tuple[AuxAxis, ...]  # at least one, in the target's memory order; the aux array holds the factors
    source_dtype: str
    target_dtype: str
    factor_dtype: str | None  # None where there is no factor
    # "power" is C's pow(source, exponent), except that 0.5 and -0.5 take a square root, which is NaN at -inf.
    # "power_or_zero" is that except for 0 at 0. The sign of 0 is 0.
    function: Literal["power", "power_or_zero", "abs", "sign"]
    exponent: float = 1.0
    scale: float = 1.0
    guard: Guard = Guard()


class Conversion(NamedTuple):
    """``target = function(source)`` between any two real types, and the constant wherever an aux array is 0.

    A "copy" within one type keeps the bits. A "quotient" divides by the aux array. "differs" gives uint8: 1 where the
    source is not the constant, which may be NaN. A "fill" is the constant, and reads no source.

    Integers are clipped, and a NaN becomes 0. Sums in float64 miss a tie by their rounding errors, so a value v within
    ``2**-30 + min(abs(v), 2**40) * 2**-50`` of one counts as that tie.
    """

    axes: tuple[AuxAxis, ...]  # at least one, in the target's memory order
    source_dtype: str
    target_dtype: str
    aux_dtype: str | None
    function: Literal["copy", "quotient", "differs", "fill"]
    constant: float  # a value of the target's type or, for "differs", of the source's
    rounds_away: bool  # whether ties go away from zero, and not to even

    @property
    def element(self) -> Array:
        """The constant, in a NumPy array of its type."""
        return stored(self.constant, self.source_dtype if self.function == "differs" else self.target_dtype)


#: The forward of lp pooling, that of a true norm, which takes magnitudes, or the backward.
LpKind = Literal["forward", "norm", "backward"]


class Backend(Protocol):
    """Sums are kept in float32 or wider (float64 for float64), added in blocks, and rounded once.

    A pass's two types are equal, or one of them is the float32 that a result has between passes.

    A result is finite wherever its exact value is in range, or beyond it by no more than the tolerance. A NaN that is
    converted to an integer is 0.

    A pass whose target is an integer type and whose tables are all uniform is an *exact mean*, and so is a reduction
    to an integer type. Each weight is then 1 / d for a whole d, and the result is the exact sum over the product of
    the d, with ties to even. Its source is of that type, or what earlier passes left: float32 whole numbers whose sums
    stay within 2**24, or else float64. From float64, a quotient is first rounded to a multiple of 2**-30.
    """

    def __hash__(self) -> int:
        """A back end is part of the caches' keys."""

    def apply_tables(self, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
        """Each output is the weighted sum that the two tables give."""

    def gather(self, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
        """Output (i, j) has the bits of input ``(rows[i], columns[j])``. Any type of 1, 2, 4 or 8 bytes."""

    def resample_images(self, batch: ImageBatch) -> Step:
        """A ragged batch of uint8 images through their tables, with a store step for each channel.

        Unless the batch has one source, the step takes a list of `Memory` for it, with an entry for each stack.
        It needs no scratch.
        """

    def reduce(self, geometry: Geometry, scale: float) -> Step:
        """The target's one column is `scale` times the sum of the source's, which may number over 2**31."""

    def broadcast(self, geometry: Geometry, scale: float) -> Step:
        """Each column of the target is `scale` times the source's one column. Floats only."""

    def window_max(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        """Each output is the largest input in its window, and the aux array, if any, gets that input's index.

        Floats and every integer type. Of equal maxima the first in row-major order wins, even at -inf; a NaN beats
        every number, and the last NaN wins. An empty window gives -inf or the lowest integer, and the flat index -1
        or the position 0. Axes that are each one whole window come merged into one, which may pass 2**31 elements.
        """

    def max_pool_backward(self, geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
        """Each element of the unpooled target is the sum of the source's elements whose indices name it. Floats only.

        An index that names no tap of its own window adds to no element, or at worst to one of its own channel.
        """

    def take(self, geometry: IndexedGeometry, windows: Sequence[Windows] | None) -> Step:
        """Each element of the pooled target is the source's element that its index names, or 0 if it names none.

        Floats only. Flat indices come without windows, and may name any element of their channel.
        """

    def put(self, geometry: IndexedGeometry) -> Step:
        """The unpooled target is 0, but for the source's elements, each at its flat index. Any type's bits.

        Of repeated indices the last in row-major order wins. An index out of range is skipped.
        """

    def map_elements(self, elementwise: Elementwise) -> Step:
        """The powers and roots of lp pooling."""

    def convert_elements(self, conversion: Conversion) -> Step:
        """The dtypes that no sum takes, the masks of missing inputs, and constant borders."""

    def vote(self, axes: Sequence[Axis], tables: Sequence[Taps | None], dtype: str) -> Step:
        """Each output is the label whose taps weigh most, and the smallest of those within `VOTE_TIE` of that.

        Integers of any type. The axes are in the target's memory order, and at least one has a table. A tap's weight is
        the product of its weights in the tables, which are positive, and add up to 1 in each run.
        """

    def argmax(self, geometry: Geometry) -> Step:
        """The target's one column is the number of the source's largest, as `numpy.argmax` gives it.

        Unlike in `window_max`, the first of several NaNs wins. Floats and every integer type, to any integer type.
        """


@runtime_checkable
class NeedsNoTable(Protocol):
    """A back end that can compute weights as it uses them, for a few lines that are smaller than their table."""

    def resample_without_table(
        self, geometry: Geometry, interior: Interior, is_backward: bool, made: range, votes: bool
    ) -> Step | None:
        """Makes these columns of each line in the batch, which are far from both ends. None for a rule it lacks.

        With `votes`, the weights are those of a `vote`, and an output has two taps or more.
        """


@runtime_checkable
class TakesVolumes(Protocol):
    """A back end that can spare three tables the array between two passes."""

    def apply_to_volumes(self, geometry: Geometry, layers: Taps, rows: Taps, columns: Taps) -> Step | None:
        """`apply_tables`, with `layers` along the last batch axis. None where two passes are faster."""


@runtime_checkable
class MasksSums(Protocol):
    """A back end that can leave out missing inputs without a masked copy of the source."""

    def masked_sums(self, geometry: Geometry, tables: Sequence[Taps], nodata: float, finish: Conversion) -> Step | None:
        """One to three tables, as in `apply_to_volumes`, over the inputs other than `nodata`. None where it declines.

        `finish`, whose axes do not count, makes the target of those sums, with the sums of their weights as its aux.
        """


class Rebinds(Protocol):
    """A back end that can give a resize the tables for a new size, for much less than a new plan costs."""

    def rebind(self, geometry: Geometry, rows: Resizing, columns: Resizing) -> Step | None:
        """`apply_tables` with the two resizings' tables at the geometry's sizes, and the same bits as from those.

        None where lowering must decide, as for a user's filter, or for two tables that only select.
        """


class ResizesAnySize(Protocol):
    """A back end that can resize an input of a new size at once, with no step."""

    def any_size(self, geometry: Geometry, rows: Resizing, columns: Resizing) -> Callable[..., bool] | None:
        """``run(source, target, context, height, width, plane_stride, row_stride)``, which fills in the geometry's 0s.

        There is at most one batch axis, and the strides are positive and in that order. It gives the bits of
        `apply_tables`, or else does nothing and returns False: for a size that it cannot do, or that deserves a plan.
        """
