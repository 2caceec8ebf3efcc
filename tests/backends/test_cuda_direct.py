"""The short way for CUDA tensors, on stand-ins: the simulated GPU has no tensors. test_real_gpu.py has real ones."""

import math

import cupy
import numpy as np
import pytest
import torch

import cupool
from cupool._arrays import as_operand
from cupool._program import dense_program
from cupool.torch._direct_cuda import DirectOnCuda


class StandIn:
    """What the short way asks of a tensor."""

    def __init__(self, array):
        self.array, self.dtype = array, getattr(torch, array.dtype.name)

    def new_empty(self, size, dtype):
        with self.array.device:
            return StandIn(cupy.empty(size, str(dtype).removeprefix("torch.")))

    def new_empty_strided(self, shape, strides, dtype):
        flat = self.new_empty(math.prod(shape), dtype).array
        return StandIn(cupy.ndarray(shape, flat.dtype, flat.data, [stride * flat.itemsize for stride in strides]))

    def data_ptr(self):
        return self.array.data.ptr


@pytest.mark.parametrize(("device", "on_side_stream"), [(0, False), (0, True), (1, False)])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        (cupool.avg_pool2d, {}),
        (cupool.max_pool2d, {"return_indices": True}),
        (cupool.lp_pool2d, {"norm_type": 2}),  # with a workspace
    ],
)
def test_it_launches_on_the_tensors_device_and_torchs_stream(record, monkeypatch, op, options, device, on_side_stream):
    with cupy.cuda.Device(device):
        stream = cupy.cuda.Stream(null=not on_side_stream)
        x = cupy.asarray(np.random.default_rng(0).random((2, 3, 8, 8), np.float32))
        expected, source = op(x, kernel_size=2, **options), as_operand("", "", x)
        task, _ = op(source.signature, kernel_size=2, **options)
        direct = DirectOnCuda(task, dense_program(task, source.strides), device)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", {device: stream.ptr}.get, raising=False)
    with record() as log:
        result = direct.run(StandIn(x))
    assert {(launch.device, launch.stream) for launch in log.launches} == {(device, stream.ptr)}
    assert (cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr) == (0, 0)
    pairs = zip(result, expected, strict=True) if isinstance(result, tuple) else [(result, expected)]
    for tensor, array in pairs:
        np.testing.assert_array_equal(tensor.array.get(), array.get())
