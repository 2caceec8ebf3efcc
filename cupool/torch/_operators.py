"""The operators under ``torch.ops.cupool``: their schemas, and their kernels for real, fake and batched tensors.

Each family of ops has an operator for each role, with the arguments::

    source, [indices or x], size, [order or index_dtype], *options

`size` has the spatial sizes of the result, so its length is the number of spatial axes, and all axes before those are
a batch. `order` is the memory order that a gradient takes from the forward's input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._backends import backend_for, choice
from .._base.dtypes import AVERAGED, COMPARED, COPIED, FLAT_INDEX, FLOATS
from .._base.layout import Order, dense_strides, memory_order
from .._execute import check_indices, checked_third, execute
from .._ops.average import ADAPTIVE_AVG_POOL, AVG_POOL
from .._ops.interpolate import INTERPOLATE
from .._ops.lp import LP_POOL
from .._ops.maximum import ADAPTIVE_MAX_POOL, MAX_POOL
from .._ops.pools import AXES_AVG_POOL, AXES_MAX_POOL
from .._ops.repeats import repeats
from .._ops.resize import RESIZE
from .._ops.unpool import MAX_UNPOOL
from .._task import Family, Request, Role, Task, task_for
from ._direct import Direct, signature
from ._tensor import Tensor, dtype_name

_WINDOW = "SymInt[] kernel_size, SymInt[] stride"
_AXES_WINDOW = "int[] axes, SymInt[] window, SymInt[] stride, SymInt[] before, SymInt[] after, SymInt[] dilation"
_OPTIONS = {
    AVG_POOL: f"{_WINDOW}, SymInt[] padding, bool ceil_mode, bool count_include_pad, int? divisor_override",
    ADAPTIVE_AVG_POOL: "",
    INTERPOLATE: "float[]? scale_factor, str mode, bool align_corners, bool antialias",
    MAX_POOL: f"{_WINDOW}, SymInt[] padding, SymInt[] dilation, bool ceil_mode",
    ADAPTIVE_MAX_POOL: "",
    MAX_UNPOOL: f"{_WINDOW}, SymInt[] padding",
    LP_POOL: f"float norm_type, {_WINDOW}, bool ceil_mode",
    RESIZE: "int[] axes, str filter, bool antialias, bool align_corners, float[]? box, str in_dtype, str out_dtype",
    AXES_AVG_POOL: f"{_AXES_WINDOW}, bool count_include_pad",
    AXES_MAX_POOL: _AXES_WINDOW,
}
_INDEX_TYPES = (FLAT_INDEX, "uint8", "uint16", "uint32", "uint64")

LIBRARY = torch.library.Library("cupool", "DEF")


class Arguments(NamedTuple):
    source: torch.Tensor
    third: torch.Tensor | None
    size: Sequence[int]
    detail: Any  # the order or the index dtype, where the role has one
    options: tuple[Any, ...]


class Operator:
    """`role` is a task's, or "with_indices" for the forward of a max that writes them."""

    def __init__(self, family: Family, role: str) -> None:
        self.family = family
        self.role = role
        self.name = family.name if role == "forward" else f"{family.name}_{role}"
        reads_indices = family.kind == "unpool" or (family.kind == "max" and role in ("backward", "select"))
        third = "Tensor indices" if reads_indices else "Tensor x" if (family.kind, role) == ("lp", "backward") else ""
        detail = {"backward": "int[] order", "with_indices": "ScalarType index_dtype"}.get(role, "")
        self._has_third, self._has_detail = bool(third), bool(detail)

        parameters = ", ".join(filter(None, ["Tensor source", third, "SymInt[] size", detail, _OPTIONS[family]]))
        results = "(Tensor, Tensor)" if role == "with_indices" else "Tensor"
        tags = [torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag]  # a result's order follows the strides
        if (family.kind, role) == ("unpool", "forward"):
            tags.append(torch.Tag.cudagraph_unsafe)  # it waits for the check of its indices
        LIBRARY.define(f"{self.name}({parameters}) -> {results}", tags=tags)
        self.overload = getattr(torch.ops.cupool, self.name).default
        LIBRARY.impl(self.name, lambda *flat: self.compute(self.parse(flat)), "CompositeExplicitAutograd")
        torch.library.register_fake(self.overload, lambda *flat: self._fake(self.parse(flat)), lib=LIBRARY)
        torch.library.register_vmap(self.overload, self._batched, lib=LIBRARY)

    def parse(self, flat: Sequence[Any]) -> Arguments:
        rest = iter(flat)
        source, third = next(rest), next(rest) if self._has_third else None
        size, detail = next(rest), next(rest) if self._has_detail else None
        return Arguments(source, third, size, detail, tuple(rest))

    def flatten(self, arguments: Arguments) -> tuple[Any, ...]:
        source, third, size, detail, options = arguments
        return source, *[third][: self._has_third], size, *[detail][: self._has_detail], *options

    def compute(self, arguments: Arguments, op: str | None = None) -> Any:
        """The kernel for tensors with memory. Errors name `op`."""
        tensor, third, size, detail, options = arguments
        key = None
        if self.family.kind != "unpool":
            key = (
                self,
                signature(tensor),
                third is None or signature(third),
                choice.key,
                _hashable((size, detail, *options)),
            )
            if direct := repeats.find(key):
                return direct.run(tensor, third)

        op = op or self.name
        source = Tensor(op, "input", tensor)
        task = self._task(op, source, arguments)
        other = checked_third(task, third, source.device)
        if other and (self.family.kind, self.role) == ("unpool", "forward"):
            check_indices(task, other)
        if key and (direct := Direct.make(task, source, other)):
            return repeats.put(key, direct).run(tensor, third)
        return execute(task, source, other)

    def _task(self, op: str, source: Tensor, arguments: Arguments) -> Task:
        _, third, size, detail, options = arguments
        size, rank, options = tuple(size), len(size), _hashable(options)
        index_dtype = None
        if self.family.kind == "unpool":
            index_dtype = FLAT_INDEX
        elif self.family.kind == "max" and self.role != "forward":
            index_dtype = dtype_name(detail if third is None else third.dtype)
        self._check(op, source, rank, index_dtype, options)

        backend = backend_for(source.device)
        if self.role != "backward":
            request = Request(op, self.family, size, options, index_dtype)
            role: Role = "select" if self.role == "select" else "forward"
            return task_for(
                request, source.shape, memory_order(source.shape, source.strides), source.dtype, backend, role
            )
        if sorted(detail) != list(range(len(source.shape))):
            raise ValueError(f"{op}: order {detail} is no permutation of the input's {len(source.shape)} axes")
        request = Request(op, self.family, source.shape[-rank:], options, index_dtype)
        dtype = options[-2] if self.family.converts else source.dtype
        return task_for(request, source.shape[:-rank] + size, tuple(detail), dtype, backend, "backward")

    def _dtypes(self, options: tuple[Any, ...]) -> tuple[str, str]:
        """Of the source and the result, in a family that converts."""
        return (options[-1], options[-2]) if self.role == "backward" else (options[-2], options[-1])

    def _check(self, op: str, source: Tensor, rank: int, index_dtype: str | None, options: tuple[Any, ...]) -> None:
        """What the public functions have checked already, but a direct call has not."""
        if self.role in ("backward", "select") or self.family.kind == "lp":
            dtypes: Sequence[str] = FLOATS
        elif self.family.kind == "linear":
            dtypes = COPIED if "nearest" in options or "nearest-exact" in options else AVERAGED
        else:
            dtypes = COMPARED
        if source.dtype not in dtypes:
            raise TypeError(f"{op}: input has dtype {source.dtype}, which is not one of {', '.join(dtypes)}")
        if self.family.converts and source.dtype != self._dtypes(options)[0]:
            raise TypeError(f"{op}: input has dtype {source.dtype}, but must have {self._dtypes(options)[0]}")
        if index_dtype not in (None, *_INDEX_TYPES):
            raise TypeError(f"{op}: indices have dtype {index_dtype}, which is not one of {', '.join(_INDEX_TYPES)}")
        if not 1 <= rank <= len(source.shape):
            raise ValueError(f"{op}: size has {rank} entries, but the input has shape {source.shape}")

    def _fake(self, arguments: Arguments) -> Any:
        source, _, size, detail, options = arguments
        shape = (*source.shape[: -len(size)], *size)
        strides = [0] * len(shape)
        stride = 1
        for axis in reversed(detail if self.role == "backward" else order_of(source)):
            strides[axis] = stride
            stride *= torch.sym_max(shape[axis], 1)
        dtype = getattr(torch, self._dtypes(options)[1]) if self.family.converts else source.dtype
        values = source.new_empty_strided(shape, strides, dtype=dtype)
        return (
            (values, source.new_empty_strided(shape, strides, dtype=detail)) if self.role == "with_indices" else values
        )

    def _batched(self, info: Any, dimensions: Sequence[Any], *flat: Any) -> tuple[Any, Any]:
        """The mapped dimension becomes one more batch axis."""
        leading = list(flat)
        for at in range(1 + self._has_third):
            tensor, dimension = flat[at], dimensions[at]
            leading[at] = (
                tensor.expand(info.batch_size, *tensor.shape) if dimension is None else tensor.movedim(dimension, 0)
            )
        arguments = self.parse(leading)
        if self.role == "backward":
            arguments = arguments._replace(detail=[0, *(axis + 1 for axis in arguments.detail)])
        return self.overload(*self.flatten(arguments)), (0, 0) if self.role == "with_indices" else 0


