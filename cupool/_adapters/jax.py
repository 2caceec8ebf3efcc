"""JAX's tracers: one primitive for every op and role, which XLA runs as a callback on its own buffers.

Each derivative is that primitive again, in another role, so the transforms nest in any order. Those of an lp pool take
further arrays after its input: the directions along which it has been differentiated.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from .._arrays import Signature, as_operand, is_jax_tracer
from .._arrays.streams import on_stream
from .._backends import backend_for, choice
from .._backends.interface import Backend
from .._base.dtypes import FLAT_INDEX, position_type
from .._base.extras import require_cupy
from .._base.layout import Shape, without_axis
from .._engine.cache import cache
from .._engine.calls import matching, remember
from .._engine.checks import checked_aux
from .._engine.execute import execute
from .._engine.problem import Problem
from .._specs.measurements import MaskedSpec
from .._specs.pools import LpPool, MaxPool, MaxUnpool
from .._specs.spec import MaxSpec, Request, Role, Spec
from .lp_windows import lp_derivative, tap_places

_UNSHARDED = jax.P()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _Operation:
    """The primitive's parameter. Sizes and dtype are the forward's, and all axes before those sizes are a batch."""

    op: str
    spec: Spec
    role: Role
    in_sizes: Shape
    out_sizes: Shape
    dtype: str
    index_dtype: str
    cpu_backend: Backend | None  # the caller's choice, which XLA's threads do not inherit

    def __repr__(self) -> str:
        return self.op + self.role.value

    def __call__(self, *arrays: Any, **changes: Any) -> Any:
        results = _primitive.bind(*arrays, operation=replace(self, **changes))  # type: ignore[no-untyped-call]
        return tuple(results) if len(results) == 2 else results[0]

    def problem(self, source_shape: Shape, backend: Backend) -> Problem:
        """XLA gives a callback dense arrays in row-major order."""
        shape = source_shape[: -len(self.in_sizes)] + self.in_sizes
        request = Request(self.op, self.spec, self.out_sizes, self.role)
        return Problem.checked(request, shape, tuple(range(len(shape))), self.dtype, backend, self.index_dtype)


def signature(op: str, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    """Of the other arguments, only an unpool's indices may be traced."""
    options = [*args[1:], *(kwargs[name] for name in kwargs if name != "indices")] if "unpool" in op else (args, kwargs)
    if any(map(is_jax_tracer, jax.tree.leaves(options))):
        raise TypeError(
            f"{op}: JAX traces one of the sizes or options; name it in jit's static_argnums or static_argnames"
        )
    return Signature(np.shape(x), jnp.result_type(x).name)


def traced_result(request: Request, x: Any, out: Any) -> Any:
    op, spec, sizes = request.op, request.spec, request.out_sizes
    if out is not None:
        raise TypeError(f"{op}: out cannot be used with an array that JAX traces")
    x = _whole(x)
    request.tables(x.shape)
    if conversion := spec.conversion():
        spec = replace(spec, out_dtype=_canonical(conversion[1]))  # type: ignore[call-arg]
    operation = _Operation(
        op, spec, request.role, x.shape[-len(sizes) :], sizes, x.dtype.name, FLAT_INDEX, choice.backend
    )
    has_indices = request.role is Role.WITH_INDICES or request.role in spec.reads
    if has_indices and max(map(math.prod, (operation.in_sizes, sizes))) > np.iinfo(_canonical(FLAT_INDEX)).max:
        raise ValueError(f"{op}: the indices of an input of shape {x.shape} need int64; turn on jax_enable_x64")
    if request.role not in spec.reads:
        return operation(x)
    indices = _whole(request.aux)
    if indices.dtype not in (np.int32, np.int64):
        raise TypeError(f"{op}: indices has dtype {indices.dtype}, but must have int32 or int64")
    if indices.shape != x.shape:
        raise ValueError(f"{op}: indices has shape {indices.shape}, but must have {x.shape}")
    return operation(x, indices)


def _whole(array: Any) -> Any:
    """XLA gathers a sharded array for a callback by itself, but where sharding is explicit that must be said."""
    array = jnp.asarray(array)
    if any((sharding := jax.typeof(array).sharding).spec):
        return jax.sharding.reshard(array, sharding.update(spec=_UNSHARDED))  # type: ignore[no-untyped-call]
    return array


