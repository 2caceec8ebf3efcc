"""Resizes whose results are labels. Their tables are those of `Resize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from .._base.dtypes import COMPARED, FLOATS, limits
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.pooling import adaptive_taps
from .._tables.spec import TableSpec
from .resize import Filters, Resize
from .spec import Axes, Flag, Name, OptionalReals, Role, Spec, TableSpecs

INTEGERS = tuple(dtype for dtype in COMPARED if dtype not in FLOATS)
# A vote needs weights that are never negative, on a short run of inputs that lies inside the array.
_VOTING = {"filter": ("linear", "area", "nearest"), "border": ("drop", "edge", "reflect", "symmetric")}


def check_voting(op: str, name: str, value: Any) -> None:
    """`value` is the argument `name`, or a spec's field with commas between its entries."""
    for each in value.split(",") if isinstance(value, str) else value if isinstance(value, (tuple, list)) else [value]:
        if not isinstance(each, str) or each not in _VOTING[name]:
            raise ValueError(f"{op}: {name} {each!r} is not one of {', '.join(_VOTING[name])}")


@dataclass(frozen=True)
class LabelSpec(Spec):
    """A vote or, if it drops an axis, an argmax. Neither has a gradient, or can be put together from parts."""

    has_axes = True
    adjoints: ClassVar[Mapping[Role, Role | None]] = {Role.FORWARD: None}


@dataclass(frozen=True)
class _ResizeToLabels(LabelSpec):
    axes: Axes
    filter: Annotated[Filters, "str"]
    antialias: Flag
    align_corners: Flag
    box: OptionalReals
    border: Name

    def resize(self, dtype: str = "float64") -> Resize:
        return Resize(self.axes, self.filter, self.antialias, self.align_corners, self.box, dtype, dtype, self.border)


@dataclass(frozen=True)
class ResizeLabels(_ResizeToLabels):
    name = "resize_labels"

    def input_dtypes(self) -> Sequence[str]:
        return (*INTEGERS, "bool")

    def check_dtype(self, op: str, name: str, dtype: str) -> None:
        if dtype in FLOATS:
            raise TypeError(
                f"{op}: {name} has dtype {dtype}, but must have an integer type or bool; convert labels that were "
                "read as floats, as with astype('int32'), and use resize_argmax for scores"
            )
        super().check_dtype(op, name, dtype)

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        check_voting(op, "filter", self.filter)
        check_voting(op, "border", self.border)
        return self.resize().tables(op, in_sizes, out_sizes)


@dataclass(frozen=True)
class ResizeArgmax(_ResizeToLabels):
    """The class axis has one element in the output's sizes, and a table that reads all classes."""

    name = "resize_argmax"

    class_axis: Annotated[int, "int"]
    in_dtype: Name
    out_dtype: Name

    def input_dtypes(self) -> Sequence[str]:
        return COMPARED

    def conversion(self) -> tuple[str, str]:
        return self.in_dtype, self.out_dtype

    def dropped_axis(self) -> int:
        return self.class_axis

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axis, start = self.class_axis, min(self.axes, default=0)
        if axis in self.axes or axis >= 0 or len(in_sizes) != -min(axis, start):
            raise ValueError(f"{op}: class_axis {axis} must count from the end, and not be among axes {self.axes}")
        classes, resized = in_sizes[axis], list(out_sizes)
        resized[axis] = classes
        if out_sizes[axis] != 1 or tuple(resized[:start]) != in_sizes[:start]:
            raise ValueError(f"{op}: size {out_sizes} must have 1 at class_axis, and change only axes {self.axes}")
        if not 0 < classes < AXIS_LIMIT:
            raise ValueError(f"{op}: class_axis has {classes} elements, but must have at least 1 and fewer than 2**31")
        if self.out_dtype not in INTEGERS or classes - 1 > limits(self.out_dtype)[1]:
            raise ValueError(f"{op}: dtype {self.out_dtype} cannot number {classes} classes; pass a wider integer type")
        of_resize = self.resize(self.in_dtype).tables(op, in_sizes[start:], tuple(resized[start:]))
        tables = [*[None] * (len(in_sizes) + start), *of_resize]
        tables[axis] = TableSpec(adaptive_taps, classes, 1)
        return tables
