"""The operators under ``torch.ops.cupool``: their schemas, and their kernels for real, fake and batched tensors.

Each spec has an operator for each of its roles, with the arguments::

    source, [indices or x], size, [order or index_dtype], *the spec's fields

`size` has the spatial sizes of the result, so its length is the number of spatial axes, and all axes before those are
a batch. `order` is the memory order that a gradient takes from the forward's input; if it is empty, the
result takes the source's order, as it does in the other roles.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import MISSING, fields
from functools import partial
from typing import Any, NamedTuple, get_type_hints

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack

from ..._arrays import Operand
from ..._arrays.tensors import Tensor, dtype_name, holds_own_memory
from ..._backends import backend_for, choice
from ..._base.dtypes import DIFFERENTIABLE, FLAT_INDEX
from ..._base.layout import Order, dense_strides, memory_order, without_axis
from ..._engine.cache import cache
from ..._engine.calls import matching, remember
from ..._engine.checks import check_index_range, checked_aux
from ..._engine.execute import execute
from ..._engine.problem import Problem
from ..._specs.axes_pools import (
    AxesAvgPool,
    AxesMaxPool,
    AxesSumPool,
    BlurPool,
    MaskedAvgPool,
    MaskedMaxPool,
    MaskedSumPool,
)
from ..._specs.interpolate import Interpolate
from ..._specs.labels import ResizeArgmax, ResizeLabels
from ..._specs.measurements import canonical
from ..._specs.pools import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, LpPool, MaxPool, MaxUnpool
from ..._specs.resize import MaskedResize, Resize
from ..._specs.spec import Request, Role, Spec
from ..._specs.zoom import Zoom

_SPECS: Sequence[type[Spec]] = (
    *(AvgPool, AdaptiveAvgPool, MaxPool, AdaptiveMaxPool, MaxUnpool, LpPool, Interpolate),
    *(Resize, AxesAvgPool, AxesMaxPool, AxesSumPool, BlurPool, Zoom, ResizeLabels, ResizeArgmax),
    *(MaskedResize, MaskedAvgPool, MaskedMaxPool, MaskedSumPool),
)
_INDEX_TYPES = (FLAT_INDEX, "uint8", "uint16", "uint32", "uint64")


class Arguments(NamedTuple):
    """Those of an operator that are not tensors."""

    spec: Spec
    size: tuple[int, ...]
    order: Order = ()  # only a backward has it
    index_dtype: torch.dtype | None = None  # only a max that writes indices has it


class Operator:
    def __init__(self, spec_type: type[Spec], role: Role) -> None:
        self.spec_type, self.role, self.name = spec_type, role, spec_type.name + role.value
        self._aux = spec_type.reads.get(role)
        self._waits = spec_type is MaxUnpool and role is Role.FORWARD  # for the check of its indices

    def register(self, library: torch.library.Library) -> None:
        # Inductor moves convolutions to channels_last. It may hand the result over as it is, and then asks the fake
        # kernel again for the strides of ours. Insisting on the traced strides would cost two copies for each call.
        tags = [torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag]
        library.define(self._schema(), tags=[*tags, torch.Tag.cudagraph_unsafe] if self._waits else tags)
        self.overload = getattr(torch.ops.cupool, self.name).default
        library.impl(self.name, lambda *flat: self.compute(*self.parse(flat)), "CompositeExplicitAutograd")
        torch.library.register_fake(self.overload, lambda *flat: self._fake(*self.parse(flat)), lib=library)
        torch.library.register_vmap(self.overload, self._batched, lib=library)

    def _schema(self) -> str:
        parameters = ["Tensor source", *([f"Tensor {self._aux.name}"] if self._aux else []), "SymInt[] size"]
        parameters += {Role.BACKWARD: ["int[] order"], Role.WITH_INDICES: ["ScalarType index_dtype"]}.get(self.role, [])
        hints = get_type_hints(self.spec_type, include_extras=True)
        for field in fields(self.spec_type):
            default = list(field.default) if isinstance(field.default, tuple) else field.default
            ending = "" if default is MISSING else f"={default!r}"
            parameters.append(f"{hints[field.name].__metadata__[0]} {field.name}{ending}")
        results = "(Tensor, Tensor)" if self.role is Role.WITH_INDICES else "Tensor"
        return f"{self.name}({', '.join(parameters)}) -> {results}"

    def parse(self, flat: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor | None, Arguments]:
        rest: Iterator[Any] = iter(
            [tuple(map(canonical, value)) if isinstance(value, list) else value for value in flat]
        )
        source, aux, size = next(rest), next(rest) if self._aux else None, next(rest)
        order = next(rest) if self.role is Role.BACKWARD else ()
        index_dtype = next(rest) if self.role is Role.WITH_INDICES else None
        return source, aux, Arguments(self.spec_type(*rest), size, order, index_dtype)

    def flatten(self, source: torch.Tensor, aux: torch.Tensor | None, arguments: Arguments) -> list[Any]:
        spec, size, order, index_dtype = arguments
        flat: list[Any] = [source, aux, size] if self._aux else [source, size]
        flat += [order] if self.role is Role.BACKWARD else [index_dtype] if self.role is Role.WITH_INDICES else []
        return flat + spec.options()

    def dispatch(self, source: torch.Tensor, aux: torch.Tensor | None, arguments: Arguments) -> Any:
        """Call the operator through torch's dispatcher, where tracers and transforms see it."""
        return self.overload(*self.flatten(source, aux, arguments))

    def compute(self, source: torch.Tensor, aux: torch.Tensor | None, arguments: Arguments, key: object = None) -> Any:
        """The kernel for tensors with memory. A `key` stands for the operator, the back end and `arguments`."""
        key = key or (self, source.shape, choice.key, arguments)
        tensors = (source,) if aux is None else (source, aux, None, None)
        if call := matching(cache.find(key), *tensors):
            return call.run(*tensors)
        return execute(*self.checked(source, aux, arguments), keep=None if self._waits else partial(remember, key))

    def checked(
        self, source: torch.Tensor, aux: torch.Tensor | None, arguments: Arguments
    ) -> tuple[Problem, Operand, Operand | None]:
        """With the checks that a public function makes, since an operator can be called directly."""
        operand = Tensor.checked(self.name, "input", source)
        problem = self._problem(operand, aux, arguments)
        other = checked_aux(problem, aux, operand.device)
        check_index_range(problem, other)
        return problem, operand, other

    def _problem(self, source: Tensor, aux: torch.Tensor | None, arguments: Arguments) -> Problem:
        op, (spec, size, order, index_dtype), rank = self.name, arguments, len(arguments.size)
        if not 1 <= rank <= len(source.shape):
            raise ValueError(f"{op}: size has {rank} entries, but the input has shape {source.shape}")
        if self.role in (Role.FORWARD, Role.WITH_INDICES):
            spec.check_dtype(op, "input", source.dtype)
        elif source.dtype not in DIFFERENTIABLE:
            raise TypeError(f"{op}: input has dtype {source.dtype}, which is not one of {', '.join(DIFFERENTIABLE)}")
        expected, result = self.dtypes(spec, source.dtype)
        if source.dtype != expected:
            raise TypeError(f"{op}: input has dtype {source.dtype}, but must have {expected}")
        if aux is not None and Role.WITH_INDICES in spec.adjoints:
            index_dtype = aux.dtype
        indices = dtype_name(index_dtype) if index_dtype else FLAT_INDEX
        if indices not in _INDEX_TYPES:
            raise TypeError(f"{op}: indices have dtype {indices}, which is not one of {', '.join(_INDEX_TYPES)}")

        if self.role is not Role.BACKWARD:
            return Problem.for_input(Request(op, spec, size, self.role), source, indices)
        order = order or memory_order(source.shape, source.strides)
        if sorted(order) != list(range(len(source.shape))):
            raise ValueError(f"{op}: order {order} is no permutation of the input's {len(source.shape)} axes")
        request, in_shape = Request(op, spec, source.shape[-rank:], self.role), source.shape[:-rank] + size
        return Problem.checked(request, in_shape, order, result, backend_for(source.device), indices)

    def dtypes(self, spec: Spec, given: str) -> tuple[str, str]:
        """Those that the source must have and that the result has."""
        forward_in, forward_out = spec.conversion() or (given, given)
        return (forward_out, forward_in) if self.role is Role.BACKWARD else (forward_in, forward_out)

    def _fake(self, source: torch.Tensor, aux: torch.Tensor | None, arguments: Arguments) -> Any:
        spec, size, order, index_dtype = arguments
        order = order or order_of(source)
        shape, order = without_axis((*source.shape[: -len(size)], *size), order, spec.dropped_axis())
        strides = [0] * len(shape)
        stride = 1
        for axis in reversed(order):
            strides[axis] = stride
            stride *= torch.sym_max(shape[axis], 1)
        dtype = getattr(torch, self.dtypes(spec, dtype_name(source.dtype))[1])
        values = source.new_empty_strided(shape, strides, dtype=dtype)
        if self.role is Role.WITH_INDICES:
            return values, source.new_empty_strided(shape, strides, dtype=index_dtype)
        return values

    def _batched(self, info: Any, dimensions: Sequence[Any], *flat: Any) -> tuple[Any, Any]:
        """The mapped dimension becomes one more batch axis."""
        leading = list(flat)
        for at in range(2 if self._aux else 1):
            tensor, dimension = flat[at], dimensions[at]
            leading[at] = (
                tensor.expand(info.batch_size, *tensor.shape) if dimension is None else tensor.movedim(dimension, 0)
            )
        source, aux, arguments = self.parse(leading)
        if arguments.order:
            arguments = arguments._replace(order=(0, *(axis + 1 for axis in arguments.order)))
        return self.dispatch(source, aux, arguments), (0, 0) if self.role is Role.WITH_INDICES else 0


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether nothing traces, transforms or subclasses the tensor."""
    return (
        not torch.compiler.is_dynamo_compiling()
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and holds_own_memory(tensor)
        and not tensor.is_meta
        and not (_len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing())
    )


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
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # it brings SymPy

    plain = guarded = 1
    for axis in reversed(order):
        size, stride = tensor.shape[axis], tensor.stride(axis)
        if not any(map(statically_known_true, (size == 1, stride == plain, stride == guarded))):
            return False
        plain, guarded = plain * size, guarded * torch.sym_max(size, 1)
    return True


#: By name.
OPERATORS = {spec.name + role.value: Operator(spec, role) for spec in _SPECS for role in spec.adjoints}
