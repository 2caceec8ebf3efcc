"""What the simulated GPU cannot show: the order of streams, real graphs, Inductor and real arithmetic."""

import gc

import cupy
import numpy as np
import pytest
import torch

import cupool
from cupool._engine.cache import cache

import layouts
import simulated_gpu
from reference import Reference, random_values
from test_cuda import CALLS

pytestmark = pytest.mark.skipif(simulated_gpu.is_active(), reason="needs a real GPU")
torch_on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of torch")
every_call = pytest.mark.parametrize("call", CALLS)

X = random_values(np.random.default_rng(0), (8, 16, 96, 160), "float32")
# About 50 ms: long enough that work on a wrong stream would overtake it.
STALL_CYCLES = 100_000_000
STALL = """extern "C" __global__ void stall(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""


def stall():
    """Hold up CuPy's current stream."""
    cupy.RawKernel(STALL, "stall")((1,), (1,), (STALL_CYCLES,))


def reference(call):
    op, *args = CALLS[call]
    return Reference(op, X.shape, *args)


@every_call
@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_bits_repeat(gpu, call, layout, dtype):
    op, *args = CALLS[call]
    x = gpu.put(layout(X.astype(dtype)))
    results = set()
    for _ in range(20):
        y, pullback = cupool.vjp(op, x, *args)
        results.add((gpu.get(y).tobytes(), gpu.get(pullback(y)).tobytes()))
    assert len(results) == 1


@every_call
def test_a_side_stream_is_kept_in_order(call):
    op, *args = CALLS[call]
    values, x, stream = cupy.asarray(X), cupy.zeros(X.shape, X.dtype), cupy.cuda.Stream(non_blocking=True)
    plan = cupool.plan(op, x, *args)
    cupy.cuda.Device().synchronize()
    with stream:
        stall()
        x.data.copy_from_device_async(values.data, x.nbytes, stream)
    y = plan(x, stream=stream)
    stream.synchronize()
    reference(call).assert_forward(X, y.get())


@every_call
def test_a_graph_replays_after_its_plan_is_gone(call, monkeypatch):
    cache.clear()
    monkeypatch.setattr(cache, "_capacity", 0)
    op, *args = CALLS[call]
    x, stream = cupy.zeros(X.shape, X.dtype), cupy.cuda.Stream(non_blocking=True)
    plan = cupool.plan(op, x, *args)
    y, grad_x = cupy.empty(plan.output_shape, X.dtype), cupy.empty_like(x)
    workspace = cupy.empty(plan.workspace_size, "uint8")
    with stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)  # the mode that refuses any allocation
        plan(x, out=y, workspace=workspace)
        plan.backward(y, out=grad_x, workspace=workspace)
        graph = stream.end_capture()
    del plan
    gc.collect()
    for size in range(10, 20):  # new tables would take the place of freed ones
        cupool.interpolate(x, size, mode="bilinear")
    x.set(X)
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    reference(call).assert_forward(X, y.get())
    reference(call).assert_backward(y.get(), grad_x.get())


@torch_on_cuda
@every_call
def test_tensors_follow_torchs_current_stream(call):
    op, *args = CALLS[call]
    values, stream = torch.from_numpy(X).cuda(), torch.cuda.Stream()
    x = torch.zeros_like(values)
    op(x, *args)  # compiling would outlast the stall
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(STALL_CYCLES)
        y = op(x.copy_(values), *args)
    stream.synchronize()
    reference(call).assert_forward(X, y.cpu().numpy())


@torch_on_cuda
@every_call
def test_torch_compiles_a_call(call):
    op, *args = CALLS[call]
    x = torch.from_numpy(X).cuda().requires_grad_()
    y = torch.compile(lambda x: op(x * 2, *args) / 2, fullgraph=True)(x)
    y.backward(y.detach())
    values = y.detach().cpu().numpy()
    reference(call).assert_forward(X, values)
    reference(call).assert_backward(values, x.grad.cpu().numpy())


@pytest.mark.slow
@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("call", [*CALLS, "max"])
def test_over_two_billion_elements(call, layout):
    """The last image, which lies past 2**31, gives what it gives alone."""
    op, *args = CALLS.get(call, (cupool.max_pool2d, 3, 2, 1))
    if cupy.cuda.Device().mem_info[0] < 12 * 2**30:
        pytest.skip("needs 12 GB on the card")
    x = cupy.zeros((2**11 + 2, 64, 128, 128), "float16").transpose(layout)
    x[-1] = cupy.asarray(np.random.default_rng(0).integers(0, 16, x.shape[1:]).astype("float16"))
    y, pullback = cupool.vjp(op, x, *args)
    y_alone, pullback_alone = cupool.vjp(op, x[-1:], *args)
    assert y_alone.any() and not y[:-1].any()
    np.testing.assert_allclose(y[-1:].get(), y_alone.get(), rtol=2**-10)
    del x
    np.testing.assert_allclose(pullback(y)[-1:].get(), pullback_alone(y[-1:]).get(), rtol=2**-10, atol=2**-20)
