"""Guards on what a fast launch needs, from the simulated GPU's counts. They predict no time.

An H100 issues about ten instructions of single threads while it moves one byte, so a kernel within half of that is
bound by memory. Once a guard holds, a lower count proves nothing.
"""

from collections import Counter
from dataclasses import replace

import cupy
import numpy as np
import pytest

import cupool
from benchmarks.workloads import Workload, select

import simulated_gpu
from counting import SAMPLED_BLOCKS, count, sample
from simulated_gpu.resources import resources

pytestmark = pytest.mark.skipif(not simulated_gpu.is_active(), reason="needs the simulated GPU")

FEWEST_BLOCKS = 3.5 * 132
# Smaller workloads take about as long as a launch.
LEAST_BYTES = 4_000_000
DIRECT_KERNELS = {"stencil_sums", "stencil_max", "stencil_max_backward", "short_tables"}


def odd_width(shape):
    return (*shape[:-1], (shape[-1] + 1) | 1)


def variants(workload):
    """With the next odd width, and with other numbers of channels."""
    batch, _, *sizes = workload.shape
    arguments = {name: odd_width(value) if name == "size" else value for name, value in workload.arguments.items()}
    yield replace(workload, shape=odd_width(workload.shape), arguments=arguments)
    for channels in [3] if workload.family == "volume" else [3, 20, 96]:  # more would not fit in memory
        yield replace(workload, shape=(batch, channels, *sizes))


def moved_elements(workload):
    """Of the input and the output. An int64 index counts as two."""
    outputs = np.prod(workload.output_shape, dtype=np.int64)
    return int(np.prod(workload.shape, dtype=np.int64) + outputs * (3 if "return_indices" in workload.arguments else 1))


def by_name(workloads):
    return {each.name: each for each in workloads if moved_elements(each) * np.dtype(each.dtype).itemsize > LEAST_BYTES}


STANDARD = by_name(each for each in select("cuda", backward=True) if "float" in each.dtype)
KERNELBENCH = by_name(select("cuda", suite="kernelbench"))
VARIANTS = (near for each in STANDARD.values() if each.dtype == "float32" for near in variants(each))
WORKLOADS = by_name(each for each in VARIANTS if moved_elements(each) < 5e9) | STANDARD | KERNELBENCH
# Each kernel, at a workload that leaves it little room.
QUICK = [
    "average 1x64x112x112 float32 channels_last forward",
    "average 1x64x112x112 float32 contiguous backward",
    "max 32x64x112x113 float32 contiguous backward",
    "max with indices 32x64x112x112 float16 channels_last forward",
    "global 128x2048x7x7 float32 contiguous forward",
    "global 128x2048x7x7 float32 channels_last forward",
    "global 32x96x56x56 float32 contiguous backward",
    "adaptive 32x512x14x14 to 7x7 float32 contiguous forward",
    "adaptive 8x256x60x60 to 6x6 float32 contiguous forward",
    "bilinear up 8x256x32x32 to 64x64 float32 contiguous forward",
    "volume 1x1x256x256x256 to 192x192x192 float32 contiguous backward",
    "antialias bilinear 1x3x906x438 to 1200x120 float32 contiguous forward",
    "antialias bicubic 1x3x906x439 to 220x461 float32 contiguous backward",
    "antialias bicubic 1x3x906x439 to 1200x121 float32 channels_last backward",
    *KERNELBENCH,
]


def is_aligned(array):
    """Whether its innermost axis fills whole vectors."""
    innermost = min((stride, size) for stride, size in zip(array.strides, array.shape, strict=True) if size > 1)[1]
    return innermost * array.itemsize % 16 == 0


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in WORKLOADS]
)
def test_the_default_launch(name):
    workload = WORKLOADS[name]
    launches, (x, y, *_) = count(workload)
    main = max(launches, key=lambda launch: launch.instructions)

    size = 4 * moved_elements(workload)
    if workload.family == "max" and workload.backward:
        size += y.size  # it reads a byte for the position of each maximum
    instructions = sum(launch.instructions for launch in launches) / size
    assert instructions <= (8 if workload.family == "antialias" else 5), main.kernel.expression
    assert main.blocks >= FEWEST_BLOCKS, main.kernel.expression

    larger = max(x, y, key=lambda array: array.size)
    is_source = (larger is x) != workload.backward
    # The taps of a short table start at any pixel, so only a pixel of whole vectors can be loaded as such.
    loads_pixels = main.kernel.name == "short_tables" and is_source and not workload.channels_last
    if is_aligned(larger) and not loads_pixels:
        assert (main.loaded if is_source else main.stored).get(16, 0) >= 0.8 * larger.nbytes, main.kernel.expression
    if has_few_taps(workload):
        assert main.kernel.name in DIRECT_KERNELS and main.barriers == 0
    for launch in launches:
        used = resources(launch.kernel.code, launch.kernel.expression)
        assert used.spilled_bytes == used.local_bytes == 0, launch.kernel.expression


