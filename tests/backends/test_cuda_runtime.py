"""The CUDA runtime: the tables' memory, graph captures, candidates and the cards that are not served."""

import contextlib
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

import cupool
from cupool import _backends
from cupool._backends import backend_for, cuda, forcing_candidate, why_unserved
from cupool._backends.cuda.runtime import context, tables
from cupool._backends.cuda.runtime.device import Device
from cupool._backends.interface import Step

from reference import Reference, random_values
from simulated_gpu import hardware

X = random_values(np.random.default_rng(0), (1, 3, 40, 56), "float32")
ANTIALIASED = {"mode": "bilinear", "antialias": True}
EXTRAPOLATED = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 5.0}
STRICTEST_MODE = cupy.cuda.runtime.streamCaptureModeGlobal


def shrunk(x, size=(17, 23), **options):
    return cupool.interpolate(x, size, **ANTIALIASED, **options)


def assert_shrunk(y, x=X):
    Reference(cupool.interpolate, x.shape, y.shape[2:], **ANTIALIASED).assert_forward(x, y.get())


class TestTables:
    def test_new_sizes_need_no_malloc_and_no_wait(self, gpu, record, new_pool):
        x, outs = gpu.put(X), [cupy.empty((1, 3, size, size + 3), "float32") for size in range(8, 24)]
        shrunk(x)
        with record() as log:
            for out in outs:
                shrunk(x, out.shape[2:], out=out)
        assert log.mallocs == log.synchronisations == log.stream_waits == []
        assert {copy.stream for copy in log.copies} == {0}
        for out in outs:
            assert_shrunk(out)

    def test_each_stream_uploads_its_own_copy_once(self, gpu, record, new_pool):
        x = gpu.put(X)
        plan, streams = cupool.plan(cupool.interpolate, x, (17, 23), **ANTIALIASED), [cupy.cuda.Stream() for _ in "ab"]
        with record() as log:
            results = [plan(x, stream=stream) for stream in streams * 2]
        assert [copy.stream for copy in log.copies] == [stream.ptr for stream in streams]
        assert log.synchronisations == log.stream_waits == []
        for result in results:
            assert_shrunk(result)

    def test_each_threads_default_stream_is_another_stream(self, gpu, record, new_pool):
        x = gpu.put(X)
        plan = cupool.plan(cupool.interpolate, x, (17, 23), **ANTIALIASED)
        with record() as log, ThreadPoolExecutor(1) as thread:
            for _ in range(2):
                plan(x, stream=cupy.cuda.Stream.ptds)
                y = thread.submit(plan, x, stream=cupy.cuda.Stream.ptds).result()
        assert len(log.copies) == 2
        assert_shrunk(y)

    def test_memory_serves_again_only_on_its_own_stream(self, new_pool):
        first, second = cupy.cuda.Stream(), cupy.cuda.Stream()
        address = new_pool.upload(bytes(1000), first.ptr, first.ptr).address
        assert new_pool.upload(bytes(1000), second.ptr, second.ptr).address != address
        held = new_pool.upload(bytes(990), first.ptr, first.ptr)
        assert held.address == address != new_pool.upload(bytes(1000), first.ptr, first.ptr).address

    def test_streams_that_come_and_go_leave_no_memory_behind(self, record, new_pool, monkeypatch):
        monkeypatch.setattr(tables, "_MOST_IDLE_BYTES", 2**22)
        table = backend_for(0)._device.upload(np.zeros(2**16, np.uint8))
        gc.collect()
        free = cupy.cuda.runtime.memGetInfo()[0]
        for _ in range(1000):  # 64 MB of copies
            stream = cupy.cuda.Stream()
            table.copy_for(stream.ptr, stream.ptr)
        assert free - cupy.cuda.runtime.memGetInfo()[0] <= 2**24

    def test_no_copy_is_large_enough_to_wait(self, record):
        data, target = np.random.default_rng(0).bytes(200_000), cupy.empty(200_000, "uint8")
        with record() as log:
            staged = backend_for(0)._device.stage(data, 0)
        cupy.cuda.runtime.memcpy(target.data.ptr, staged.address, len(data), cupy.cuda.runtime.memcpyDeviceToDevice)
        assert max(copy.size for copy in log.copies) <= 2**16
        assert target.get().tobytes() == data

    def test_a_full_card_is_asked_for_what_is_only_cached(self, gpu, record, new_pool, monkeypatch):
        x, out = gpu.put(X), cupy.empty((1, 3, 17, 23), "float32")
        cupy.get_default_memory_pool().free_all_blocks()
        gc.collect()
        cached = cupy.empty(2**23, "uint8")
        monkeypatch.setattr(hardware, "MEMORY_BYTES", hardware.MEMORY_BYTES - cupy.cuda.runtime.memGetInfo()[0])
        with pytest.raises(MemoryError, match="CUDA device 0 has no room left"):
            shrunk(x, out=out)
        del cached
        assert_shrunk(shrunk(x, out=out))


