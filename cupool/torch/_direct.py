"""A task on CPU tensors with nothing left to do but allocate and run."""

from __future__ import annotations

from typing import Any

import torch

from .._arrays import Operand
from .._backends import native
from .._backends.interface import Step
from .._base.layout import dense_strides
from .._program import dense_program
from .._task import Task
from ._direct_cuda import DirectOnCuda
from ._tensor import Tensor, host_array, on_torchs_threads


def signature(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Its dispatch keys tell a tensor's kind of device and its layout, and whether it is lazy or a wrapper."""
    keys = torch._C._dispatch_keys(tensor).raw_repr()
    return keys, tensor.get_device(), tensor.shape, tensor.dtype, tensor.stride()


class Direct:
    __slots__ = ("_dtype", "_export", "_index_dtype", "_shape", "_step", "_strides", "nbytes")

    @classmethod
    def make(cls, task: Task, source: Tensor, third: Operand | None) -> Direct | DirectOnCuda | None:
        """None where the task needs a workspace on the CPU, or a tensor's memory is not the tensor's own."""
        if not all(isinstance(each, Tensor) and not each.is_copy for each in (source, third or source)):
            return None
        with source.on_stream():  # kernels and tables go to the current device
            program = dense_program(task, source.strides, third.strides if third else None)
        if source.device is not None:
            return DirectOnCuda(task, program, source.device)
        return cls(task, program.only_step) if program.only_step else None

    def __init__(self, task: Task, step: Step) -> None:
        self._shape, self._strides = task.target_shape, dense_strides(task.target_shape, task.order)
        self._dtype = None if task.target_dtype == task.source_dtype else getattr(torch, task.target_dtype)
        self._index_dtype = getattr(torch, task.request.index_dtype or "") if task.writes_indices else None
        self._step, self.nbytes, _ = step
        self._export: Any = torch.Tensor.data_ptr if task.backend is native else host_array

    def run(self, source: torch.Tensor, third: torch.Tensor | None = None) -> Any:
        export = self._export
        if self._dtype is None:  # torch is slow to read a keyword
            target = source.new_empty_strided(self._shape, self._strides)
        else:
            target = source.new_empty_strided(self._shape, self._strides, dtype=self._dtype)
        if self._index_dtype is not None:
            third = source.new_empty_strided(self._shape, self._strides, dtype=self._index_dtype)
        if third is None:
            on_torchs_threads(self._step, export(source), export(target), None)
            return target
        on_torchs_threads(self._step, export(source), export(target), export(third), None)
        return target if self._index_dtype is None else (target, third)
