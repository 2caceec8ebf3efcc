"""What only the CUDA back end has: devices, streams, compilation and the shape of its memory accesses."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import cupool
from cupool._backends import backend_for
from cupool._backends.cuda.runtime import structs
from cupool._backends.cuda.runtime.device import Device, Kernel
from cupool._backends.interface import Elementwise
from cupool._base.layout import AuxAxis

import cases
import layouts
from reference import Reference, random_values
from seeding import seeded
from sum_checks import check_random

X = random_values(np.random.default_rng(0), (2, 16, 32, 64), "float32")
CALLS = {
    "average": (cupool.avg_pool2d, 2),
    "global": (cupool.global_avg_pool,),
    "antialias": (cupool.interpolate, (20, 48), None, "bicubic", False, None, True),
    "nearest": (cupool.interpolate, (64, 128)),
}

two_devices = pytest.mark.skipif(cupy.cuda.runtime.getDeviceCount() < 2, reason="needs two devices")


@two_devices
@pytest.mark.parametrize("call", CALLS)
def test_work_goes_to_the_arrays_device(gpu, call):
    op, *args = CALLS[call]
    with cupy.cuda.Device(1):
        x = gpu.put(X)
    y, pullback = cupool.vjp(op, x, *args)
    grad_x = pullback(y)
    assert (y.device.id, grad_x.device.id, cupy.cuda.Device().id) == (1, 1, 0)
    Reference(op, X.shape, *args).assert_forward(X, y.get())
    Reference(op, X.shape, *args).assert_backward(y.get(), grad_x.get())
    with pytest.raises(ValueError, match="out is on device cuda:0, but must be on cuda:1"):
        op(x, *args, out=cupy.empty(y.shape, y.dtype))
    with pytest.raises(ValueError, match="stream belongs to CUDA device 0"):
        cupool.plan(op, x, *args)(x, stream=cupy.cuda.Stream())


@two_devices
@pytest.mark.parametrize("device", [0, 1])
def test_a_step_runs_on_a_new_thread_and_leaves_its_device_current(device):
    with cupy.cuda.Device(device):
        x, y = cupy.asarray(X.ravel()), cupy.empty(X.size, X.dtype)
        axes = (AuxAxis(X.size, X.size, 1, 1, 0),)
        step = backend_for(device).map_elements(Elementwise(axes, "float32", "float32", None, "abs"))

    def run():
        step.run(x.data.ptr, y.data.ptr, None, 0)
        return cupy.cuda.runtime.getDevice()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(run).result() == 0
    np.testing.assert_array_equal(y.get(), abs(X.ravel()))


def test_every_launch_goes_on_the_current_or_the_given_stream(gpu, record):
    x = gpu.put(X[None])
    plan, stream = cupool.plan(cupool.avg_pool3d, x, 2), cupy.cuda.Stream(non_blocking=True)
    forms = [
        stream,
        stream.ptr,
        SimpleNamespace(ptr=stream.ptr),
        SimpleNamespace(__cuda_stream__=lambda: (0, stream.ptr)),
    ]
    with record() as log:
        with stream:
            y = cupool.avg_pool3d(x, 2)
        for form in forms:
            plan(x, stream=form)
            plan.backward(y, stream=form)
    assert [launch.stream for launch in log.launches] == [stream.ptr] * 9
    assert cupy.cuda.get_current_stream().ptr == 0
    with pytest.raises(TypeError, match="stream 'fast' is not an integer handle"):
        plan(x, stream="fast")


def test_a_given_stream_leaves_the_current_one_and_waits_for_a_foreign_array(gpu, record):
    x, current, given = gpu.put(X), cupy.cuda.Stream(), cupy.cuda.Stream()
    plan = cupool.plan(cupool.avg_pool2d, x, 2)
    current.use()
    try:
        with record() as log:
            plan(SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__), stream=given)
        assert cupy.cuda.get_current_stream().ptr == current.ptr
    finally:
        cupy.cuda.Stream.null.use()
    assert (given.ptr, current.ptr) in log.stream_waits


@pytest.mark.parametrize("call", CALLS)
def test_a_repeated_call_only_launches(gpu, record, call):
    op, *args = CALLS[call]
    x = gpu.put(X)
    y = op(x, *args)
    with record() as log:
        op(x, *args, out=y)
    assert len(log.launches) == 1
    assert log.copies == log.synchronisations == log.module_loads == log.allocations == []


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("call", ["average", "global", "antialias"])
def test_aligned_arrays_move_in_16_byte_vectors(gpu, record, call, layout, dtype):
    op, *args = CALLS[call]
    x = gpu.put(layout(X.astype(dtype)))
    with record() as log:
        y, pullback = cupool.vjp(op, x, *args)
        pullback(y)
    forward, *_, backward = log.launches
    assert forward.global_memory.loads[16] * 16 >= x.nbytes
    assert backward.global_memory.stores == {16: x.nbytes // 16}


def test_a_mean_is_added_up_within_warps(gpu, record):
    with record() as log:
        cupool.adaptive_avg_pool2d(gpu.put(X), 1)
    (launch,) = log.launches
    assert "reduce" in launch.name and launch.shuffles > 0


def test_new_sizes_need_only_a_handful_of_kernels(gpu, record):
    random = np.random.default_rng(0)
    with record() as log:
        for height, width, *size in random.integers(8, 120, (100, 4)).tolist():
            cupool.interpolate(
                gpu.put(np.ones((1, 3, height, width), np.float32)), size, mode="bilinear", antialias=True
            )
    assert len({launch.name for launch in log.launches}) <= 5


@pytest.mark.parametrize("layout", [*layouts.DENSE, layouts.reversed_])
@pytest.mark.parametrize("family", [cases.global_, cases.nearest, cases.antialiased])
def test_the_kernels_for_64_bit_offsets(gpu, cold_cache, monkeypatch, family, layout):
    monkeypatch.setattr(structs, "INT_LIMIT", 0)
    random = seeded(family, layout, 64)
    for _ in range(6):
        check_random(gpu, family, random, "float32", layout, layout)
    assert any("int64" in kernel.arguments for kernel in backend_for(0)._device.kernels.values())


def test_a_multiplication_and_a_shift_divide_exactly():
    random = np.random.default_rng(0)
    for value in [1, 2, 3, 7, 641, 2**16, 2**30 - 1, *random.integers(1, 2**30, 200).tolist()]:
        _, multiplier, shift = structs.fast_divmod(value)
        last = (2**31 - 1) // value * value
        for n in (0, value - 1, value, last - 1, last, 2**31 - 1):
            assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // value


@pytest.mark.parametrize("arrays", [("source",), ("source", "target", "aux")])
def test_a_launch_with_the_wrong_number_of_arrays_does_not_compile(gpu, record, arrays):
    with record() as log:
        cupool.global_avg_pool(gpu.put(X))
    kernel = backend_for(0)._device.kernels[log.launches[0].name]
    with pytest.raises(cupy.cuda.compiler.CompileException, match="kTakesArguments"):
        Device(0).launcher(kernel._replace(arrays=arrays), 1, {})


def test_a_struct_that_differs_from_its_cpp_twin_does_not_compile():
    swapped = structs.Struct("BroadcastParameters<1>", geometry=structs.geometry_struct(1), scale="f8", outputs="i8")
    kernel = Kernel("resample/broadcast.cu", "broadcast", ("float32", "int", 1, False), swapped)
    with pytest.raises(cupy.cuda.compiler.CompileException, match="static assertion"):
        Device(0).launcher(kernel, 1, {})
