"""A task on CUDA tensors with nothing left to do but allocate and launch."""

from __future__ import annotations

from typing import Any

import torch

from .._backends.interface import WORKSPACE_ALIGNMENT
from .._program import Program
from .._task import Task


class DirectOnCuda:
    def __init__(self, task: Task, program: Program, device: int) -> None:
        self._shape, self._strides = task.target_shape, program.strides[1]
        self._dtype = getattr(torch, task.target_dtype)
        self._index_dtype = getattr(torch, task.request.index_dtype or "") if task.writes_indices else None
        self._program, self.nbytes, self._device = program, program.nbytes, device

    def run(self, source: torch.Tensor, third: torch.Tensor | None = None) -> Any:
        # torch allocates for its current stream on the tensor's device, and the launches go there too.
        target = source.new_empty_strided(self._shape, self._strides, dtype=self._dtype)
        if self._index_dtype is not None:
            third = source.new_empty_strided(self._shape, self._strides, dtype=self._index_dtype)
        addresses = [tensor.data_ptr() for tensor in (source, target, third) if tensor is not None]
        workspace = 0
        if size := self._program.workspace_size:
            scratch = source.new_empty(size, dtype=torch.uint8)
            workspace = scratch.data_ptr() + -scratch.data_ptr() % WORKSPACE_ALIGNMENT
        self._program.launch(addresses, workspace, torch._C._cuda_getCurrentRawStream(self._device))
        return target if self._index_dtype is None else (target, third)