def _canonical(dtype: Any) -> str:
    """Unless jax_enable_x64 is on, JAX has a 32-bit type in the place of each 64-bit one."""
    return str(jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)).name)


def _result_types(source: Any, *aux: Any, operation: _Operation) -> list[Any]:
    spec, is_backward = operation.spec, operation.role is Role.BACKWARD
    sizes = operation.in_sizes if is_backward else operation.out_sizes
    shape, _ = without_axis(source.shape[: -len(sizes)] + sizes, (), spec.dropped_axis())
    dtypes = [operation.dtype if is_backward else spec.result_dtype(operation.dtype)]
    dtypes += [operation.index_dtype] if operation.role is Role.WITH_INDICES else []
    # Inside shard_map, a result varies over the mesh wherever one of the arrays does.
    manual = source.manual_axis_type
    manual = manual.update(varying=manual.varying.union(*[each.manual_axis_type.varying for each in aux]))
    placement = {"sharding": source.sharding.update(spec=_UNSHARDED), "manual_axis_type": manual}
    return [source.update(shape, jnp.dtype(_canonical(dtype)), False, **placement) for dtype in dtypes]


def _lowered(*arrays: Any, operation: _Operation, is_cuda: bool) -> Any:
    if isinstance(operation.spec, LpPool) and (operation.role is Role.SELECT or len(arrays) > 2):
        return [_lp_derivative(operation, *arrays)]
    results = _result_types(*map(jax.typeof, arrays), operation=operation)
    return buffer_callback(partial(_run, operation, is_cuda), results)(*arrays)


def _run(operation: _Operation, is_cuda: bool, context: Any, results: Any, *arguments: Any) -> None:
    """The callback. On CUDA it only launches, on the stream that orders XLA's own work."""
    if 0 in results[0].shape:
        return
    device = results[0].__dlpack_device__()[1] if is_cuda else None
    with nullcontext() if device is None else on_stream(device, context.stream):
        view = require_cupy().from_dlpack if is_cuda else np.asarray
        (x, *read), (y, *written) = map(view, arguments), map(view, results)
        # Steps take flat indices only as int64, so JAX's int32 ones go through a copy.
        wide = [each.astype(FLAT_INDEX) if each.dtype == np.int32 else each for each in (*read, *written)]
        aux, out = wide[0] if read else None, (y, wide[0]) if written else y
        key = operation, x.shape
        if call := matching(cache.find(key), x, aux, out, None):
            call.run(x, aux, out, None)
        else:
            problem = operation.problem(x.shape, (not is_cuda and operation.cpu_backend) or backend_for(device))
            source = as_operand(operation.op, "x", x)
            execute(problem, source, checked_aux(problem, aux, device), out, keep=partial(remember, key))
        if written and written[0] is not wide[0]:
            written[0][...] = wide[0]


def _batched(arrays: Any, mapped: Any, *, operation: _Operation) -> Any:
    """The mapped axis becomes one more batch axis."""
    size = next(array.shape[axis] for array, axis in zip(arrays, mapped, strict=True) if axis is not None)
    arrays = map(partial(batching.bdim_at_front, size=size), arrays, mapped)
    results = _primitive.bind(*arrays, operation=operation)  # type: ignore[no-untyped-call]
    return results, [0] * len(results)


def _jvp(primals: Any, tangents: Any, *, operation: _Operation) -> Any:
    spec, role, (source, *aux), tangent = operation.spec, operation.role, primals, tangents[0]
    if isinstance(spec, MaxSpec) and role in (Role.FORWARD, Role.WITH_INDICES):
        if role is Role.FORWARD:
            positions = position_type(spec.most_taps(operation.in_sizes, operation.out_sizes))
            operation = replace(operation, role=Role.WITH_INDICES, index_dtype=positions)
        y, indices = operation(source)
        results = [(y, operation(tangent, indices, role=Role.SELECT)), (indices, _zero_tangent(indices))]
        return zip(*results[: 1 + (role is Role.WITH_INDICES)], strict=True)

    y = operation(*primals)
    if not jnp.issubdtype(y.dtype, jnp.inexact):
        return [y], [_zero_tangent(y)]
    if isinstance(spec, LpPool | MaskedSpec) and role is Role.FORWARD:
        return [y], [operation(tangent, source, role=Role.SELECT)]
    # All else is linear in its source, but for the constant that a border adds.
    operation = replace(operation, spec=spec.linear_part())
    terms = [] if isinstance(tangent, ad.Zero) else [operation(tangent, *aux)]
    if isinstance(spec, LpPool):
        if not isinstance(tangents[1], ad.Zero) and not math.isinf(spec.norm_type):
            terms.append(operation(*primals, tangents[1]))
        changed = [at for at in range(2, len(primals)) if not isinstance(tangents[at], ad.Zero)]
        terms += [operation(*primals[:at], tangents[at], *primals[at + 1 :]) for at in changed]
    return [y], [sum(terms[1:], terms[0]) if terms else _zero_tangent(y)]


