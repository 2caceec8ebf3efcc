"""NVRTC compiles every kernel to machine code for each generation of GPU."""

import re
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from cupy_backends.cuda.libs import nvrtc

import cupool
from cupool._backends.cuda.ragged import image_taps
from cupool._backends.cuda.resample import any_size
from cupool._backends.cuda.runtime import sources
from cupool._backends.cuda.runtime.device import Device
from cupool._engine.cache import cache

import cases
import layouts
from reference import AVERAGED, FLOATS
from seeding import pick


def max_pool2d_backward(x, **options):
    """By positions within the windows, where a plan's backward takes flat indices."""
    y, pullback = cupool.vjp(cupool.max_pool2d, x, **options)
    pullback(y)


CALLS = [
    (cupool.avg_pool2d, (2, 40, 9, 9), {"kernel_size": 3}),
    (cupool.global_avg_pool, (2, 40, 9, 9), {}),
    (cupool.interpolate, (2, 40, 9, 9), {"size": 5}),
    (cupool.avg_pool2d, (1, 48, 40, 40), {"kernel_size": (8, 1), "stride": 1}),
    (cupool.interpolate, (1, 1, 8, 80), {"size": (64, 9), "mode": "bilinear", "antialias": True}),
    (cupool.interpolate, (1, 3, 900, 301), {"size": (200, 431), "mode": "bicubic", "antialias": True}),
    (cupool.interpolate, (1, 3, 200, 431), {"size": (900, 301), "mode": "bicubic", "antialias": True}),
    (cupool.interpolate, (1, 1, 8, 8), {"size": 16, "mode": "bilinear"}),
    (cupool.interpolate, (1, 1, 8, 8), {"size": 16}),
    (cupool.interpolate, (1, 1, 8, 8), {"size": 13, "mode": "bilinear"}),
    (cupool.avg_pool1d, (1, 1, 400), {"kernel_size": 200}),
    (cupool.avg_pool1d, (1, 1, 400), {"kernel_size": 100, "stride": 1}),
    (cupool.max_pool1d, (1, 1, 400), {"kernel_size": 100, "stride": 1}),
    (cupool.max_pool2d, (1, 1, 3, 400), {"kernel_size": (2, 100), "stride": 1, "return_indices": True}),
    (cupool.avg_pool3d, (1, 1, 4, 64, 64), {"kernel_size": 2}),
    (cupool.max_pool2d, (2, 16, 8, 16), {"kernel_size": 3, "stride": 2, "padding": 1}),
    (cupool.max_pool1d, (2, 16, 40), {"kernel_size": 20, "stride": 5}),
    (cupool.adaptive_max_pool1d, (1, 16, 9001), {"output_size": 2, "return_indices": True}),
    (cupool.avg_pool, (1, 1, 64), {"window": 2, "axes": 2, "nodata": 0}),
    (cupool.resize_argmax, (1, 16, 9), {"size": 9, "axes": 2, "class_axis": 1}),
    (cupool.max_unpool1d, (1, 2, 4), {"indices": np.zeros((1, 2, 4), np.int64), "kernel_size": 2}),
]
FLOAT_CALLS = [
    (cupool.lp_pool1d, (1, 1, 400), {"norm_type": 2, "kernel_size": 200}),
    (max_pool2d_backward, (1, 16, 96, 96), {"kernel_size": 9, "stride": 1}),
]
# The votes of 8 and 27 taps in registers, and those of a warp and of a block in a table.
INTEGER_CALLS = [
    (cupool.resize_labels, (1, 2, 12, 12, 12), {"size": size, "axes": (2, 3, 4), "filter": filter})
    for size, filter in [(20, "linear"), (4, "area"), (6, "linear"), (2, "linear")]
]
# Slower to compile for every dtype: long runs, and the float32 between two passes.
MORE_CALLS = [
    (cupool.avg_pool1d, (1, 2, 9000), {"kernel_size": 4500}),
    (cupool.avg_pool3d, (1, 40, 4, 4, 80), {"kernel_size": (2, 2, 40)}),
    (cupool.global_avg_pool, (1, 3, 90_000), {}),
]
# With these a spill is a warning, and any warning fails a test.
NO_LOCAL_MEMORY = ["--ptxas-options=--warn-on-spills", "--ptxas-options=--warn-on-local-memory-usage"]
# Quick runs take the types whose conversions differ between generations, and on sm_90 those of the workloads.
QUICK_DTYPES = {
    "sm_75": ["bfloat16"],
    "sm_80": ["bfloat16"],
    "sm_90": ["float32", "float16", "uint8"],
    "sm_120": ["float16"],
}
TABLE_BUILDERS = [*any_size.TABLE_BUILDERS.values(), *image_taps.KERNELS.values()]


def calls_for(dtype):
    calls = [*CALLS, *(FLOAT_CALLS if np.dtype(dtype) in FLOATS else INTEGER_CALLS)]
    return [(call, dtype, layout) for call in calls for layout in layouts.DENSE]


def note_kernels(patch, kernels):
    """Collect the kernels that plans ask for, without compiling or launching them."""

    def launcher(self, kernel, *arguments, **options):
        kernels[kernel.expression] = kernel
        return lambda *arrays: None

    patch.setattr(Device, "launcher", launcher)