def _hashable(values: Sequence[Any]) -> tuple[Any, ...]:
    """The dispatcher hands over sequences as lists."""
    return tuple([tuple(value) if type(value) is list else value for value in values])


def order_of(tensor: torch.Tensor) -> Order:
    """`memory_order`, also of a fake tensor: comparing symbolic strides would tie a graph to the sizes."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    if not tensor._has_symbolic_sizes_strides:
        return memory_order(shape, strides)
    contiguous = tuple(range(len(shape)))
    if _is_dense(tensor, contiguous):
        return contiguous
    if _is_dense(tensor, channels_last := (0, *contiguous[2:], 1)):
        alike = tuple(2 if size > 1 else 1 for size in shape)
        return memory_order(alike, dense_strides(alike, channels_last))
    return memory_order.__wrapped__(shape, strides)


def _is_dense(tensor: torch.Tensor, order: Order) -> bool:
    """Whether that holds for all sizes."""
    plain = guarded = 1
    for axis in reversed(order):
        size, stride = tensor.shape[axis], tensor.stride(axis)
        if not any(map(statically_known_true, (size == 1, stride == plain, stride == guarded))):
            return False
        plain, guarded = plain * size, guarded * torch.sym_max(size, 1)
    return True


OPERATORS = {
    (family.name, role): Operator(family, role)
    for family in _OPTIONS
    for role in ("forward", "backward", *(("with_indices", "select") if family.kind == "max" else ()))
}
