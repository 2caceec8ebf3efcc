"""Tensors as NumPy or CuPy arrays and back, without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._arrays import as_operand
from .._arrays.ndarrays import CleanCopy, element_type
from .._arrays.tensors import Tensor, holds_own_memory
from .._base.extras import require_cupy


def to_array(tensor: torch.Tensor) -> Any:
    """A NumPy array, or for a CUDA tensor a CuPy array, that shares the tensor's memory.

    The array knows nothing of autograd. On CUDA, CuPy's current stream waits for torch's. Only a lazily negated
    tensor, such as ``z.conj().imag``, is copied, since its memory does not hold its values.
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"to_array: tensor is a {type(tensor).__name__}, not a torch.Tensor")
    operand = Tensor.checked("to_array", "tensor", tensor.detach().resolve_conj())
    if not holds_own_memory(operand.value):
        raise TypeError("to_array: tensor is traced or transformed, and has no memory of its own")
    if operand.device is None:
        array = operand.array
    else:
        with torch.cuda.device(operand.device):
            array = require_cupy().from_dlpack(operand.bits)
    return array.view(element_type("bfloat16")) if operand.dtype == "bfloat16" else array


def from_array(array: Any) -> torch.Tensor:
    """A tensor that shares the memory of a NumPy, CuPy or other DLPack array.

    An array that a tensor cannot stand for is a ``ValueError``: one that is read-only, reversed, unaligned or in
    another byte order. Copy it first. On CUDA, torch's current stream waits for CuPy's.
    """
    operand = as_operand("from_array", "array", array)
    if isinstance(operand, Tensor):
        return operand.value  # type: ignore[no-any-return]
    view = operand.array
    if isinstance(operand, CleanCopy) or (isinstance(view, np.ndarray) and not view.flags.writeable):
        raise ValueError(f"from_array: array {operand.why_unwritable()}, which a tensor cannot be; copy it first")
    # torch aborts the process on a negative stride, even along an axis of one element.
    if any(stride < 0 and size > 1 for stride, size in zip(view.strides, view.shape, strict=True)):
        raise ValueError(f"from_array: array has negative strides {view.strides}, which a tensor cannot; copy it first")
    view = view[(*(slice(None, None, -1 if stride < 0 else 1) for stride in view.strides), ...)]
    if operand.dtype == "bfloat16":
        return torch.from_dlpack(view.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(view)
