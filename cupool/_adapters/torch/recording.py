"""Calls that torch.fx, torch.jit.trace or the ONNX exporter records.

torch.fx records the public function itself. The other two write files for runtimes that have no cupool, and
torch.jit.trace cannot follow a size into an operator written in Python. So they record torch's function of the same
name, as they do for a converted model.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Proxy
from torch.fx._symbolic_trace import is_fx_symbolic_tracing
from torch.utils._pytree import tree_leaves

from .tracing import is_exporting_to_onnx

_COPYING_MODES = ("nearest", "nearest-exact")


def is_recording() -> bool:
    return torch._C._is_tracing() or is_exporting_to_onnx() or is_fx_symbolic_tracing()


def recorded(op: Callable[..., Any], x: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    """What stands for ``op(x, *args, **kwargs)`` in the recording, or None where the call is made as any other."""
    name, is_onnx = op.__name__, is_exporting_to_onnx()
    if not (is_onnx or torch._C._is_tracing()):
        proxies = [each for each in tree_leaves((x, args, kwargs, out)) if isinstance(each, Proxy)]
        keywords = kwargs if out is None else {**kwargs, "out": out}
        return proxies[0].tracer.create_proxy("call_function", op, (x, *args), keywords) if proxies else None
    if out is not None:
        raise ValueError(f"{name}: out cannot be used with a traced tensor")

    mode = kwargs.get("mode", args[2] if len(args) > 2 else "nearest") if name == "interpolate" else None
    if not hasattr(torch.nn.functional, name):
        obstacle = "torch has no function of this name"
    elif not (x.is_floating_point() or "max" in name or mode in _COPYING_MODES):
        obstacle = f"torch does not round the averages of {x.dtype} as cupool does"
    elif mode in ("linear", "trilinear") and kwargs.get("antialias", args[5] if len(args) > 5 else False):
        obstacle = f"torch has no antialias in mode {mode!r}"
    else:
        return getattr(torch.nn.functional, name)(x, *args, **kwargs)
    if is_onnx:
        raise NotImplementedError(f"{name}: this call cannot be exported to ONNX, because {obstacle}")
    warnings.warn(
        f"{name}: {obstacle}, so the trace holds cupool's operator with the size of this result as a constant. "
        "torch.export can keep sizes dynamic.",
        torch.jit.TracerWarning,
        stacklevel=5,  # The caller of the public function.
    )
    return None
