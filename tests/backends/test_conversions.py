"""`convert_elements` and the one-pass masked sums against the NumPy back end, and the CUDA launches of both jobs."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

import cupool
from benchmarks.workloads import select
from cupool._backends import backend_for, native
from cupool._backends import numpy as numpy_backend
from cupool._backends.interface import Conversion
from cupool._base.layout import AuxAxis

import layouts
from counting import count
from devices import Cpu
from reference import AVERAGED, FLOATS, NUMBERS, random_values
from seeding import naming, seeded
from simulated_gpu.resources import resources

HARD_VALUES = [0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.5 - 1e-12, 0.49, 7, np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**52 + 1]
HARD_VALUES += [
    sign * 2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1) for step in (0, -1)
]


@pytest.fixture(params=native._instruction_sets)
def instruction_set(request, monkeypatch, cold_cache):
    monkeypatch.setattr(native, "_instruction_set", request.param)


def hard_values(dtype, length):
    values = random_values(seeded(dtype), length, dtype)
    with np.errstate(over="ignore"):
        hard = np.array(HARD_VALUES if dtype in FLOATS else [np.iinfo(dtype).min, np.iinfo(dtype).max, 7], dtype)
    values[: len(hard)] = hard[:length]
    return values


def converted(backend, device, source, dtype, aux, function, rounds_away):
    arrays = [device.put(each) for each in (source, np.zeros(len(source), dtype), aux) if each is not None]
    axes = (AuxAxis(len(source), len(source), 1, 1, 1),)
    types = source.dtype.name, np.dtype(dtype).name, None if aux is None else aux.dtype.name
    step = backend.convert_elements(Conversion(axes, *types, function, 7, rounds_away))
    step.run(*[each.data.ptr if device.name == "cuda" else each for each in arrays], None, 0)
    return device.get(arrays[1])


def assert_converts_as_numpy(backend, device, pairs):
    host = Cpu("numpy")
    for (source, target), length in itertools.product(pairs, [3, 1100]):
        x, divisors = (
            hard_values(source, length),
            np.arange(length, dtype=source if source in FLOATS[2:] else "uint8") % 3,
        )
        jobs = [(target, None, "copy", False), (target, divisors, "copy", True), ("uint8", None, "differs", False)]
        for job in jobs + [(target, divisors, "quotient", False)] * (source in FLOATS[2:]):
            with naming(source, length, job[0], *job[2:]):
                actual, expected = converted(backend, device, x, *job), converted(numpy_backend, host, x, *job)
                if target in FLOATS[:2]:  # The way through float32 may round twice.
                    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=2**-7, atol=2**-24)
                else:
                    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("backend", ["native"], indirect=True)
def test_every_instruction_set_converts_between_all_types(backend, instruction_set):
    assert_converts_as_numpy(native, backend, itertools.product(NUMBERS, NUMBERS))


@pytest.mark.parametrize(
    "pairs",
    [
        [("float64", "int64")],
        pytest.param([("float64", "int8"), ("float32", "uint64"), ("uint32", "bfloat16")], marks=pytest.mark.slow),
    ],
)
def test_cuda_converts(gpu, pairs):
    assert_converts_as_numpy(backend_for(0), gpu, [tuple(map(np.dtype, pair)) for pair in pairs])


@pytest.mark.parametrize("dtype", AVERAGED, ids=str)
def test_masked_sums_in_one_pass(instruction_set, dtype):
    """Rows of many vectors and a part of one, more rows than are added at once, and several bands."""
    random, nodata = seeded(dtype), np.nan if dtype in FLOATS[::2] else 0
    x = random_values(random, (3, 70, 203), dtype)
    x[random.random(x.shape) < 0.4] = x[:, :20, :9] = nodata
    for call in (
        partial(cupool.avg_pool, window=(2, 20, 3), ceil_mode=True),
        partial(cupool.avg_pool, window=3, axes=1),
        partial(cupool.resize, size=(90, 60), axes=(1, 2)),
    ):
        with cupool.cpu_backend("numpy"):
            expected = call(x, nodata=nodata)
        y = call(x, nodata=nodata, out=layouts.stepped(np.empty_like(expected), random))
        assert cupool.plan(call, x, nodata=nodata)._forward.workspace_size == 0
        if dtype in FLOATS or call.func is cupool.resize:
            allowed = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 4e-6, "float64": 1e-12}.get(dtype.name, 1)
            np.testing.assert_allclose(y.astype(float), expected.astype(float), rtol=0, atol=allowed)
        else:
            np.testing.assert_array_equal(y, expected)


@pytest.mark.slow
@pytest.mark.usefixtures("record")
@pytest.mark.parametrize("workload", select("cuda", suite="measurements"), ids=lambda each: each.name)
def test_cuda_launches_fill_the_card_and_do_not_spill(workload):
    launches, _ = count(workload)
    assert launches
    for launch in launches:
        assert launch.blocks >= math.ceil(3.5 * 132), launch.kernel.expression  # for an H100's multiprocessors
        assert resources(launch.kernel.code, launch.kernel.expression)[1:] == (0, 0), launch.kernel.expression