def has_few_taps(workload):
    """Whether no output of the pass has over four taps along an axis."""
    if workload.family == "global":
        return False
    if "kernel_size" in workload.arguments:
        return workload.arguments["kernel_size"] <= 4
    ratios = np.divide(workload.shape[2:], workload.output_shape[2:])
    support = 4 if workload.arguments.get("mode") == "bicubic" else 2
    if workload.family == "adaptive":
        return workload.backward or ratios.max() <= 3
    widths = support * np.maximum(ratios if workload.family == "antialias" else 1, 1)
    return (widths / ratios if workload.backward else widths).max() <= 4


@pytest.mark.parametrize(
    ("op", "arguments", "most"),
    [
        ("max_pool2d", {"kernel_size": 13, "stride": 1, "padding": 6}, 10),
        ("avg_pool2d", {"kernel_size": 11, "stride": 1}, 10),
        ("interpolate", {"size": (32, 32), "mode": "bicubic", "antialias": True}, 8),
    ],
)
def test_large_windows_on_many_channels(op, arguments, most):
    launches, (x, y) = count(Workload("large", op, (8, 32, 128, 128), arguments, layout="channels_last"))
    assert sum(launch.instructions for launch in launches) <= most * (x.nbytes + y.nbytes)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_the_backward_of_a_max_over_overlapping_windows(layout):
    arguments = {"kernel_size": 5, "stride": 1, "padding": 2}
    workload = Workload("max", "max_pool2d", (8, 32, 128, 128), arguments, layout=layout, direction="backward")
    launches, (x, y) = count(workload)
    assert sum(launch.instructions for launch in launches) <= 10 * (x.nbytes + y.nbytes)


def test_the_quick_ones_are_workloads():
    assert set(QUICK) <= set(WORKLOADS)


@pytest.mark.parametrize("blocks", [361, 1024, 5735, 100_352])
def test_the_sample_is_spread_over_the_grid(blocks):
    chosen = list(sample(blocks))
    assert len(set(chosen)) == SAMPLED_BLOCKS
    thirds = Counter(3 * block // blocks for block in chosen)
    assert all(abs(thirds[third] - SAMPLED_BLOCKS / 3) <= 3 for third in range(3))
    for tiles in (tiles for tiles in (2, 3, 4) if blocks % tiles == 0):
        assert set(Counter(block % tiles for block in chosen).values()) == {SAMPLED_BLOCKS // tiles}


@pytest.mark.parametrize(
    ("op", "options"),
    [
        (cupool.avg_pool2d, {"kernel_size": 3, "stride": 2, "padding": 1}),
        (cupool.max_pool2d, {"kernel_size": 3, "stride": 2, "padding": 1}),
        (cupool.adaptive_avg_pool2d, {"output_size": 7}),
        (cupool.interpolate, {"size": 224, "mode": "bilinear"}),
        (cupool.interpolate, {"size": 224, "mode": "bicubic", "antialias": True}),
    ],
)
def test_a_hundred_sizes_need_a_handful_of_kernels(op, options):
    with simulated_gpu.only_blocks(lambda blocks: ()), simulated_gpu.record() as log:
        for height, width in np.random.default_rng(0).integers(100, 1000, (100, 2)).tolist():
            op(cupy.zeros((4, 3, height, width), np.float32), **options)
    assert len({launch.name for launch in log.launches}) <= 8


@pytest.mark.parametrize(
    "name", ["average 128x64x112x112", "adaptive 32x512x14x14", "bilinear up", "max 32x64x112x112"]
)
def test_a_regular_table_is_not_uploaded(cold_cache, name):
    for workload in (each for each in STANDARD.values() if name in each.name and each.dtype == "float32"):
        with simulated_gpu.record() as log:
            count(workload)
        assert log.launches and not log.copies, workload.name
