"""A task on CUDA tensors with nothing left to do but allocate and launch."""

from __future__ import annotations

from typing import Any

import torch

from .._arrays.streams import on_stream
from .._backends.interface import WORKSPACE_ALIGNMENT, Array
from .._base.extras import require_cupy
from .._program import Program
from .._task import Task


class DirectOnCuda:
    def __init__(self, task: Task, program: Program, device: int) -> None:
        self._shape, self._strides = task.target_shape, program.strides[1]
        self._dtype = getattr(torch, task.target_dtype)
        self._index_dtype = getattr(torch, task.request.index_dtype or "") if task.writes_indices else None
        self._program, self.nbytes, self._device = program, program.nbytes, device
        self._cupy = require_cupy()

    def run(self, source: torch.Tensor, third: torch.Tensor | None = None) -> Any:
        # torch allocates for its current stream on the tensor's device, and the launches go there too.
        target = source.new_empty_strided(self._shape, self._strides, dtype=self._dtype)
        if self._index_dtype is not None:
            third = source.new_empty_strided(self._shape, self._strides, dtype=self._index_dtype)
        arrays = [self._array(tensor) for tensor in (source, target, third) if tensor is not None]
        workspace = None
        if size := self._program.workspace_size:
            scratch = source.new_empty(size, dtype=torch.uint8)
            workspace = self._array(scratch)[-scratch.data_ptr() % WORKSPACE_ALIGNMENT :]

        cuda, stream = self._cupy.cuda, torch._C._cuda_getCurrentRawStream(self._device)
        if cuda.runtime.getDevice() == self._device and cuda.get_current_stream().ptr == stream:
            self._program.run(arrays, workspace)
        else:
            with on_stream(self._device, stream):
                self._program.run(arrays, workspace)
        return target if self._index_dtype is None else (target, third)

    def _array(self, tensor: torch.Tensor) -> Array:
        bits = tensor.detach().view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor
        return self._cupy.from_dlpack(torch._C._to_dlpack(bits))