def _zero_tangent(primal: Any) -> Any:
    return ad.Zero(jax.typeof(primal).to_tangent_aval())


def _transposed(cotangents: Any, source: Any, *aux: Any, operation: _Operation) -> Any:
    (cotangent,), spec = cotangents, operation.spec
    if isinstance(cotangent, ad.Zero):
        return [None] * (1 + len(aux))
    if not isinstance(source, ad.UndefinedPrimal):  # It is linear in one of an lp pool's directions.
        known = [each for each in aux if not isinstance(each, ad.UndefinedPrimal)]
        grad_y, direction = (source, cotangent) if operation.role is Role.BACKWARD else (cotangent, source)
        result = operation(grad_y, *known, direction, role=Role.BACKWARD)
        return [None, *[result if isinstance(each, ad.UndefinedPrimal) else None for each in aux]]
    if operation.role is not Role.BACKWARD:
        result = operation(cotangent, *aux, role=Role.BACKWARD)
    elif isinstance(spec, MaxUnpool):
        result = _sum_by_index(cotangent, aux[0], operation.out_sizes)
    else:
        result = operation(cotangent, *aux, role=Role.FORWARD if spec.is_linear else Role.SELECT)
    return [result, *[None] * len(aux)]


def _sum_by_index(values: Any, indices: Any, sizes: Shape) -> Any:
    """The transpose of an unpool's backward. Unlike the unpool itself, it adds up where indices repeat."""
    batch = values.shape[: -len(sizes)]
    flat = math.prod(batch), math.prod(values.shape[len(batch) :])
    places = jnp.zeros((flat[0], math.prod(sizes)), values.dtype).at[
        jnp.arange(flat[0])[:, None], indices.reshape(flat)
    ]
    return places.add(values.reshape(flat), mode="drop", wrap_negative_indices=False).reshape(batch + sizes)


def _lp_derivative(operation: _Operation, source: Any, x: Any, *directions: Any) -> Any:
    """The Jacobian of an lp pool at `x` times `source`, or for the backward its transpose, along the `directions`."""
    spec, in_sizes, out_sizes = operation.spec, operation.in_sizes, operation.out_sizes
    assert isinstance(spec, LpPool)
    rank, wide = len(in_sizes), jnp.promote_types(x.dtype, jnp.float32)
    if math.isinf(spec.norm_type):
        maximum = MaxPool(spec.kernel_size, spec.stride, (0,) * rank, (1,) * rank, spec.ceil_mode)
        pool = replace(operation, spec=maximum, dtype=x.dtype.name)
        _, at = pool(jnp.abs(x) * math.copysign(1, spec.norm_type), role=Role.WITH_INDICES)
        return pool(jnp.sign(x) * source, at, role=Role.SELECT)
    batch, (places, is_inside) = x.shape[:-rank], tap_places(spec, in_sizes, out_sizes, jnp.arange)
    values, planes, *others = (jax.lax.collapse(each.astype(wide), len(batch)) for each in (source, x, *directions))
    derivative = partial(lp_derivative, jnp, spec, planes[..., places], is_inside)
    if operation.role is Role.BACKWARD:
        terms = derivative([each[..., places] for each in others], values[..., None, :])
        return jnp.zeros_like(planes).at[..., places].add(terms).reshape(x.shape).astype(source.dtype)
    sums = derivative([each[..., places] for each in (values, *others)], None)
    return sums.reshape(batch + out_sizes).astype(source.dtype)


_primitive = Primitive("cupool")
_primitive.multiple_results = True
_primitive.def_impl(partial(xla.apply_primitive, _primitive))  # type: ignore[no-untyped-call]
_primitive.def_abstract_eval(_result_types)  # type: ignore[no-untyped-call]
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_primitive, mlir.lower_fun(partial(_lowered, is_cuda=_platform == "cuda")), _platform)
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transposed
