"""CuPy itself on the simulated GPU: installing it, arrays, memory, devices and streams."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import cupyx
import cupyx.scipy.ndimage
import ml_dtypes
import numpy as np
import pytest
import scipy.ndimage

import simulated_gpu

simulated_only = pytest.mark.skipif(not simulated_gpu.is_active(), reason="needs the simulated GPU")

HOST = np.random.default_rng(0).uniform(0.5, 100, (5, 70)).astype(np.float32)


@simulated_only
def test_installing_again_changes_nothing():
    x = cupy.asarray(HOST)
    simulated_gpu.install()
    np.testing.assert_array_equal(x.get(), HOST)


@simulated_only
def test_installing_after_cupy_is_refused():
    # A stand-in for CuPy saves importing it.
    code = "import sys, simulated_gpu; sys.modules['cupy'] = sys; simulated_gpu.install()"
    result = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "must be called before cupy is imported" in result.stderr


@simulated_only
def test_devices_describe_themselves():
    assert cupy.cuda.runtime.getDeviceCount() == 2
    assert cupy.cuda.runtime.getDeviceProperties(1)["name"] == b"Simulated GPU"
    assert cupy.cuda.Device().compute_capability == "90"
    assert cupy.cuda.Device().attributes["MultiProcessorCount"] == 132
    assert cupy.cuda.runtime.driverGetVersion() >= 12000
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="cudaErrorInvalidDevice"):
        cupy.cuda.Device(2).use()


@pytest.mark.parametrize(
    "expression",
    [
        "xp.ascontiguousarray(x[::-2, 3::5].T)",
        "x * 3 - 1 / x",
        "x.astype('f8') ** 1.7",
        "xp.sin(x.astype('f8') * 1e20)",
        "xp.full(3, 2.5, 'f4')",
        "(x > 1).all(axis=1)",
        "x.sum()",
        "x.mean(axis=0)",
        "x.max(axis=1)",
        "x[[4, 0], 1:]",
        "x[x > 50]",
    ],
)
def test_cupy_agrees_with_numpy(expression):
    actual = eval(expression, {"xp": cupy, "x": cupy.asarray(HOST)})
    np.testing.assert_allclose(actual.get(), eval(expression, {"xp": np, "x": HOST}), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, ml_dtypes.bfloat16])
def test_astype_agrees_with_numpy(dtype):
    np.testing.assert_array_equal(cupy.asarray(HOST).astype(dtype).get(), HOST.astype(dtype))


def test_zoom_agrees_with_scipy():
    actual = cupyx.scipy.ndimage.zoom(cupy.asarray(HOST), 1.6, order=1, mode="nearest")
    np.testing.assert_allclose(actual.get(), scipy.ndimage.zoom(HOST, 1.6, order=1, mode="nearest"), atol=2e-3)


def test_dlpack_and_the_array_interface_share_memory():
    class Foreign:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    x = cupy.asarray(HOST)[1:]
    for twin in (cupy.from_dlpack(x), cupy.asarray(Foreign(x))):
        assert (twin.data.ptr, twin.device) == (x.data.ptr, x.device)
        np.testing.assert_array_equal(twin.get(), HOST[1:])


def test_plain_and_pinned_memory():
    x = cupy.ndarray(HOST.shape, HOST.dtype, cupy.cuda.MemoryPointer(cupy.cuda.Memory(HOST.nbytes), 0))
    pinned = cupyx.empty_like_pinned(HOST)
    x.set(HOST)
    x.get(out=pinned)
    np.testing.assert_array_equal(pinned, HOST)


def test_pool_and_hooks_see_each_array():
    class Hook(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, size, **_):
            events.append(size)

        def free_postprocess(self, **_):
            events.append("freed")

    gc.collect()
    events, pool = [], cupy.get_default_memory_pool()
    before = pool.used_bytes()
    with Hook():
        x = cupy.empty(100, np.uint8)
        assert pool.used_bytes() == before + 512
        del x
    assert pool.used_bytes() == before
    assert events == [100, "freed"]


def test_running_out_of_memory_is_survived():
    free, total = cupy.cuda.runtime.memGetInfo()
    assert 0 < free <= total
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(total + 1, np.uint8)
    assert cupy.zeros(2).get().tolist() == [0, 0]


@simulated_only
def test_each_thread_has_a_current_device_and_each_device_a_current_stream():
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.Device(1), ThreadPoolExecutor(1) as pool:
        assert pool.submit(cupy.cuda.runtime.getDevice).result() == 0
        assert cupy.cuda.get_current_stream().ptr == 0
        assert cupy.cuda.get_current_stream(0) is stream
        x = cupy.asarray(HOST)
    assert x.device.id == 1
    np.testing.assert_array_equal(cupy.asarray(x).get(), HOST)


@simulated_only
def test_record_lists_the_hosts_calls():
    stream, other = cupy.cuda.Stream(), cupy.cuda.Stream()
    with simulated_gpu.record() as log, cupy.cuda.Stream.from_external(stream):
        x = cupy.empty_like(HOST)
        x.set(HOST)
        cupy.RawKernel('extern "C" __global__ void nothing() {}', "nothing")((1,), (1,), ())
        other.wait_event(stream.record())
        other.synchronize()
    cupy.cuda.Device().synchronize()
    assert log.allocations == [(HOST.nbytes, 0)]
    assert log.copies == [("host to device", HOST.nbytes, stream.ptr)]
    assert log.module_loads == [(["nothing"], 0)]
    assert [launch.stream for launch in log.launches] == [stream.ptr]
    assert log.stream_waits == [(other.ptr, stream.ptr)]
    assert log.synchronisations == [("stream", other.ptr)]
