"""What all specs share, and the kinds of computation that they describe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, NamedTuple

from .._base.dtypes import AVERAGED, COMPARED, FLOATS, SUMMED
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.spec import TableSpec

# The types of a spec's fields, each with the name that it has in the schema of a torch operator.
Flag = Annotated[bool, "bool"]
Real = Annotated[float, "float"]
Name = Annotated[str, "str"]
Axes = Annotated[tuple[int, ...], "int[]"]
Lengths = Annotated[tuple[int, ...], "SymInt[]"]
OptionalInt = Annotated[int | None, "int?"]
OptionalReals = Annotated[tuple[float, ...] | None, "float[]?"]

#: An entry for each axis. None leaves its axis as it is.
TableSpecs = Sequence[TableSpec | None]


class Role(Enum):
    """Which of a family's computations is meant. The value ends the name of its torch operator."""

    FORWARD = ""
    WITH_INDICES = "_with_indices"  # the forward of a max that also writes where its maxima lie
    BACKWARD = "_backward"
    SELECT = "_select"  # a forward derivative; that of a max takes the elements that the indices name


class Aux(NamedTuple):
    """An array that a computation reads beside its source."""

    name: str
    has_input_shape: bool  # that of the forward's input, and otherwise that of its output
    holds_indices: bool  # and otherwise values of the input's dtype


#: The adjoints of an op that is not linear, but whose two derivatives are, given an aux array.
PIECEWISE_LINEAR: Mapping[Role, Role | None] = {
    Role.FORWARD: Role.BACKWARD,
    Role.BACKWARD: Role.SELECT,
    Role.SELECT: Role.BACKWARD,
}


@dataclass(frozen=True)
class Spec:
    """The options of a family of ops, which differ only in their number of spatial axes. It holds no array.

    The fields, in order, are the last arguments of the family's torch operators. Saved exports hold those schemas, so a
    new field goes last and has a default. A spec is made while torch.compile traces, where sizes may be symbolic, so
    the checks that need them wait for `tables`.
    """

    #: The name of the forward operator under ``torch.ops.cupool``.
    name: ClassVar[str]
    #: Whether only some of the spatial axes are worked on. The others may be empty, so `tables` checks the sizes.
    has_axes: ClassVar[bool] = False
    #: Whether the forward is linear in the input, but for a constant.
    is_linear: ClassVar[bool] = False
    #: Whether a tie between two integers goes away from zero, and not to the even one.
    rounds_away: ClassVar[bool] = False
    #: The family's roles, each with the role that computes its gradient, or None where none of them does.
    adjoints: ClassVar[Mapping[Role, Role | None]] = {Role.FORWARD: Role.BACKWARD, Role.BACKWARD: None}
    #: The auxiliary array of each role that reads one.
    reads: ClassVar[Mapping[Role, Aux]] = {}

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        """Check the options against the spatial sizes, and give each spatial axis its table.

        torch's operators can be called directly, so this relies on no check that a public function has made.
        """
        raise NotImplementedError

    def input_dtypes(self) -> Sequence[str]:
        """The dtypes that the forward takes."""
        return FLOATS

    def conversion(self) -> tuple[str, str] | None:
        """The dtypes of the forward's input and output, where the spec names them. Otherwise the two are equal."""
        return None

    def linear_part(self) -> Spec:
        """The spec without any constant that its forward adds, which is that of its derivatives."""
        return self

    def dropped_axis(self) -> int | None:
        """An axis, counted from the end, that has one element in the output's sizes and that the result lacks."""
        return None

    def result_dtype(self, in_dtype: str) -> str:
        conversion = self.conversion()
        return conversion[1] if conversion else in_dtype

    def options(self) -> list[Any]:
        """The fields' values. Unlike `dataclasses.astuple`, this copies nothing and torch.compile can trace it."""
        names: tuple[str, ...] = self.__match_args__
        return [getattr(self, name) for name in names]

    def check_dtype(self, op: str, name: str, dtype: str) -> None:
        if dtype not in self.input_dtypes():
            has_remedy = isinstance(self, LinearSpec) and dtype in SUMMED
            remedy = "; cupool.avg_pool and cupool.resize take it" if has_remedy else ""
            choices = ", ".join(self.input_dtypes())
            raise TypeError(f"{op}: {name} has dtype {dtype}, which is not one of {choices}{remedy}")


@dataclass(frozen=True)
class LinearSpec(Spec):
    """Weighted sums by tap tables, whose transposes give the backward."""

    is_linear = True
    adjoints: ClassVar[Mapping[Role, Role | None]] = {Role.FORWARD: Role.BACKWARD, Role.BACKWARD: Role.FORWARD}

    def input_dtypes(self) -> Sequence[str]:
        return AVERAGED


@dataclass(frozen=True)
class MaxSpec(Spec):
    """The maxima of windows."""

    adjoints: ClassVar[Mapping[Role, Role | None]] = {Role.WITH_INDICES: Role.BACKWARD, **PIECEWISE_LINEAR}
    reads: ClassVar[Mapping[Role, Aux]] = dict.fromkeys(
        [Role.BACKWARD, Role.SELECT], Aux("indices", has_input_shape=False, holds_indices=True)
    )

    def input_dtypes(self) -> Sequence[str]:
        return COMPARED

    def most_taps(self, in_sizes: Shape, out_sizes: Shape) -> int:
        """The taps of the largest window, which decide the type in which the backward gets the maxima's positions."""
        raise NotImplementedError


class Request(NamedTuple):
    """What a call of a public function asks for. Under torch.compile the sizes may be symbolic."""

    op: str  # the function, for errors to name
    spec: Spec
    out_sizes: Shape  # of the spatial axes, which are the last ones
    role: Role = Role.FORWARD
    aux: Any = None  # the array that the role reads beside the input, as the caller gave it
    is_size_given: bool = False  # whether the resized axes get the same sizes from an input of any size

    def tables(self, in_shape: Shape) -> tuple[TableSpec | None, ...]:
        """Check the request against an input's shape, and give every axis its table."""
        op, spec, out_sizes = self.op, self.spec, self.out_sizes
        in_sizes = in_shape[-len(out_sizes) :]
        if min(in_sizes) == 0 and not spec.has_axes:
            raise ValueError(f"{op}: input of shape {in_shape} has an empty spatial axis")
        if max(in_sizes) >= AXIS_LIMIT and not spec.has_axes:
            raise ValueError(f"{op}: input of shape {in_shape} has a spatial axis of 2**31 or more elements")
        tables = tuple(spec.tables(op, in_sizes, out_sizes))
        if (min(out_sizes) < 1 or max(out_sizes) >= AXIS_LIMIT) and not spec.has_axes:
            raise ValueError(f"{op}: the output size {out_sizes} must be at least 1 and below 2**31")
        return (None,) * (len(in_shape) - len(in_sizes)) + tables
