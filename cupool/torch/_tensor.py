"""Tensors as operands: DLPack for their memory, and torch's allocator and streams."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .._arrays import Operand
from .._arrays.streams import on_stream
from .._backends.interface import Array
from .._backends.native import borrow_threads
from .._base.extras import require_cupy
from .._base.layout import Order, Shape, dense_strides
from .._task import Task

_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality  # left out below an operator's autograd kernel


class Tensor(Operand):
    __slots__ = ("_array", "is_copy")

    def __init__(self, op: str, name: str, tensor: torch.Tensor) -> None:
        check_strided(op, name, tensor)
        if not (tensor.is_cpu or tensor.is_cuda):
            raise ValueError(f"{op}: {name} is on device {tensor.device}, but must be on the CPU or CUDA")
        # DLPack shows a tensor's memory, which does not hold the values of a lazy negation or of lazy zeros.
        self.is_copy = tensor.is_neg() or tensor._is_zerotensor()
        self.value = tensor = tensor.clone() if self.is_copy else tensor
        self.shape = tuple(tensor.shape)
        self.strides = tensor.stride()
        self.dtype = dtype_name(tensor.dtype)
        self.device = None if tensor.is_cpu else tensor.get_device()
        self._array: Array = None

    @property
    def bits(self) -> torch.Tensor:
        """The tensor in a form that DLPack carries to NumPy and CuPy."""
        tensor: torch.Tensor = self.value.detach() if self.value.requires_grad else self.value
        return tensor.view(torch.int16) if self.dtype == "bfloat16" else tensor

    @property
    def array(self) -> Array:
        if self._array is None:
            if self.device is None:
                self._array = host_array(self.value)
            else:  # a bare capsule makes no stream wait: the work goes on the tensor's own stream
                self._array = require_cupy().from_dlpack(torch.utils.dlpack.to_dlpack(self.bits))
        return self._array

    def empty(self, shape: Shape, order: Order, dtype: str) -> Operand:
        strides = dense_strides(shape, order)
        return Tensor(
            "", "", torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=self.value.device)
        )

    def on_stream(self, handle: int | None = None) -> AbstractContextManager[None]:
        return nullcontext() if self.device is None else _on_shared_stream(self.device, handle)

    def launch(self, run: Callable[..., None], *arguments: Any) -> None:
        on_torchs_threads(run, *arguments)

    def why_unwritable(self) -> str | None:
        if self.is_copy:
            return "is lazily negated or lazily zero, so its memory does not hold its values"
        if self.value.is_inference() and not torch.is_inference_mode_enabled():
            return "is an inference tensor, which is read-only outside inference mode"
        return "requires grad" if self.tracks_gradient else None

    def note_write(self) -> None:
        torch.autograd.graph.increment_version(self.value)

    @property
    def tracks_gradient(self) -> bool:
        return has_derivative(self.value) and not torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)

    def record(self, task: Task, source: Operand, third: Operand | None) -> Any:
        from ._dispatch import record  # the operators are built on this class

        return record(task, source, third)


class _Exporter:
    """Hands NumPy a tensor's capsule, in a fifth of the time that the tensor's own `__dlpack__` takes."""

    __slots__ = ("__dlpack__",)


def host_array(tensor: torch.Tensor) -> Array:
    """A CPU tensor's memory, through DLPack. NumPy gets bfloat16 as int16."""
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.detach().view(torch.int16)
    capsule, exporter = torch._C._to_dlpack_versioned(tensor), _Exporter()
    exporter.__dlpack__ = lambda **_: capsule  # type: ignore[attr-defined]
    return np.from_dlpack(exporter)  # type: ignore[arg-type]


def on_torchs_threads(run: Callable[..., None], *arguments: Any) -> None:
    """Let the native back end use as many threads as torch would, and torch's own."""
    borrow_threads(torch.get_num_threads())
    try:
        run(*arguments)
    finally:
        borrow_threads(0)


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_strided(op: str, name: str, tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{op}: {name} is a sparse, nested or opaque tensor, but must be a strided one")


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def has_derivative(tensor: torch.Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor)


@contextmanager
def _on_shared_stream(device: int, handle: int | None) -> Iterator[None]:
    """One stream for torch's allocator and CuPy's launches: the given one, or torch's current one."""
    stream = (
        torch.cuda.current_stream(device) if handle is None else torch.cuda.get_stream_from_external(handle, device)
    )
    with torch.cuda.stream(stream), on_stream(device, stream.cuda_stream):
        yield