def kernels_of(calls, gpu, monkeypatch):
    kernels = {}
    with monkeypatch.context() as patch:
        cache.clear()
        patch.setattr(cache, "_capacity", 0)
        note_kernels(patch, kernels)
        for (op, shape, options), dtype, layout in calls:
            options = {name: gpu.put(value) if name == "indices" else value for name, value in options.items()}
            call = op if op is max_pool2d_backward else partial(cupool.plan, op)
            call(gpu.put(layout(np.zeros(shape, dtype))), **options)
    return list(kernels.values())


def image_kernels(gpu, monkeypatch, stores):
    """A store is (channels, dtype, pillow). The wide photo's ratio is too large for a tile."""
    kernels = {}
    with monkeypatch.context() as patch:
        note_kernels(patch, kernels)
        for channels, dtype, pillow in stores:
            photos = [gpu.put(np.zeros((2, width, channels), np.uint8)) for width in (4, 9000)]
            if dtype == "uint8":
                for photo in photos:
                    cupool.pil.resize(photo, (1, 1))
            else:
                cupool.preprocess(photos, size=1, dtype=dtype, pillow=pillow)
            if channels == 3:
                cupool.preprocess(photos, size=1, pad=2, dtype=dtype, pillow=pillow)
                cupool.preprocess_patches(photos, 1, 1, dtype=dtype, pillow=pillow)
                cupool.pil.resize(gpu.put(np.zeros((2, 4), np.int32)), (1, 1))
    return list(kernels.values())


def compile_for(architecture, kernels):
    by_code = defaultdict(list)
    for kernel in kernels:
        by_code[kernel.code].append(kernel.expression)
    for code, expressions in by_code.items():
        program = nvrtc.createProgram(code, "kernels.cu", (), ())
        for expression in expressions:
            nvrtc.addNameExpression(program, expression)
        try:
            warnings = NO_LOCAL_MEMORY if architecture == "sm_90" else []
            nvrtc.compileProgram(program, [f"-arch={architecture}", "-std=c++17", "-ftz=true", *warnings])
        finally:
            assert not nvrtc.getProgramLog(program).strip("\0")
        cubin = nvrtc.getCUBIN(program)
        assert all(nvrtc.getLoweredName(program, expression).encode() in cubin for expression in expressions)
        nvrtc.destroyProgram(program)


def test_the_calls_reach_every_kernel(gpu, monkeypatch):
    calls = [call for dtype in AVERAGED for call in calls_for(dtype)]
    text = "".join(path.read_text() for path in sources.directory().rglob("*.cu"))
    names = {kernel.name for kernel in kernels_of(calls, gpu, monkeypatch)}
    names |= {kernel.name for kernel in image_kernels(gpu, monkeypatch, [(3, "uint8", True)])}
    names |= {kernel.name for kernel in TABLE_BUILDERS}
    assert names == set(re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)", text))


@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [
        pytest.param(architecture, dtype.name, marks=[] if dtype.name in quick else [pytest.mark.slow])
        for architecture, quick in QUICK_DTYPES.items()
        for dtype in AVERAGED
    ],
)
def test_every_kernel_for_every_dtype(gpu, monkeypatch, architecture, dtype):
    compile_for(architecture, kernels_of(calls_for(dtype), gpu, monkeypatch))


@pytest.mark.parametrize("architecture", ["sm_90", pytest.param("sm_75", marks=pytest.mark.slow)])
def test_the_votes_of_wide_labels_and_of_large_maps(gpu, monkeypatch, architecture):
    large = cupool.resize_labels, (1, 1, 90, 90, 90), {"size": 45, "axes": (2, 3, 4)}
    calls = [(call, "int64", layouts.contiguous) for call in [*INTEGER_CALLS, large]]
    compile_for(architecture, kernels_of(calls, gpu, monkeypatch))


@pytest.mark.parametrize("architecture", QUICK_DTYPES)
def test_the_kernels_that_build_tables(architecture):
    compile_for(architecture, TABLE_BUILDERS)


@pytest.mark.parametrize(("architecture", "store"), [("sm_75", (1, "bfloat16", False)), ("sm_90", (3, "uint8", True))])
def test_some_image_kernels(gpu, monkeypatch, architecture, store):
    compile_for(architecture, image_kernels(gpu, monkeypatch, [store]))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", QUICK_DTYPES)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_every_image_kernel(gpu, monkeypatch, architecture, channels):
    stores = [(channels, dtype, pillow) for dtype in ("float32", "float16", "bfloat16") for pillow in (False, True)]
    compile_for(architecture, image_kernels(gpu, monkeypatch, [(channels, "uint8", True), *stores]))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [f"sm_{number}" for number in nvrtc.getSupportedArchs()])
def test_more_instances_for_every_architecture(gpu, monkeypatch, architecture):
    random = np.random.default_rng(0)
    calls = [*CALLS, *MORE_CALLS, *(family(random) for family in (*cases.FAMILIES, *cases.MAXIMA) for _ in range(3))]
    calls = [(call, pick(random, AVERAGED), layout) for call in calls for layout in (*layouts.DENSE, layouts.cropped)]
    compile_for(architecture, kernels_of(calls, gpu, monkeypatch))
