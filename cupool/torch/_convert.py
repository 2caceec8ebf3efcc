"""Put a model, or a block of code, on cupool."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from ._intercept import Tracing, start, stop
from ._takeover import Report

_Model = TypeVar("_Model", bound=nn.Module)


def convert(model: _Model) -> _Model:
    """Make a model's pooling and resizing use cupool, in its modules and in its functional calls alike.

    The model is changed in place and returned. Its classes and its ``state_dict`` stay as they are, and it can still
    be copied, pickled, compiled and exported. A call that cupool does not support, or for which its result would
    differ from torch's beyond rounding, goes to torch. Results have torch's layout. `report` tells which went where.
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


def report(model: nn.Module) -> Report:
    """How many calls a converted model has made so far of each function, on cupool and on torch."""
    forward = getattr(getattr(model, "_orig_mod", model), "forward", None)
    if not isinstance(forward, _Forward):
        raise ValueError(f"report: model, a {type(model).__name__}, has not been through convert")
    return Report(forward.counts.taken.copy(), forward.counts.passed.copy())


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
        stop()


class _Forward:
    """Stands in a module's ``forward`` attribute. `own` is what stood there before, if anything did."""

    def __init__(self, module: nn.Module, own: Callable[..., Any] | None, counts: Report) -> None:
        self.module = module
        self.own = own
        self.counts = counts

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """By this name `inspect.signature` finds the module's own signature."""
        return self.own or type(self.module).forward.__get__(self.module)

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return getattr(self.__wrapped__, "func", self.__wrapped__).__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            with Tracing():
                return self._forward(args, kwargs)
        if not start(self.counts):
            return self._forward(args, kwargs)
        try:
            return self._forward(args, kwargs)
        finally:
            stop()

    def _forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.own is not None:
            return self.own(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)

    def replicate(self) -> nn.Module:
        """`nn.DataParallel` copies a module's attributes, and the copy must not call the original."""
        replica: nn.Module = type(self.module)._replicate_for_data_parallel(self.module)
        _install(replica, self.own, self.counts)
        return replica


def _install(module: nn.Module, own: Callable[..., Any] | None, counts: Report) -> None:
    forward = _Forward(module, own, counts)
    module.__dict__.update(forward=forward, _replicate_for_data_parallel=forward.replicate)


def _may_pool(module: nn.Module) -> bool:
    """Of torch's own modules only the pools and upsamplers do, and the others are spared the wrapper's time."""
    if isinstance(module, torch.jit.ScriptModule):
        return False
    origin = getattr(type(module).forward, "__module__", "")
    return not origin.startswith("torch.nn.") or origin.endswith((".pooling", ".upsampling"))
