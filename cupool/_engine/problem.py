"""A request for arrays of one shape, memory order and dtype, on one back end."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .._arrays import Operand
from .._backends import backend_for
from .._backends.interface import Backend
from .._base.dtypes import FLAT_INDEX, position_type
from .._base.layout import Order, Shape, memory_order, without_axis
from .._base.limits import check_result_fits
from .._specs.spec import MaxSpec, Request, Role, Spec
from .._tables.spec import TableSpec


class ArrayType(NamedTuple):
    name: str  # for errors
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Problem:
    """A checked request, which holds no array. "Input" and "output" mean the forward's, whatever the role."""

    op: str
    spec: Spec
    role: Role
    in_shape: Shape
    out_shape: Shape
    rank: int  # the number of spatial axes
    order: Order
    dtype: str  # of the input
    index_dtype: str  # of the indices that the role reads or writes, if it has any
    backend: Backend
    tables: tuple[TableSpec | None, ...] = field(compare=False)  # one for each axis

    @classmethod
    def checked(
        cls, request: Request, in_shape: Shape, order: Order, dtype: str, backend: Backend, indices: str = FLAT_INDEX
    ) -> Problem:
        op, rank, tables = request.op, len(request.out_sizes), request.tables(in_shape)
        out_shape = in_shape[:-rank] + request.out_sizes
        check_result_fits(op, out_shape)
        return cls(op, request.spec, request.role, in_shape, out_shape, rank, order, dtype, indices, backend, tables)

    @classmethod
    def for_input(cls, request: Request, x: Operand, indices: str = FLAT_INDEX) -> Problem:
        return cls.checked(request, x.shape, memory_order(x.shape, x.strides), x.dtype, backend_for(x.device), indices)

    def in_role(self, role: Role) -> Problem:
        return replace(self, role=role)

    def keeping_positions(self) -> Problem:
        """Have a max without indices also write each maximum's position in its window, for the backward."""
        if not isinstance(self.spec, MaxSpec) or self.role is not Role.FORWARD:
            return self
        taps = self.spec.most_taps(self.in_shape[-self.rank :], self.out_shape[-self.rank :])
        return replace(self, role=Role.WITH_INDICES, index_dtype=position_type(taps))

    @property
    def out_dtype(self) -> str:
        return self.spec.result_dtype(self.dtype)

    @property
    def source(self) -> ArrayType:
        if self.role is Role.BACKWARD:
            return ArrayType("grad_y", self.out_shape, self.out_dtype)
        return ArrayType("x", self.in_shape, self.dtype)

    @property
    def target(self) -> ArrayType:
        if self.role is Role.BACKWARD:
            return ArrayType("out", self.in_shape, self.dtype)
        return ArrayType("out", without_axis(self.out_shape, self.order, self.spec.dropped_axis())[0], self.out_dtype)

    @property
    def target_order(self) -> Order:
        return without_axis(self.out_shape, self.order, self.spec.dropped_axis())[1]

    @property
    def writes_indices(self) -> bool:
        return self.role is Role.WITH_INDICES

    @property
    def aux(self) -> ArrayType | None:
        """The array that is read or written beside the source and the target."""
        if self.writes_indices:
            return ArrayType("indices", self.out_shape, self.index_dtype)
        aux = self.spec.reads.get(self.role)
        if aux is None:
            return None
        shape = self.in_shape if aux.has_input_shape else self.out_shape
        return ArrayType(aux.name, shape, self.index_dtype if aux.holds_indices else self.dtype)
