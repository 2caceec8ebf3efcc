"""Put a model, or a block of code, on cupool."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.compiler import is_compiling

from .._adapters.torch.tracing import is_exporting_to_onnx
from ._intercept import Tracing, start, stop
from ._takeover import Report

_Model = TypeVar("_Model", bound=nn.Module)
# What copy, pickle, nn.DataParallel and torch.jit.script look up on a module, and the method of _Forward that answers.
_HOOKS = {"__reduce_ex__": "reduce", "_replicate_for_data_parallel": "replicate", "__prepare_scriptable__": "refuse"}


def convert(model: _Model) -> _Model:
    """Make a model's pooling and resizing use cupool, in its modules and in its functional calls alike.

    The model is changed in place and returned. Its classes and its ``state_dict`` stay as they are, and it can still
    be copied, pickled, compiled and exported. A call that cupool does not support, or for which its result would
    differ from torch's beyond rounding, goes to torch. Results have torch's layout. `report` tells which went where
    and why, and `revert` undoes the change.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert: model is a {type(model).__name__}, not a torch.nn.Module")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("convert: model is a TorchScript module, which cannot be changed; call it inside patch()")
    counts = Report()
    # Parts get it too, since they may be called on their own, or again by activation checkpointing.
    for module in model.modules():
        if module is model or _may_pool(module):
            own = module.__dict__.get("forward")
            _install(module, own.own if isinstance(own, _Forward) else own, counts)
    return model


def revert(model: _Model) -> _Model:
    """Undo `convert`, in place, and return the model. Nothing of cupool stays in it, or in its pickle.

    Modules that were built from `cupool.torch`'s own classes are not the work of `convert`, and stay.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"revert: model is a {type(model).__name__}, not a torch.nn.Module")
    converted = {name: module for name, module in model.named_modules() if _has_hooks(module)}
    for name, module in converted.items():
        if not isinstance(vars(module).get("forward"), _Forward | None):
            raise ValueError(f"revert: the forward of {name or 'model'} was replaced after convert; undo that first")
    for module in converted.values():
        forward = vars(module).get("forward")
        _uninstall(vars(module))
        if forward is not None and forward.own is not None:
            vars(module)["forward"] = forward.own
    return model


def report(model: nn.Module) -> Report:
    """How many calls a converted model has made so far of each function, on cupool and on torch."""
    forward = getattr(getattr(model, "_orig_mod", model), "forward", None)
    if not isinstance(forward, _Forward):
        raise ValueError(f"report: model, a {type(model).__name__}, has not been through convert")
    return copy.deepcopy(forward.counts)


@contextmanager
def patch() -> Iterator[Report]:
    """Inside a ``with`` block, the calling thread's eager pooling and resizing use cupool, as after `convert`.

    Yields
    ------
    Report
        Which fills as the calls are made.
    """
    counts = Report()
    start(counts)
    try:
        yield counts
    finally:
        stop(counts)


class _Forward:
    """Stands in a module's ``forward`` attribute. `own` is what stood there before, if anything did.

    It refers to its module weakly, so that dropping a model frees the weights at once. Like a bound method, it still
    works when it outlives the module, as in ``convert(Net()).forward(x)``: it keeps the module's attributes.
    """

    def __init__(self, module: nn.Module, own: Callable[..., Any] | None, counts: Report) -> None:
        self.own = own
        self.counts = counts
        self._class, self._attributes = type(module), vars(module)
        # The attributes hold this object, so that cycle is broken when the module goes.
        self._module: Callable[[], nn.Module | None] = weakref.ref(module, partial(_uninstall, vars(module)))
        vars(module).update({attribute: getattr(self, method) for attribute, method in _HOOKS.items()})

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module, "own": self.own, "counts": self.counts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _Forward.__init__(self, **state)

    @property
    def module(self) -> nn.Module:
        module = self._module()
        if module is None:
            heir = module = object.__new__(self._class)
            object.__setattr__(heir, "__dict__", self._attributes)
            self._module = lambda: heir
        return module

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """By this name `inspect.signature` finds the module's own signature."""
        return self.own or type(self.module).forward.__get__(self.module)

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return getattr(self.__wrapped__, "func", self.__wrapped__).__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = self.own
        if forward is None:
            module = self._module()
            if module is None:
                module = self.module
            forward, args = type(module).forward, (module, *args)
        if is_compiling():
            if is_exporting_to_onnx():  # ONNX has translations of torch's operators only.
                return forward(*args, **kwargs)
            with Tracing():
                return forward(*args, **kwargs)
        if not start(self.counts):
            return forward(*args, **kwargs)
        try:
            return forward(*args, **kwargs)
        finally:
            stop(self.counts)

    def replicate(self) -> nn.Module:
        """`nn.DataParallel` copies a module's attributes, and the copy must not call the original."""
        replica: nn.Module = type(self.module)._replicate_for_data_parallel(self.module)
        _install(replica, self.own, self.counts)
        return replica

    def refuse(self) -> None:
        raise TypeError("torch.jit.script cannot compile a converted model; use torch.jit.trace, or revert it first")

    def reduce(self, protocol: int) -> Any:
        """`copy.copy` also copies the attributes, but offers no hook on an instance except this one."""
        recipe = type(self.module).__reduce_ex__(self.module, protocol)
        if isinstance(recipe, str) or len(recipe) < 3 or recipe[2] is None:
            return recipe
        return _new_module, recipe[:2], *recipe[2:]


def _new_module(make: Callable[..., nn.Module], args: tuple[Any, ...]) -> nn.Module:
    """An empty module which, when it is given another's attributes, gets a `_Forward` of its own. Pickles name it."""
    module = make(*args)

    def set_state(state: Any) -> None:
        del vars(module)["__setstate__"]
        module.__setstate__(state)
        forward = vars(module).get("forward")
        # A _Forward that is being unpickled may be empty still, and is then the new module's own.
        if isinstance(forward, _Forward) and vars(forward) and forward.module is not module:
            _install(module, forward.own, forward.counts)

    vars(module)["__setstate__"] = set_state
    return module


def _install(module: nn.Module, own: Callable[..., Any] | None, counts: Report) -> None:
    vars(module)["forward"] = _Forward(module, own, counts)


def _has_hooks(module: nn.Module) -> bool:
    return any(isinstance(getattr(vars(module).get(name), "__self__", None), _Forward) for name in _HOOKS)


def _uninstall(attributes: dict[str, Any], *_: Any) -> None:
    for name in ("forward", *_HOOKS):
        attributes.pop(name, None)


def _may_pool(module: nn.Module) -> bool:
    """Of torch's own modules only the pools and upsamplers do, and the others are spared the wrapper's time."""
    if isinstance(module, torch.jit.ScriptModule):
        return False
    origin = getattr(type(module).forward, "__module__", "")
    return not origin.startswith("torch.nn.") or origin.endswith((".pooling", ".upsampling"))
