"""The benchmark's shapes, and global pools of awkward lengths, agree with the reference."""

import numpy as np
import pytest

import cupool

import layouts
import simulated_gpu
from reference import FLOATS, Reference, random_values

PHOTO_SIZES = [(196, 320), (220, 460), (96, 120), (196, 1200), (1200, 120)]
GLOBAL_SHAPES = [(32, 256, 112, 112), (2, 3, 2048000), (32, 20, 512), (128, 2048, 7, 7), (32, 256, 56, 56)]
SHRUNK = [((1, 3, 2345, 2456), (1234, 1345), "float32"), ((1, 3, 2345, 2456), (1234, 1345), "uint8")]
SHRUNK += [((4, 3, 1200, 1300), (200, 300), "uint8")]


def workload(op, shape, dtype, is_slow=False, **options):
    marks = [pytest.mark.slow] if is_slow or np.prod(shape) > 2**21 else []
    return pytest.param(op, shape, dtype, options, marks=marks, id=f"{op.__name__}{shape} {dtype} {options}")


WORKLOADS = [
    *(workload(cupool.avg_pool2d, (n, 64, 112, 112), "float32", kernel_size=3, stride=2, padding=1) for n in (1, 128)),
    *(workload(cupool.global_avg_pool, shape, dtype) for shape in GLOBAL_SHAPES for dtype in ("float32", "float16")),
    workload(cupool.adaptive_avg_pool2d, (32, 512, 14, 14), "float32", output_size=7),
    workload(cupool.adaptive_avg_pool2d, (8, 256, 60, 60), "float32", output_size=6),
    *(
        workload(cupool.interpolate, shape, dtype, size=size, mode="bilinear", align_corners=aligned)
        for shape, size, dtype in SHRUNK
        for aligned in (False, True)
    ),
    workload(cupool.interpolate, (8, 256, 32, 32), "float32", size=64, mode="bilinear"),
    *(
        workload(
            cupool.interpolate, (1, channels, 906, 438), dtype, channels == 1, size=size, mode=mode, antialias=True
        )
        for channels in (3, 1)
        for size in PHOTO_SIZES
        for mode in ("bilinear", "bicubic")
        for dtype in ("float32", "uint8")
    ),
    *(
        workload(cupool.interpolate, (2, 3, 1080, 1920), dtype, size=(720, 1280), mode="bilinear", antialias=True)
        for dtype in ("float32", "float16", "uint8")
    ),
]


DISTINCT = 3  # samples in a batch; the others repeat them, which spares the reference most of its minutes


def repeating_batch(random, shape, dtype):
    return random_values(random, (min(shape[0], DISTINCT), *shape[1:]), dtype)[np.arange(shape[0]) % DISTINCT]


def assert_each_sample(assert_right, given, result):
    for sample in range(len(given)):
        if sample < DISTINCT or not np.array_equal(result[sample], result[sample % DISTINCT]):
            assert_right(given[sample], result[sample])


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize(("op", "shape", "dtype", "options"), WORKLOADS)
def test_workload(backend, op, shape, dtype, options, layout):
    if backend.name == "cuda" and simulated_gpu.is_active():
        shape = (min(shape[0], DISTINCT), *shape[1:])
    random = np.random.default_rng(0)
    x = layout(repeating_batch(random, shape, dtype))
    reference = Reference(op, shape, **options)
    on_device = backend.put(x)
    y = backend.get(op(on_device, **options))
    assert_each_sample(reference.assert_forward, x, y)
    if x.dtype in FLOATS:
        grad_y = layout(repeating_batch(random, y.shape, dtype))
        grad_x = backend.get(cupool.plan(op, on_device, **options).backward(backend.put(grad_y)))
        assert_each_sample(reference.assert_backward, grad_y, grad_x)


AWKWARD_SHAPES = [
    (1, 3, 3),
    (1, 3, 1, 1, 3),
    (1, 3, 1, 1, 257),
    (1, 2, 1, 1, 514),
    (1, 3, 1, 1, 1025),
    pytest.param((32, 256, 1, 112, 112), marks=pytest.mark.slow),
    (2, 1, 10243),
    (2, 20, 100),
    (3, 33, 333),
    (3, 3, 11, 11, 11, 3, 2),
    (2, 3, 200_003),
    (1, 20, 50_001),
]


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize(("dtype", "rtol"), [("float16", 1e-3), ("float32", 1e-4)])
@pytest.mark.parametrize("shape", AWKWARD_SHAPES, ids=str)
def test_global_pool_of_awkward_lengths(backend, shape, dtype, rtol, layout):
    x = layout(np.random.default_rng(0).random(shape, np.float32).astype(dtype))
    y = backend.get(cupool.global_avg_pool(backend.put(x)))
    np.testing.assert_allclose(y, x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True), rtol=rtol, atol=0)
    Reference(cupool.global_avg_pool, shape).assert_forward(x[0], y[0])
