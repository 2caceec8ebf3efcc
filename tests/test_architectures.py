"""NVRTC compiles every kernel to machine code for each generation of GPU."""

import re
from collections import defaultdict

import numpy as np
import pytest
from cupy_backends.cuda.libs import nvrtc

import cupool
from cupool import _program
from cupool._backends.cuda import sources
from cupool._backends.cuda.device import Device
from cupool._cache import Cache

import cases
import layouts
from reference import AVERAGED

CALLS = [
    (cupool.avg_pool2d, (2, 40, 9, 9), {"kernel_size": 3}),
    (cupool.global_avg_pool, (2, 40, 9, 9), {}),
    (cupool.interpolate, (2, 40, 9, 9), {"size": 5}),
]
# Slower to compile for every dtype: long runs, and the float32 between two passes.
MORE_CALLS = [
    (cupool.avg_pool1d, (1, 2, 9000), {"kernel_size": 4500}),
    (cupool.avg_pool3d, (1, 40, 4, 4, 80), {"kernel_size": (2, 2, 40)}),
    (cupool.global_avg_pool, (1, 3, 90_000), {}),
]


def kernels_of(calls, gpu, monkeypatch):
    kernels = {}
    with monkeypatch.context() as patch:
        patch.setattr(_program, "_programs", Cache(0))
        patch.setattr(Device, "_function", lambda self, kernel: kernels.setdefault(kernel.expression, kernel))
        for (op, shape, options), dtype, layout in calls:
            cupool.plan(op, gpu.put(layout(np.zeros(shape, dtype))), **options)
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
            nvrtc.compileProgram(program, [f"-arch={architecture}", "-std=c++17", "-ftz=true"])
        finally:
            assert not nvrtc.getProgramLog(program).strip("\0")
        cubin = nvrtc.getCUBIN(program)
        assert all(nvrtc.getLoweredName(program, expression).encode() in cubin for expression in expressions)
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_every_kernel_for_every_dtype(gpu, monkeypatch, architecture):
    calls = [(call, dtype, layout) for call in CALLS for dtype in AVERAGED for layout in layouts.DENSE]
    kernels = kernels_of(calls, gpu, monkeypatch)
    text = "".join(path.read_text() for path in sources.directory().glob("*.cu"))
    assert {kernel.name for kernel in kernels} == set(re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)", text))
    compile_for(architecture, kernels)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [f"sm_{number}" for number in nvrtc.getSupportedArchs()])
def test_more_instances_for_every_architecture(gpu, monkeypatch, architecture):
    random = np.random.default_rng(0)
    calls = [*CALLS, *MORE_CALLS, *(family(random) for family in cases.FAMILIES for _ in range(3))]
    calls = [
        (call, cases.pick(random, AVERAGED), layout) for call in calls for layout in (*layouts.DENSE, layouts.cropped)
    ]
    compile_for(architecture, kernels_of(calls, gpu, monkeypatch))
