"""From a public function's arguments to its result. This is the one place that chooses a way by the input's type.

A public function is written as a function from its input's `Signature`, and its other arguments, to a `Request`.
`public_op` makes of that the function which users call::

    call -> cache hit  -> allocate, launch
         -> cache miss -> request -> problem -> plan -> allocate, launch
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial, wraps
from marshal import dumps
from typing import Any, Concatenate

from .._arrays import LAZY_OPS, Operand, Signature, as_operand, is_jax_tracer, is_of
from .._backends import choice
from .._base.extras import import_whole
from .._engine.cache import cache
from .._engine.calls import Call, Keep, for_any_size, matching, of_new_size, remember
from .._engine.checks import check_index_range, checked_aux
from .._engine.execute import execute
from .._engine.new_sizes import Rebinder
from .._engine.plan import Plan
from .._engine.problem import Problem
from .._specs.spec import Request
from .keys import MARSHAL_VERSION, is_marshallable, typed_key
from .types import Op, Options

_TORCH_ADAPTER = "cupool._adapters.torch"
_LAZY_DEFINITIONS = (*LAZY_OPS, "zoom", "skimage_resize")
_NOT_GIVEN: Any = object()


class Definition:
    """A public function as it is written."""

    public: Callable[..., Any]  # what users call

    def __init__(self, function: Callable[..., Request]) -> None:
        self.function, self.name = function, function.__name__
        self.input_name, *others = inspect.signature(function).parameters
        self.has_axes = "axes" in others

    def request(self, x: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        request = self.function(x, *args, **kwargs)
        request.spec.check_dtype(self.name, self.input_name, x.dtype)
        return request


#: The definition of each public op.
OPS: dict[Callable[..., Any], Definition] = {}


def public_op(function: Callable[Concatenate[Any, Options], Request]) -> Op[Options]:
    """The op that `function` defines. `out` is in the definition's signature for its readers, and never reaches it."""
    definition, find_again, modules = Definition(function), cache.find_again, sys.modules

    # Every Python function that this calls on a hit adds about a fiftieth to the cost of a tiny call. The key has the
    # input's size in bytes, which is quicker to read and to hash than its shape. The guards tell shapes apart.
    def op(x: Any = _NOT_GIVEN, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if x is _NOT_GIVEN:
            x = _keyword_input(definition, kwargs)
        if hasattr(x, "__torch_function__") and modules["torch.compiler"].is_dynamo_compiling():
            return _traced(definition, x, args, kwargs, out)
        try:
            key = (
                definition,
                x.nbytes,
                choice.key,
                out is None,
                dumps([args, kwargs] if kwargs else args, MARSHAL_VERSION),
            )
            call = find_again(key) or cache.find(key)
        except (AttributeError, RuntimeError, TypeError, ValueError):  # no size, a symbolic one, or no plain arguments
            return _missed(definition, x, args, kwargs, out)
        while call is not None:
            matches, run = call.matches, call.run  # Python would look for methods of these names first.
            if out is None:
                if matches(x):
                    return run(x)
            elif matches(x, None, out, None):
                return run(x, None, out, None)
            call = call.next
        result = of_new_size(x, key)
        return _missed(definition, x, args, kwargs, out) if result is None else result

    return _published(op, definition)


def op_with_indices(function: Callable[Concatenate[Any, Options], Request]) -> Op[Options]:
    """As `public_op`, for an op whose second argument is an array, `indices`. Its values are checked in every call."""
    definition = Definition(function)

    def op(x: Any = _NOT_GIVEN, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if x is _NOT_GIVEN:
            x = _keyword_input(definition, kwargs)
        if hasattr(x, "__torch_function__") and sys.modules["torch"].compiler.is_dynamo_compiling():
            return _traced(definition, x, args, kwargs, out)
        if not args and "indices" in kwargs:
            args = (kwargs.pop("indices"),)
        arguments = typed_key(args[1:], kwargs) if args else None
        try:
            call = cache.find(key := (definition, x.nbytes, choice.key, out is None, arguments))
        except (AttributeError, RuntimeError, TypeError):  # no size, or a symbolic one
            arguments = None
        if arguments is None:
            return first_call(definition, x, args, kwargs, out)
        if call := matching(call, x, args[0], out, None):
            return call.run(x, args[0], out, None)
        return first_call(definition, x, args, kwargs, out, partial(remember, key))

    return _published(op, definition)


def cached_calls(op: Any, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call | None, Call | None]:
    """After ``op(x, *args, **kwargs)`` with plain arguments: the calls for a repeat, and for a new size of `x`."""
    definition = OPS[op]
    key = _plain_key(definition, x, args, kwargs, None)
    call, any_size = (matching(cache.find(each), x) for each in (key, for_any_size(key)))
    if any_size:  # It may be that of another memory order, whose results have other strides than this input's.
        source = as_operand(definition.name, definition.input_name, x)
        any_size = Rebinder.of(Problem.for_input(definition.request(source, args, kwargs), source), source)
    return call, any_size


def first_call(
    definition: Definition,
    x: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    out: Any = None,
    keep: Keep | None = None,
    keep_for_any_size: Keep | None = None,
) -> Any:
    """The whole way. `keep` gets the call if it can be repeated on arrays like these.

    For a resize, `keep_for_any_size` may get one whose `run` is a `new_sizes.NewSize`.
    """
    op, name = definition.name, definition.input_name
    if hasattr(x, "__torch_function__"):
        torch = import_whole(_TORCH_ADAPTER)
        if torch.is_recording() and (result := torch.recorded(definition.public, x, args, kwargs, out)) is not None:
            return result
        request = definition.request(torch.signature(op, name, x), args, kwargs)
        if not torch.is_eager(request, x):
            return torch.call_operator(request, x, out)
        if out is None and torch.autocast_widens(request, x):
            keep = partial(_keep_widening, keep, as_operand(op, name, x)) if keep and request.aux is None else None
            x, keep_for_any_size = x.float(), None
            request = definition.request(torch.signature(op, name, x), args, kwargs)
        source = as_operand(op, name, x)
    elif op in _LAZY_DEFINITIONS and is_of(x, "dask.array", "Array"):
        from .._adapters import dask

        return dask.lazy_result(definition.request(dask.signature(op, name, x), args, kwargs), x, out)
    elif definition.has_axes and is_of(x, "xarray", "DataArray"):
        xarray = import_whole("cupool._adapters.xarray")
        args, kwargs = xarray.numbered_axes(op, x, args, kwargs)
        request = definition.request(Signature(x.shape, x.dtype.name), args, kwargs)
        out = out.data if is_of(out, "xarray", "DataArray") else out
        return xarray.labelled(request, x, definition.public(x.data, *args, out=out, **kwargs))
    elif is_of(x, "xarray", "DataArray"):
        return definition.public(x.data, *args, out=out, **kwargs)
    elif any(map(is_jax_tracer, (x, *args, *kwargs.values()))):
        jax = import_whole("cupool._adapters.jax")
        return jax.traced_result(definition.request(jax.signature(op, x, args, kwargs), args, kwargs), x, out)
    else:
        source = as_operand(op, name, x)
        request = definition.request(source, args, kwargs)

    problem = Problem.for_input(request, source)
    aux = checked_aux(problem, request.aux, source.device)
    check_index_range(problem, aux)
    if source.value is not x or (aux and aux.value is not request.aux):  # an operand is a copy or a view
        return submit(problem, source, aux, out)
    if aux and keep:
        keep = partial(_keep_checking, keep, problem)
    result = submit(problem, source, aux, out, keep=keep)
    serves_new_sizes = request.is_size_given and not source.tracks_gradient
    if keep_for_any_size and serves_new_sizes and (any_size := Rebinder.of(problem, source)):
        keep_for_any_size(any_size)
    return result


def submit(
    problem: Problem,
    source: Operand,
    aux: Operand | None = None,
    out: Any = None,
    workspace: Any = None,
    *,
    ready: Plan | None = None,
    keep: Keep | None = None,
) -> Any:
    """`execute`, but through torch where an array tracks a gradient or is traced."""
    inputs = [source, aux] if aux else [source]
    is_traced = any(each.is_traced for each in inputs)
    if not is_traced and not any(each.tracks_gradient for each in inputs):
        return execute(problem, source, aux, out, workspace, ready=ready, keep=keep)
    if out is not None:
        raise ValueError(
            f"{problem.op}: out cannot be used when the input {'is traced' if is_traced else 'requires grad'}"
        )
    return import_whole(_TORCH_ADAPTER).record(problem, source, aux, keep if workspace is None else None)


def _missed(definition: Definition, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    """Try the keys for arguments that are not plain, and then the whole way."""
    arguments: Any = typed_key(args, kwargs)
    try:
        key = definition, x.nbytes, choice.key, out is None, arguments
        call = cache.find(key)
    except (AttributeError, RuntimeError, TypeError):
        arguments = None
    if arguments is None:
        return first_call(definition, x, args, kwargs, out)
    arrays = (x,) if out is None else (x, None, out, None)
    if call := matching(call, *arrays):
        return call.run(*arrays)

    if is_marshallable((args, kwargs)):
        key = _plain_key(definition, x, args, kwargs, out)
    elif (result := of_new_size(x, key)) is not None:
        return result
    keep_for_any_size = partial(remember, for_any_size(key)) if out is None else None
    return first_call(definition, x, args, kwargs, out, partial(remember, key), keep_for_any_size)


def _plain_key(definition: Definition, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    """The key that `public_op` spells out in line."""
    return definition, x.nbytes, choice.key, out is None, dumps([args, kwargs] if kwargs else args, MARSHAL_VERSION)


def _traced(definition: Definition, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    """What torch.compile sees of a call."""
    import cupool._adapters.torch as torch

    if torch.is_exporting_to_onnx():
        return torch.recorded(definition.public, x, args, kwargs, out)
    request = definition.request(torch.signature(definition.name, definition.input_name, x), args, kwargs)
    if out is None and torch.has_schema(request.spec):
        return torch.call_operator(request, x, None)
    return torch.outside_graph(first_call)(definition, x, args, kwargs, out)


def _keep_widening(keep: Keep, narrow: Operand, call: Call) -> None:
    """Tensors of equal strides have equal ones in float32 too."""
    run = call.run
    keep(Call(narrow.guard(), lambda x: run(x.float()), call.own_size))


def _keep_checking(keep: Keep, problem: Problem, call: Call) -> None:
    """The guards do not see the values of the indices."""
    run = call.run

    def checked_run(x: Any, indices: Any, out: Any, workspace: None) -> Any:
        check_index_range(problem, as_operand(problem.op, "indices", indices))
        return run(x, indices, out, workspace)

    keep(Call(call.matches, checked_run, call.own_size))


def _keyword_input(definition: Definition, kwargs: dict[str, Any]) -> Any:
    if definition.input_name not in kwargs:
        raise TypeError(f"{definition.name}() missing 1 required positional argument: {definition.input_name!r}")
    return kwargs.pop(definition.input_name)


def _published(op: Callable[..., Any], definition: Definition) -> Callable[..., Any]:
    function = definition.function
    op = wraps(function)(op)
    op.__annotations__ = function.__annotations__ | {"return": "Any"}
    vars(op)["__signature__"] = inspect.signature(function).replace(return_annotation="Any")
    OPS[op], definition.public = definition, op
    return op
