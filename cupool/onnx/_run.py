"""From an operator's name to its function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from .._arrays import as_operand
from .._specs.arguments import integer
from . import _pools, _resize

# Each takes the operator's name, then its inputs by position and its attributes by keyword.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Resize": _resize.resize,
    "AveragePool": _pools.average_pool,
    "MaxPool": _pools.max_pool,
    "LpPool": _pools.lp_pool,
    "GlobalAveragePool": _pools.global_average_pool,
    "GlobalMaxPool": _pools.global_max_pool,
}


def _attributes(function: Callable[..., Any]) -> list[str]:
    """A sliding pool hands on those that place its windows."""
    signature = inspect.getfullargspec(function)
    return (_attributes(_pools.windows) if signature.varkw else []) + signature.kwonlyargs


_ATTRIBUTES = {name: _attributes(function) for name, function in _OPERATORS.items()}


def run(op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> tuple[Any, ...]:
    """Compute one ONNX node, as opset 22 defines it. This is for inference: it has no gradient.

    Parameters
    ----------
    op_type : str
        ``"Resize"``, ``"AveragePool"``, ``"MaxPool"``, ``"LpPool"``, ``"GlobalAveragePool"`` or ``"GlobalMaxPool"``.
    *inputs
        The node's inputs, with None for an omitted one. The first is a CuPy, NumPy, torch or other DLPack array.
        Resize's ``roi``, ``scales`` and ``sizes`` may also be lists.
    outputs : int
        How many outputs the node has: 2 for a MaxPool with indices.
    **attributes
        The node's attributes, with ONNX's names and defaults. Strings may be bytes.

    Returns
    -------
    tuple of arrays
        Of the first input's kind, device and memory order.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.onnx.run("MaxPool", np.array([[[1.0, 3, 2, 0]]]), outputs=2, kernel_shape=[2], strides=[2])
    (array([[[3., 2.]]]), array([[[1, 2]]]))
    """
    if not isinstance(op_type, str) or op_type not in _OPERATORS:
        raise ValueError(f"onnx.run: op_type {op_type!r} is not one of {', '.join(_OPERATORS)}")
    op, known = f"onnx.{op_type}", _ATTRIBUTES[op_type]
    for name in attributes:
        if name not in known:
            raise TypeError(f"{op}: {name} is not among its attributes ({', '.join(known) or 'it has none'})")
    most_inputs, most_outputs = 4 if op_type == "Resize" else 1, 2 if op_type == "MaxPool" else 1
    if not 1 <= len(inputs) <= most_inputs:
        raise TypeError(f"{op}: {len(inputs)} inputs were given, but it takes X and at most {most_inputs - 1} more")
    if integer(op, "outputs", outputs, 1, outputs) > most_outputs:
        raise ValueError(f"{op}: outputs {outputs} must be at most {most_outputs}")
    x = as_operand(op, "X", inputs[0])
    if x.tracks_gradient:
        raise ValueError(f"{op}: X requires grad, but ONNX's operators have no gradient; detach it")
    if outputs == 2:
        return tuple(_pools.max_pool(op, x, True, **attributes))
    return (_OPERATORS[op_type](op, x, *inputs[1:], **attributes),)
