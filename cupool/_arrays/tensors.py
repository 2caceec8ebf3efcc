"""torch's tensors, with its allocator, streams and threads. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import is_grad_enabled
from torch._C import _len_torch_dispatch_stack
from torch.autograd import forward_ad, profiler

from .._backends.interface import Array
from .._base.extras import require_cupy
from .._base.layout import Order, Shape, dense_strides, extent
from .operand import Guard, Operand, Recogniser
from .streams import on_stream

_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality  # left out below an operator's autograd kernel
_TRACING_MODES = list(torch._C._TorchDispatchModeKey.__members__.values())  # fake, proxy and functional
_guards: Any = torch._C._dynamo.guards  # the C++ half of torch.compile's run time, which needs none of its Python


class Tensor(Operand):
    __slots__ = ("_is_copy",)

    def __init__(self, tensor: torch.Tensor, is_copy: bool = False) -> None:
        self.value, self._is_copy = tensor, is_copy
        self.shape, self.strides, self.dtype = tuple(tensor.shape), tensor.stride(), dtype_name(tensor.dtype)
        self.device = None if tensor.is_cpu else tensor.get_device()

    @classmethod
    def checked(cls, op: str, name: str, tensor: torch.Tensor) -> Tensor:
        check_strided(op, name, tensor)
        if not (tensor.is_cpu or tensor.is_cuda):
            raise ValueError(f"{op}: {name} is on device {tensor.device}, but must be on the CPU or CUDA")
        if tensor._is_zerotensor():  # lazy zeros have no memory
            return cls(tensor.clone(), is_copy=True)
        operand = cls(tensor)
        if holds_own_memory(tensor) and not operand.is_inside_storage():
            raise ValueError(
                f"{op}: {name} of shape {tuple(tensor.shape)} reaches beyond its storage of "
                f"{tensor.untyped_storage().nbytes()} bytes, which was freed or made shorter"
            )
        # The memory of a lazily negated or conjugated tensor does not hold its values.
        return cls(tensor.clone(), is_copy=True) if tensor.is_neg() or tensor.is_conj() else operand

    @property
    def bits(self) -> torch.Tensor:
        """The tensor in a form that DLPack carries to NumPy and CuPy."""
        tensor: torch.Tensor = self.value.detach()
        return tensor.view(torch.int16) if self.dtype == "bfloat16" else tensor

    @property
    def array(self) -> Array:
        """A bare capsule makes no stream wait, and takes a fifth of the time of the tensor's own ``__dlpack__``."""
        if self.device is not None:
            return require_cupy().from_dlpack(torch._C._to_dlpack(self.bits))
        capsule = torch._C._to_dlpack_versioned(self.bits)
        return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))

    def like(self, value: Any) -> Operand:
        return Tensor(value)

    def allocator(self, shape: Shape, order: Order, dtype: str) -> Callable[[Any], Any]:
        """With the functions that compiled graphs allocate by, which take a third of the time of torch.empty."""
        strides, element, device = dense_strides(shape, order), getattr(torch, dtype), self.device
        if device is None:
            empty = _guards._empty_strided_cpu
            return lambda _: empty(shape, strides, element)
        empty, current_device = _guards._empty_strided_cuda, torch._C._cuda_getDevice
        return lambda x: (
            empty(shape, strides, element)
            if current_device() == device
            else x.new_empty_strided(shape, strides, dtype=element)
        )

    def address_reader(self) -> Callable[[Any], int]:
        return torch.Tensor.data_ptr

    def context_reader(self) -> Callable[[], int]:
        if self.device is None:
            return torch.get_num_threads
        return partial(torch._C._cuda_getCurrentRawStream, self.device)

    def profiled(self, name: str, run: Callable[..., Any]) -> Callable[..., Any]:
        def named(*arrays: Any) -> Any:
            with torch._C._profiler._RecordFunctionFast(f"cupool::{name}"):
                return run(*arrays)

        return named if profiler._is_profiler_enabled else run

    def guard(self, *, is_written: bool = False) -> Guard:
        return self._guard(self.shape, self.strides, extent(self.shape, self.strides)[1] * self.value.itemsize)

    def recogniser(self) -> Recogniser:
        free = [None] * len(self.shape)
        is_alike, dtype, device, itemsize = self._guard(free, free, 0), self.dtype, self.device, self.value.itemsize

        # This runs for each photo of a batch, and takes half as long as the constructor and `is_inside_storage` do.
        def recognise(x: Any) -> Operand | None:
            if not is_alike(x):
                return None
            operand = object.__new__(Tensor)
            operand.value, operand.shape, operand.strides = x, (*x.shape,), x.stride()
            operand.dtype, operand.device, operand._is_copy = dtype, device, False
            is_whole = x.is_contiguous() and x.untyped_storage().nbytes() >= x.storage_offset() * itemsize + x.nbytes
            return operand if is_whole or operand.is_inside_storage() else None

        return recognise

    def _guard(self, sizes: Sequence[int | None], strides: Sequence[int | None], span: int) -> Guard:
        """One call of torch's compares a tensor's type, dtype, device, sizes, strides and requires_grad, and its
        dispatch keys as the thread's state leaves them. Those tell lazy, sparse and wrapped tensors, and whether
        autocast, inference mode, jit.trace or a transform of torch.func is on. It overlooks the compiler's own
        dispatch modes, such as make_fx's. `span` is the bytes that the storage must hold from the first element on.
        """
        tensor, itemsize = self.value, self.value.itemsize
        is_alike = _guards.TensorGuards(tensor, dynamic_dims_sizes=[[*sizes]], dynamic_dims_strides=[[*strides]]).check
        requires_grad, grad_mode = tensor.requires_grad, is_grad_enabled()
        is_profiled = profiler._is_profiler_enabled
        return lambda x: (
            is_alike(x)
            and profiler._is_profiler_enabled is is_profiled
            and not _len_torch_dispatch_stack()
            and forward_ad._current_level < 0
            and (not requires_grad or is_grad_enabled() is grad_mode)
            and (not span or x.untyped_storage().nbytes() >= x.storage_offset() * itemsize + span)
        )

    def on_stream(self) -> AbstractContextManager[None]:
        return nullcontext() if self.device is None else on_stream(self.device, self.context_reader()())

    def is_inside_storage(self) -> bool:
        """A storage can be resized under its tensors, as FSDP does to free parameters."""
        tensor, reach = self.value, extent(self.shape, self.strides)[1]
        return not reach or tensor.untyped_storage().nbytes() >= (tensor.storage_offset() + reach) * tensor.itemsize

    def why_unwritable(self) -> str | None:
        if self._is_copy:
            return "is lazily negated, conjugated or zero, so its memory does not hold its values"
        if not holds_own_memory(self.value):
            return "is a traced or transformed tensor, which has no memory of its own"
        if self.value.is_inference() and not torch.is_inference_mode_enabled():
            return "is an inference tensor, which is read-only outside inference mode"
        return "requires grad" if self.tracks_gradient else None

    @staticmethod
    def note_write(tensor: torch.Tensor) -> None:
        torch._C._increment_version((tensor,))

    @property
    def tracks_gradient(self) -> bool:
        return has_derivative(self.value) and not torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)

    @property
    def is_traced(self) -> bool:
        return (
            not holds_own_memory(self.value)
            or torch._C._is_tracing()
            or torch._C._are_functorch_transforms_active()
            or any(torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES)
        )


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_strided(op: str, name: str, tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{op}: {name} is a sparse, nested or opaque tensor, but must be a strided one")


def holds_own_memory(tensor: torch.Tensor) -> bool:
    """Unlike a tensor that only wraps or stands for others, whose address is 0."""
    return (
        torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def has_derivative(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
