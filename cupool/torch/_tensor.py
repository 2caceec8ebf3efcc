"""Tensors as operands: DLPack for their memory, torch's allocator and streams, and autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .._arrays import Operand
from .._arrays.streams import on_stream
from .._backends.interface import Array
from .._execute import execute
from .._extras import require_cupy
from .._layout import Order, Shape, dense_strides
from .._task import Task


class Tensor(Operand):
    __slots__ = ("_array", "_is_copy")

    def __init__(self, op: str, name: str, tensor: torch.Tensor) -> None:
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise TypeError(f"{op}: {name} is a sparse, nested or opaque tensor, but must be a strided one")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise ValueError(f"{op}: {name} is on device {tensor.device}, but must be on the CPU or CUDA")
        # DLPack shows a tensor's memory, which does not hold the values of a lazy negation or of lazy zeros.
        self._is_copy = tensor.is_neg() or tensor._is_zerotensor()
        self.value = tensor = tensor.clone() if self._is_copy else tensor
        self.shape = tuple(tensor.shape)
        self.strides = tensor.stride()
        self.dtype = str(tensor.dtype).removeprefix("torch.")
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
                self._array = np.from_dlpack(self.bits)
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

    def why_unwritable(self) -> str | None:
        if self._is_copy:
            return "is lazily negated or lazily zero, so its memory does not hold its values"
        if self.value.is_inference() and not torch.is_inference_mode_enabled():
            return "is an inference tensor, which is read-only outside inference mode"
        return "requires grad" if self.tracks_gradient else None

    def note_write(self) -> None:
        torch.autograd.graph.increment_version(self.value)

    @property
    def tracks_gradient(self) -> bool:
        if self.value.requires_grad and torch.is_grad_enabled():
            return True
        return forward_ad.unpack_dual(self.value).tangent is not None

    def record(self, task: Task, compute: Callable[[Operand], Any]) -> Any:
        return _LinearMap.apply(self.value, task, compute)


class _LinearMap(torch.autograd.Function):
    """A task's derivatives are tasks again, so they are recorded in turn and every order of gradient follows."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, task: Task, compute: Callable[[Operand], Any]) -> Any:
        ctx.task = task
        return compute(Tensor(task.op, "input", tensor))

    @staticmethod
    def backward(ctx: Any, grad_y: torch.Tensor) -> tuple[Any, None, None]:
        return execute(ctx.task.transposed(), Tensor(ctx.task.op, "grad_y", grad_y)), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> Any:
        return execute(ctx.task, Tensor(ctx.task.op, "tangent", tangent))


@contextmanager
def _on_shared_stream(device: int, handle: int | None) -> Iterator[None]:
    """One stream for torch's allocator and CuPy's launches: the given one, or torch's current one."""
    stream = (
        torch.cuda.current_stream(device) if handle is None else torch.cuda.get_stream_from_external(handle, device)
    )
    with torch.cuda.stream(stream), on_stream(device, stream.cuda_stream):
        yield
