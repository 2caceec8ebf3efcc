"""Work for which a front end or an adapter has chosen each axis's table itself. It has no torch operator."""

from __future__ import annotations

from dataclasses import dataclass

from .._base.layout import Shape
from .._tables.spec import TableSpec
from .labels import LabelSpec
from .spec import LinearSpec, MaxSpec, Request, Role, Spec, TableSpecs


@dataclass(frozen=True)
class _Given(Spec):
    name = "given"
    has_axes = True

    given: tuple[TableSpec | None, ...]  # for every axis

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        return self.given

    def request(self, op: str, shape: Shape, role: Role = Role.FORWARD) -> Request:
        sizes = tuple(table.out_size if table else size for size, table in zip(shape, self.given, strict=True))
        return Request(op, self, sizes, role)


@dataclass(frozen=True)
class GivenSums(_Given, LinearSpec):
    in_dtype: str
    out_dtype: str

    def conversion(self) -> tuple[str, str]:
        return self.in_dtype, self.out_dtype


@dataclass(frozen=True)
class _GivenSumsRoundedAway(GivenSums):
    rounds_away = True


@dataclass(frozen=True)
class GivenMax(_Given, MaxSpec):
    """Flat indices count through the axes that have a table."""


@dataclass(frozen=True)
class GivenNorm(_Given):
    """The `p`-th roots of weighted sums of ``abs(x) ** p``."""

    p: float


@dataclass(frozen=True)
class GivenLabels(_Given, LabelSpec):
    in_dtype: str
    out_dtype: str
    class_axis: int | None

    def conversion(self) -> tuple[str, str]:
        return self.in_dtype, self.out_dtype

    def dropped_axis(self) -> int | None:
        return self.class_axis


def linear_request(
    op: str, shape: Shape, tables: TableSpecs, in_dtype: str, out_dtype: str, rounds_away: bool = False
) -> Request:
    return (_GivenSumsRoundedAway if rounds_away else GivenSums)(tuple(tables), in_dtype, out_dtype).request(op, shape)


def max_request(op: str, shape: Shape, tables: TableSpecs, role: Role = Role.FORWARD) -> Request:
    return GivenMax(tuple(tables)).request(op, shape, role)
