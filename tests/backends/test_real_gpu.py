"""What the simulated GPU cannot show: the order of streams, graphs, torch's CUDA tensors and real arithmetic."""

import copy
import gc

import cupy
import numpy as np
import pytest
import torch

import cupool
from benchmarks.networks.zoo import NETWORKS
from cupool._engine.cache import cache

import layouts
import simulated_gpu
from reference import Reference, random_values
from test_cuda import CALLS, two_devices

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
    monkeypatch.setattr("cupool._backends.cuda.runtime.device._MOST_RETIRED", 1)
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
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_tensors_and_autograd(call, memory_format):
    op, *args = CALLS[call]
    x = torch.from_numpy(X).cuda().contiguous(memory_format=memory_format).requires_grad_()
    y = op(x, *args)
    y.backward(y.detach())
    assert y.device == x.device and y.is_contiguous(memory_format=memory_format)
    values = y.detach().cpu().numpy()
    reference(call).assert_forward(X, values)
    reference(call).assert_backward(values, x.grad.cpu().numpy())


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
def test_torch_captures_a_call_that_was_made_before(call):
    op, *args = CALLS[call]
    x, graph = torch.zeros(X.shape, device="cuda"), torch.cuda.CUDAGraph()
    op(x, *args)
    with torch.cuda.graph(graph):
        y = op(x, *args)
    x.copy_(torch.from_numpy(X))
    graph.replay()
    reference(call).assert_forward(X, y.cpu().numpy())


@torch_on_cuda
@two_devices
@every_call
def test_a_tensor_on_the_second_device(call):
    op, *args = CALLS[call]
    y = op(torch.from_numpy(X).to("cuda:1"), *args)
    assert (y.device.index, torch.cuda.current_device(), cupy.cuda.Device().id) == (1, 0, 0)
    reference(call).assert_forward(X, y.cpu().numpy())


@torch_on_cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_max_pool_and_unpool_on_tensors(dtype):
    def there_and_back(library):
        x = torch.from_numpy(X).to("cuda", dtype).requires_grad_()
        values, indices = library.max_pool2d(x, 2, return_indices=True)
        restored = library.max_unpool2d(values, indices, 2)
        return values, indices, restored, *torch.autograd.grad(restored, x, x.detach())

    torch.testing.assert_close(there_and_back(cupool), there_and_back(torch.nn.functional), rtol=0, atol=0)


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


@torch_on_cuda
@pytest.mark.parametrize("autocast", [False, True])
def test_a_converted_model_trains_as_before(autocast):
    def step(model):
        with torch.autocast("cuda", enabled=autocast):
            y = model(x)
        return y, *torch.autograd.grad(y.float().square().sum(), list(model.parameters()))

    torch.manual_seed(0)
    model, x = NETWORKS["u-net"].build().cuda(), torch.randn(2, 3, 32, 32, device="cuda")
    converted = cupool.torch.convert(copy.deepcopy(model))
    for ours, theirs in zip(step(converted), step(model), strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).abs().max() <= 1e-2 * theirs.abs().max()  # convolutions keep 11 bits
    assert cupool.torch.report(converted).taken == {"max_pool2d": 2, "interpolate": 2}


@torch_on_cuda
def test_tensors_and_arrays_share_their_memory():
    tensor = torch.from_numpy(X).cuda()[:, ::2, 1:]
    array = cupool.torch.to_array(tensor)
    assert type(array) is cupy.ndarray
    assert array.data.ptr == tensor.data_ptr() == cupool.torch.from_array(array).data_ptr()
    np.testing.assert_array_equal(array.get(), X[:, ::2, 1:])


@torch_on_cuda
def test_photos_as_tensors():
    random = np.random.default_rng(0)
    photos = [random.integers(0, 256, (*size, 3), np.uint8) for size in [(90, 120), (333, 250)]]
    on_card = [torch.from_numpy(photo).cuda() for photo in photos]
    options = {"shorter_side": 64, "crop": 56, "mean": 0.5, "std": 0.25, "pillow": True}
    np.testing.assert_array_equal(cupool.preprocess(on_card, **options).cpu(), cupool.preprocess(photos, **options))
    np.testing.assert_array_equal(cupool.pil.resize(on_card[1], (70, 50)).cpu(), cupool.pil.resize(photos[1], (70, 50)))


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