class TestCaptures:
    def test_a_first_call_is_captured_and_outlives_its_plan(self, gpu, new_pool, monkeypatch, request):
        monkeypatch.setattr(backend_for(0)._device, "_compiled", {})
        x, y = cupy.zeros(X.shape, X.dtype), cupy.empty((1, 3, 17, 23), "float32")
        with cupy.cuda.Stream() as stream:
            stream.begin_capture(STRICTEST_MODE)
            with forcing_candidate():  # whose plans no later call finds
                shrunk(x, out=y)
            graph = stream.end_capture()
            x.set(X)
            for size in range(15, 20):
                shrunk(x, (size, 23))
            graph.launch()
        assert_shrunk(y)

    def test_a_graph_keeps_its_scratch_memory_from_later_arrays(self, gpu):
        x, stream = gpu.put(X), cupy.cuda.Stream()
        size = cupool.plan(cupool.lp_pool2d, x, 2, 3).workspace_size
        assert size > 0
        with stream:
            stream.begin_capture()
            y = cupool.lp_pool2d(x, 2, 3)
            graph = stream.end_capture()
            later = [cupy.full(size, 7, "uint8") for _ in range(3)]
            graph.launch()
        assert all((array.get() == 7).all() for array in later)
        np.testing.assert_array_equal(y.get(), cupool.lp_pool2d(x, 2, 3).get())

    @pytest.mark.parametrize(
        "call",
        [
            lambda x: cupool.onnx.run("MaxPool", x, kernel_shape=[2, 3], storage_order=1, outputs=2),
            lambda x: cupool.onnx.run("Resize", x, [0, 0, -1, 0, 1, 1, 2, 1], None, [1, 3, 9, 9], **EXTRAPOLATED),
        ],
        ids=["column-major indices", "extrapolation"],
    )
    def test_onnxs_operators_leave_a_graph_no_freed_temporary(self, gpu, call):
        x, stream = gpu.put(X), cupy.cuda.Stream()
        expected = call(X)[-1]
        call(x)  # CuPy compiles its own kernels.
        with stream:
            stream.begin_capture()
            results = call(x)
            graph = stream.end_capture()
            later = [cupy.full(shape, 7, "int64") for shape in [expected.shape, 1] * 4]
            graph.launch()
        assert all((array.get() == 7).all() for array in later)
        np.testing.assert_allclose(results[-1].get(), expected, 1e-6)

    def test_captures_of_one_shape_share_their_tables(self, gpu, record, new_pool):
        x, y, stream = gpu.put(X), cupy.empty((1, 3, 17, 23), "float32"), cupy.cuda.Stream()
        with record() as log, stream:
            for _ in range(3):
                stream.begin_capture(STRICTEST_MODE)
                with forcing_candidate():
                    shrunk(x, out=y)
                stream.end_capture()
        assert len(log.copies) == 1

    def test_new_sizes_leave_another_threads_capture_alone(self, gpu, new_pool):
        x, stream = gpu.put(X), cupy.cuda.Stream(non_blocking=True)
        outs = [cupy.empty((1, 3, size, 23), "float32") for size in range(10, 14)]
        with ThreadPoolExecutor(1) as thread:
            stream.begin_capture(STRICTEST_MODE)
            list(thread.map(lambda out: shrunk(x, out.shape[2:], out=out), outs))
            stream.end_capture()
        for out in outs:
            assert_shrunk(out)

    def test_a_driver_without_capture_modes_serves(self, gpu, new_pool, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(context.ctypes, "CDLL", lambda _: object())
            exchange = context._capture_mode_exchange.__wrapped__()
        monkeypatch.setattr(context, "_capture_mode_exchange", lambda: exchange)
        assert_shrunk(shrunk(gpu.put(X)))

    def test_a_graph_reads_a_staged_copy_whose_bytes_are_gone(self):
        target, stream = cupy.empty(4096, "uint8"), cupy.cuda.Stream()
        stream.begin_capture(STRICTEST_MODE)
        address = backend_for(0)._device.stage(bytes(range(256)) * 16, stream.ptr).address
        cupy.cuda.runtime.memcpyAsync(
            target.data.ptr, address, 4096, cupy.cuda.runtime.memcpyDeviceToDevice, stream.ptr
        )
        graph = stream.end_capture()
        others = [bytes([number]) * 4096 for number in range(100)]
        graph.launch(stream)
        assert target.get(stream).tobytes() == bytes(range(256)) * 16 and others


class TestCandidates:
    @pytest.fixture
    def runs(self, cold_cache, monkeypatch):
        """Gives `reduce` two candidates, of which the default takes ten launches. Lists the name of each that runs."""
        runs, reduce = [], cuda.reduce

        def with_candidates(device, geometry, scale):
            def candidate(name, repeats):
                step = reduce(device, geometry, scale)

                def run(*arguments):
                    runs.append(name)
                    for _ in range(repeats):
                        step.run(*arguments)

                return Step(run, step.table_size, step.scratch_size)

            return device.choose({"slow": lambda: candidate("slow", 10), "fast": lambda: candidate("fast", 1)})

        monkeypatch.setattr(cuda, "reduce", with_candidates)
        return runs

    def test_only_the_default_is_built(self):
        assert Device(0).choose({"default": lambda: 1, "other": pytest.fail}) == 1

    def test_each_can_be_listed_and_forced(self, gpu, runs):
        x = gpu.put(X)
        with forcing_candidate() as names:
            cupool.global_avg_pool(x)
        assert names[:2] == ["slow", "fast"]
        with forcing_candidate("fast"):
            cupool.global_avg_pool(x)
        cupool.global_avg_pool(x)
        assert runs == ["slow", "fast", "slow"]

    @pytest.mark.parametrize("view", [np.s_[...], np.s_[:, ::-1, ::-1, ::-1]])
    def test_autotune_keeps_the_fastest_for_itself(self, gpu, runs, view):
        x = gpu.put(X[view])
        cupool.global_avg_pool(x)
        with cupool.autotune():
            y, plan = cupool.global_avg_pool(x), cupool.plan(cupool.global_avg_pool, x)
        Reference(cupool.global_avg_pool, x.shape).assert_forward(X[view], y.get())
        np.testing.assert_array_equal(gpu.get(x), X[view])
        runs.clear()
        cupool.global_avg_pool(x)
        plan(x)
        with cupool.autotune(), ThreadPoolExecutor(1) as thread:
            cupool.global_avg_pool(x)
            thread.submit(cupool.global_avg_pool, x).result()
        assert runs == ["slow", "fast", "fast", "slow"]

    def test_nothing_is_timed_during_a_capture(self, gpu, runs):
        x, y = gpu.put(X), cupy.empty((1, 3, 1, 1), "float32")
        with cupool.autotune(), cupy.cuda.Stream() as stream:
            stream.begin_capture(STRICTEST_MODE)
            cupool.global_avg_pool(x, out=y)
            stream.end_capture().launch()
        assert runs == ["slow"]
        Reference(cupool.global_avg_pool, X.shape).assert_forward(X, y.get())

    def test_nothing_is_timed_without_room(self, gpu, record, runs, monkeypatch):
        x = gpu.put(X)
        cupy.get_default_memory_pool().free_all_blocks()
        monkeypatch.setattr(hardware, "MEMORY_BYTES", hardware.MEMORY_BYTES - cupy.cuda.runtime.memGetInfo()[0] + 2**22)
        with cupool.autotune():
            cupool.global_avg_pool(x)
        assert runs == ["slow"]


class TestUnservedCards:
    @pytest.fixture(autouse=True)
    def asked_afresh(self, cold_cache, monkeypatch):
        monkeypatch.setattr(_backends, "why_unserved", why_unserved.__wrapped__)
        monkeypatch.setattr(_backends, "_cuda_backend", _backends._cuda_backend.__wrapped__)

    @pytest.mark.parametrize(("capability", "is_served"), [("70", False), ("75", True), ("120", True)])
    def test_an_old_card(self, gpu, monkeypatch, capability, is_served):
        x = gpu.put(X)

        class Card(cupy.cuda.Device):
            compute_capability = capability

        monkeypatch.setattr(cupy.cuda, "Device", Card)
        refused = pytest.raises(RuntimeError, match=r"has compute capability 7\.0, but cupool needs .* 7\.5 \(sm_75")
        with contextlib.nullcontext() if is_served else refused:
            assert cupool.avg_pool2d(x, 2).shape == (1, 3, 20, 28)

    def test_rocm(self, gpu, monkeypatch):
        x = gpu.put(X)
        monkeypatch.setattr(cupy.cuda.runtime, "is_hip", True)
        with pytest.raises(RuntimeError, match=r"built for ROCm, but cupool needs an NVIDIA card .*sm_75"):
            cupool.avg_pool2d(x, 2)

    def test_no_cupy_and_no_such_device(self, monkeypatch):
        assert _backends.why_unserved(0) is None
        assert "CuPy cannot use CUDA device 99" in _backends.why_unserved(99)
        monkeypatch.setitem(sys.modules, "cupy", None)
        assert "pip install cupy" in _backends.why_unserved(0)
