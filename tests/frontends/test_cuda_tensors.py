"""torch's CUDA tensors, on a real GPU or on the stand-in. There the log also shows each launch and each wait."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cupy
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import cupool
from benchmarks.networks.zoo import NETWORKS
from cupool import _backends
from cupool._backends import backend_for, forcing_candidate
from cupool._engine.cache import cache
from cupool.torch import convert, patch, report

import simulated_gpu
from simulated_gpu import hardware

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of torch")
two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")

X = torch.randn(2, 8, 24, 32, generator=torch.Generator().manual_seed(0))
# Each takes cupool or torch.nn.functional. lp has a workspace, and the maximum a third array.
CALLS = {
    "average": lambda library, x: library.avg_pool2d(x, 3, 2, 1),
    "global": lambda library, x: library.adaptive_avg_pool2d(x, 1),
    "max": lambda library, x: library.max_pool2d(x, 3, 2, 1),
    "lp": lambda library, x: library.lp_pool2d(x, 2, 2),
    "antialias": lambda library, x: library.interpolate(x, (10, 13), mode="bicubic", antialias=True),
    "nearest": lambda library, x: library.interpolate(x, (36, 48)),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_format = pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])


def there_and_back(call, library, x):
    """The result, and the gradient that it gives as its own cotangent."""
    x = x.detach().requires_grad_()
    y = call(library, x)
    return y.detach(), *torch.autograd.grad(y, x, y.detach())


def assert_as_torch(call, results, x=X):
    """`results` are the first one or both of `there_and_back`."""
    for result, expected in zip(results, there_and_back(call, F, x.double()), strict=False):
        torch.testing.assert_close(result.cpu(), expected.float(), rtol=1e-5, atol=1e-5)


def places(log):
    return {(launch.device, launch.stream) for launch in log.launches}


@every_call
@every_format
def test_autograd(call, memory_format):
    x = X.cuda().contiguous(memory_format=memory_format)
    for _ in range(2):  # the second call is a cached one
        results = there_and_back(call, cupool, x)
        assert all(each.is_cuda and each.is_contiguous(memory_format=memory_format) for each in results)
        assert_as_torch(call, results)


@every_call
def test_a_repeated_step_only_launches(record, call):
    x = X.cuda()
    there_and_back(call, cupool, x)
    with record() as log:
        there_and_back(call, cupool, x)
    assert len(log.launches) >= 2 and places(log) == {(0, 0)}
    assert log.copies == log.mallocs == log.allocations == log.module_loads == []
    assert log.synchronisations == log.stream_waits == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@every_call
def test_autocast_gives_torchs_dtypes(call, dtype):
    x = X.to("cuda", dtype)
    with torch.autocast("cuda", dtype):
        results, torchs_dtype = [call(cupool, x), call(cupool, x)], call(F, x).dtype
    for result in results:
        assert result.dtype == torchs_dtype
        torch.testing.assert_close(result.cpu(), call(F, X.to(dtype).double()).to(torchs_dtype))


class TestStreamsAndDevices:
    @every_call
    def test_both_directions_stay_on_the_forwards_stream(self, record, cold_cache, call):
        for stream in torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream():
            x = X.cuda().requires_grad_()
            with record() as log:
                with torch.cuda.stream(stream):
                    y = call(cupool, x)
                (gradient,) = torch.autograd.grad(y, x, y.detach())
            assert places(log) == {(0, stream.cuda_stream)}
            assert {copy.stream for copy in log.copies} <= {stream.cuda_stream}
            assert log.synchronisations == []
            assert_as_torch(call, [y.detach(), gradient])

    def test_cupys_current_stream_has_no_say(self, record):
        x = X.cuda()
        with cupy.cuda.Stream() as cupys, record() as log:
            for _ in range(2):
                cupool.avg_pool2d(x, 2)
            assert cupy.cuda.get_current_stream() is cupys
        assert places(log) == {(0, 0)}

    def test_a_plan_on_a_given_stream(self, record):
        x, stream, call = X.cuda(), torch.cuda.Stream(), CALLS["average"]
        plan = cupool.plan(cupool.avg_pool2d, x, 3, 2, 1)
        with record() as log:
            y = plan(x, stream=stream)
            gradient = plan.backward(y, stream=stream)
        assert places(log) == {(0, stream.cuda_stream)} and log.synchronisations == []
        assert_as_torch(call, [y, gradient])

    def test_the_copy_of_a_lazily_negated_tensor_is_made_on_the_given_stream(self, monkeypatch):
        x, stream, streams, clone = (-X).cuda()._neg_view(), torch.cuda.Stream(), [], torch.Tensor.clone
        plan = cupool.plan(cupool.avg_pool2d, x, 3, 2, 1)
        monkeypatch.setattr(torch.Tensor, "clone", lambda t: streams.append(torch.cuda.current_stream()) or clone(t))
        y = plan(x, stream=stream)
        assert [each.cuda_stream for each in streams] == [stream.cuda_stream]
        stream.synchronize()
        assert_as_torch(CALLS["average"], [y])

    @two_devices
    @every_call
    def test_a_tensor_on_the_second_device(self, call):
        there_and_back(call, cupool, X.cuda())
        for _ in range(2):
            with simulated_gpu.record() as log:
                results = there_and_back(call, cupool, X.to("cuda:1"))
            assert places(log) <= {(1, 0)} and {each.device.index for each in results} == {1}
            assert (torch.cuda.current_device(), cupy.cuda.Device().id) == (0, 0)
            assert_as_torch(call, results)

    @every_call
    def test_a_repeated_call_on_a_new_thread(self, call):
        x = X.cuda()
        call(cupool, x)
        with ThreadPoolExecutor(1) as thread:
            assert_as_torch(call, [thread.submit(call, cupool, x).result()])

    def test_the_backward_is_built_as_its_forward_was(self):
        """It runs on autograd's thread, which knows nothing of the forward's ``with`` block."""
        x, names = X.cuda().requires_grad_(), []
        with pytest.MonkeyPatch.context() as patched, forcing_candidate("any"):
            backend = type(backend_for(0))
            broadcast = backend.broadcast
            patched.setattr(
                backend, "broadcast", lambda it, *rest: names.append(it._device._forced) or broadcast(it, *rest)
            )
            there_and_back(CALLS["global"], cupool, x)
        assert names == ["any"]


class TestGraphs:
    @every_call
    @pytest.mark.parametrize("is_first", [False, True])
    def test_a_step_is_captured_and_outlives_its_plans(self, cold_cache, call, is_first):
        x, graph = torch.ones_like(X, device="cuda"), torch.cuda.CUDAGraph()
        if not is_first:
            there_and_back(call, cupool, x)
        with simulated_gpu.record() as log, torch.cuda.graph(graph):
            results = there_and_back(call, cupool, x)
        assert log.launches == []
        cache.clear()
        for size in range(9, 13):  # these tables would take the place of any that were freed
            cupool.interpolate(x, size, mode="bicubic", antialias=True)
        for values in X, X.flip(-1):
            x.copy_(values)
            graph.replay()
            assert_as_torch(call, results, values)

    def test_new_sizes_leave_another_threads_capture_alone(self, cold_cache):
        x, graph = X.cuda(), torch.cuda.CUDAGraph()
        outs = [x.new_empty(2, 8, size, size) for size in range(9, 13)]  # torch's own allocator may not grow meanwhile

        def resize(out):
            return cupool.interpolate(x, out.shape[2:], mode="bilinear", antialias=True, out=out)

        with ThreadPoolExecutor(1) as thread, torch.cuda.graph(graph):
            list(thread.map(resize, outs))
            y = CALLS["average"](cupool, x)
        graph.replay()
        assert_as_torch(CALLS["average"], [y])
        for out in outs:
            torch.testing.assert_close(out.cpu(), F.interpolate(X, out.shape[2:], mode="bilinear", antialias=True))

    def test_nothing_is_timed_in_a_capture(self, record, cold_cache):
        x, graph = X.cuda(), torch.cuda.CUDAGraph()
        with cupool.autotune(), torch.cuda.graph(graph), record() as log:
            results = there_and_back(CALLS["antialias"], cupool, x)
        assert log.launches == [] and "event" not in [wait.kind for wait in log.synchronisations]
        graph.replay()
        assert_as_torch(CALLS["antialias"], results)


def test_a_new_size_when_torchs_cache_holds_the_card(record, new_pool, monkeypatch):
    x = X.cuda()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.empty(2**25, dtype=torch.uint8, device="cuda")
    monkeypatch.setattr(hardware, "MEMORY_BYTES", hardware.MEMORY_BYTES - torch.cuda.mem_get_info()[0])
    assert torch.cuda.mem_get_info()[0] == 0
    assert_as_torch(CALLS["antialias"], there_and_back(CALLS["antialias"], cupool, x))


def test_new_sizes_need_no_malloc_and_no_wait(record, cold_cache, pooled_tables):
    def shrink(library, x):
        return library.interpolate(x, (16, 20), mode="bilinear", antialias=True)

    whole = torch.randn(1, 3, 90, 120, generator=torch.Generator().manual_seed(0))
    crops = [np.s_[..., 3:height, :width] for height in range(25, 90, 9) for width in (31, 97)]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        shrink(cupool, on_card := whole.cuda())
        with record() as log:
            results = [shrink(cupool, on_card[crop]) for crop in crops]
    assert places(log) == {(0, stream.cuda_stream)} and {copy.stream for copy in log.copies} <= {stream.cuda_stream}
    assert len(log.mallocs) <= 1 and log.synchronisations == log.stream_waits == []  # the pool's slab may run out
    assert sum("filter_taps" in launch.name for launch in log.launches) > len(crops) / 2
    for crop, result in zip(crops, results, strict=True):
        assert_as_torch(shrink, [result], whole[crop])

    cut_short = on_card[..., :77, :99]
    on_card.untyped_storage().resize_(1000)
    with pytest.raises(ValueError, match="reaches beyond its storage"):
        shrink(cupool, cut_short)


class TestConvertedModels:
    @staticmethod
    def step(run, model, x, autocast=False):
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            y = run(model, x.detach().requires_grad_())
        y.float().square().sum().backward()
        return y.detach(), *(parameter.grad for parameter in model.parameters())

    @staticmethod
    def assert_alike(ours, theirs, tolerance):
        for our, their in zip(ours, theirs, strict=True):
            assert our.dtype == their.dtype
            assert (our - their).abs().max() <= tolerance * their.abs().max()

    @pytest.fixture
    def model(self, monkeypatch):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        torch.manual_seed(0)
        return NETWORKS["u-net"].build().cuda()

    @pytest.mark.parametrize("autocast", [False, True])
    def test_it_trains_as_before(self, model, autocast):
        converted, x = convert(copy.deepcopy(model)), X[:, :3, :16, :16].cuda()
        expected = self.step(torch.nn.Module.__call__, model, x, autocast)
        for _ in range(2):
            with simulated_gpu.record() as log:
                results = self.step(torch.nn.Module.__call__, converted, x, autocast)
            self.assert_alike(results, expected, 2**-5 if autocast else 1e-4)
        assert report(converted).taken == {"max_pool2d": 4, "interpolate": 4}
        assert len(log.launches) == 8 * simulated_gpu.is_active() and log.synchronisations == []

    @pytest.mark.parametrize("is_reentrant", [False, True])
    @pytest.mark.parametrize("way", ["convert", "patch the forward", "patch both"])
    def test_checkpointing(self, model, way, is_reentrant):
        """The second run of the forward is on autograd's thread for the device."""
        x, threads = X[:, :3, :16, :16].cuda(), []
        expected = self.step(torch.nn.Module.__call__, model, x)
        model.register_forward_pre_hook(lambda *_: threads.append(threading.get_ident()))

        def run(model, x):
            with patch() if way == "patch the forward" else nullcontext():
                return checkpoint(model, x, use_reentrant=is_reentrant)

        with patch() if way == "patch both" else nullcontext(), simulated_gpu.record() as log:
            results = self.step(run, convert(model) if way == "convert" else model, x)
        self.assert_alike(results, expected, 1e-4)
        assert len(set(threads)) == 2
        # The four ops, in the first run and at least in one of the second run and the backward.
        assert len(log.launches) >= (4 if way == "patch the forward" else 12) * simulated_gpu.is_active()
        assert log.synchronisations == []

    class Unpool(torch.nn.Module):
        def forward(self, x):
            return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)

    @every_format
    def test_an_unpool_has_the_strides_of_torchs_cuda_kernel(self, memory_format):
        converted = convert(self.Unpool())
        y = converted(X.cuda().contiguous(memory_format=memory_format))
        assert y.is_contiguous() and torch.equal(y.cpu(), self.Unpool()(X))
        assert report(converted).taken == {"max_pool2d": 1, "max_unpool2d": 1}

    def test_an_unpool_in_a_capture_does_not_wait(self):
        converted, x, graph = convert(self.Unpool()), torch.zeros_like(X, device="cuda"), torch.cuda.CUDAGraph()
        converted(x)
        with torch.cuda.graph(graph):
            y = converted(x)
        x.copy_(X)
        graph.replay()
        assert torch.equal(y.cpu(), self.Unpool()(X))
        assert report(converted).taken == {"max_pool2d": 2, "max_unpool2d": 1}

    @every_format
    @pytest.mark.parametrize("channels", [8, 16])
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
    def test_a_deterministic_resize_is_taken_from_torchs_python(self, memory_format, channels, dtype, request):
        request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
        x = X.repeat(1, channels // 8, 1, 1).to("cuda", dtype).contiguous(memory_format=memory_format)
        torch.use_deterministic_algorithms(True)

        def call(library, x):
            with torch.autocast("cuda"):
                return library.interpolate(x, scale_factor=2, mode="bilinear")

        with patch() as calls:
            results = there_and_back(call, F, x)
        expected = there_and_back(call, F, x)
        assert calls.taken == {"interpolate": 1} and results[0].stride() == expected[0].stride()
        tolerance = 1e-5 if dtype == torch.float32 else 1e-2
        torch.testing.assert_close(results, expected, rtol=tolerance, atol=tolerance)

    def test_an_old_card_is_left_to_torch(self, cold_cache, monkeypatch):
        monkeypatch.setattr(_backends, "why_unserved", _backends.why_unserved.__wrapped__)
        monkeypatch.setattr(cupy.cuda, "Device", type("Card", (cupy.cuda.Device,), {"compute_capability": "70"}))
        with patch() as calls:
            for _ in range(2):
                assert_as_torch(CALLS["average"], [CALLS["average"](F, X.cuda())])
        (reason,) = calls.reasons["avg_pool2d"]
        assert "sm_75" in reason and calls.passed == {"avg_pool2d": 2}

    def test_its_training_step_is_captured(self, model):
        def step(model):
            y = model(x)
            return y.detach(), *torch.autograd.grad(y, list(model.parameters()), y.detach())

        converted, graph = convert(copy.deepcopy(model)), torch.cuda.CUDAGraph()
        x = torch.zeros(2, 3, 16, 16, device="cuda")
        step(converted)
        with torch.cuda.graph(graph):
            results = step(converted)
        x.copy_(X[:, :3, :16, :16])
        with simulated_gpu.record() as log:
            graph.replay()
        self.assert_alike(results, step(model), 1e-4)
        assert len(log.launches) == 8 * simulated_gpu.is_active()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_max_pool_and_unpool(dtype):
    def results(library):
        x = X.to("cuda", dtype).requires_grad_()
        values, indices = library.max_pool2d(x, 2, return_indices=True)
        restored = library.max_unpool2d(values, indices, 2)
        return [each.cpu() for each in (values, indices, restored, *torch.autograd.grad(restored, x, x.detach()))]

    torch.testing.assert_close(results(cupool), results(F), rtol=0, atol=0)


@every_call
def test_a_traced_call(call):
    compiled = torch.compile(lambda _, x: call(cupool, x * 2) / 2, backend="aot_eager", fullgraph=True)
    torch.compiler.reset()
    assert_as_torch(call, there_and_back(compiled, None, X.cuda()))


def test_tensors_and_arrays_share_their_memory():
    tensor = X.cuda()[:, ::2, 1:]
    array = cupool.torch.to_array(tensor)
    assert type(array) is cupy.ndarray
    assert array.data.ptr == tensor.data_ptr() == cupool.torch.from_array(array).data_ptr()
    np.testing.assert_array_equal(array.get(), X[:, ::2, 1:])


@pytest.mark.parametrize("is_captured", [False, True])
def test_photos(is_captured):
    random, graph = np.random.default_rng(0), torch.cuda.CUDAGraph()
    photos = [random.integers(0, 256, (*size, 3), np.uint8) for size in [(90, 120), (333, 250)]]
    on_card = [torch.from_numpy(photo).cuda() for photo in photos]

    def results(photos):
        batch = cupool.preprocess(photos, shorter_side=64, crop=56, mean=0.5, std=0.25, pillow=True)
        return batch, cupool.pil.resize(photos[1], (70, 50))

    with torch.cuda.graph(graph) if is_captured else nullcontext(), simulated_gpu.record() as log:
        ours = results(on_card)
    if is_captured:
        graph.replay()
    else:
        assert log.synchronisations == []
    for our, expected in zip(ours, results(photos), strict=True):
        np.testing.assert_array_equal(our.cpu(), expected)
