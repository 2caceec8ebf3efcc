"""Absurd requests end in a result or a clean error, and the next call works."""

import resource
import sys

import numpy as np
import pytest

import cupool

from processes import run

X = np.arange(2 * 3 * 4 * 5, dtype=np.float32).reshape(2, 3, 4, 5)

ABSURD = """
import resource
x = np.ones((1, 1, 4, 4), np.float32)
cupool.avg_pool2d(x, 2)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, -1))
resource.setrlimit(resource.RLIMIT_CPU, (30, -1))  # ends a runaway
huge, pad = 2**31 - 1, 2**30 - 1
for call in [
    lambda: cupool.interpolate(x, 10**6, mode="bicubic"),
    lambda: cupool.adaptive_max_pool2d(x, 10**6),
    lambda: cupool.max_unpool2d(x, np.zeros(x.shape, np.int64), 10**6),
    lambda: cupool.plan(cupool.interpolate, x, scale_factor=10**6),
    lambda: cupool.resize(x, 10**6, axes=(2, 3)),
    lambda: cupool.pil.resize(x[0, 0].astype("uint8"), (10**6, 10**6)),
    lambda: cupool.preprocess(x.astype("uint8"), size=10**6),
    lambda: cupool.onnx.run("Resize", x, None, [1, 1, 1e6, 1e6]),
    lambda: cupool.avg_pool2d(x, 2**31),
    lambda: cupool.max_pool2d(x, 2, dilation=2**31),
    lambda: cupool.interpolate(x, 10**5, mode="bilinear"),
    lambda: cupool.interpolate(x[0], huge, mode="linear"),
    lambda: cupool.preprocess(np.broadcast_to(np.uint8(0), (10**10, 4, 4, 3)), size=2),
    lambda: cupool.avg_pool2d(x, huge, 1, pad, count_include_pad=False).sum(),
    lambda: cupool.max_pool2d(x, 1, huge, dilation=huge).sum(),
    lambda: cupool.vjp(cupool.max_pool3d, x, huge, 1, pad)[1](x).sum(),
]:
    try:
        print(call())
    except (ValueError, MemoryError) as error:
        print("ValueError" if isinstance(error, ValueError) else "MemoryError")
    assert cupool.avg_pool2d(x, 2).sum() == 4
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["numpy", "native"])
def test_absurd_requests_under_a_cap_of_2_gb(name):
    result = run(f"chosen = cupool.cpu_backend({name!r}); chosen.__enter__()" + ABSURD)
    assert result.stdout.split() == ["ValueError"] * 10 + ["MemoryError"] * 3 + ["16.0", "1.0", "16.0"], result.stderr


def test_a_table_that_the_machine_cannot_hold_is_refused_before_it_is_touched(monkeypatch):
    monkeypatch.setattr(cupool._base.limits, "_usable_memory", lambda: 2**30)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(MemoryError, match=r"an axis with 16\d{8} outputs or taps needs about"):
        cupool.resize(np.zeros(4), 50_000, filter=cupool.Filter(np.ones_like, 16_000), border="edge")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < peak + 100_000  # kB


MANY_CHANNELS = """
import resource
x = np.empty((45_000, 500), np.float32)
x[:] = np.arange(len(x))[:, None]
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
cupool.set_num_threads(1)
y, pullback = cupool.vjp(cupool.max_pool, x, 15_000, axes=0, stride=10)
plain = cupool.max_pool(x, 15_000, axes=0, stride=10)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, (y == x[14_999::10]).all() and (plain == y).all())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts in kilobytes")
def test_a_very_long_max_takes_no_memory_for_each_channel():
    result = run(MANY_CHANNELS)
    kilobytes, is_right = result.stdout.split()
    assert int(kilobytes) < 100_000 and is_right == "True"


def test_the_gpu_works_on_after_running_out_of_memory(gpu):
    x = gpu.put(X)
    with pytest.raises(MemoryError):
        cupool.interpolate(x, 2 * 10**5)
    np.testing.assert_array_equal(cupool.interpolate(x, (2, 5)).get(), X[:, :, ::2])
