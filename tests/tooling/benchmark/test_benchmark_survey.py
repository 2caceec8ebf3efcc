"""The survey of random calls."""

from dataclasses import replace

import numpy as np
import pytest

import cupool
from benchmarks import command, peers, runner
from benchmarks.checkout import Checkout
from benchmarks.problem import Call
from benchmarks.twins import cpu_twins
from benchmarks.workloads.random_calls import FEWEST_BYTES, random_call
from cupool._backends import native

from small_workloads import AVERAGE, BRIEFLY, GLOBAL, LAYOUTS, MAX, SMOOTH, as_backward


def test_the_calls_are_seeded_and_cover_every_op_within_the_sizes():
    calls = [random_call(5, number, 2e7) for number in range(1000)]
    assert calls[7] == random_call(5, 7, 2e7) != random_call(6, 7, 2e7)
    torch_named = [name for name in cupool.__all__ if name.endswith(("1d", "2d", "3d"))]
    assert {call.op for call in calls} >= {*torch_named, "interpolate", "resize", "avg_pool", "max_pool", "pil.resize"}
    assert {call.layout for call in calls} == {*LAYOUTS, "fortran", "reversed", "PIL"}
    sizes = [max(np.prod(call.shape), np.prod(call.output_shape)) * call.itemsize for call in calls]
    assert FEWEST_BYTES <= min(sizes) < 2 * FEWEST_BYTES and 1e7 < max(sizes) <= 2e7


@pytest.mark.parametrize("numbers", [range(30), pytest.param(range(30, 300), marks=pytest.mark.slow)])
def test_cupool_and_torch_agree_with_the_surveys_reference(numbers, host):
    host.peers, compared = [peers.TORCH], 0
    for number in numbers:
        workload = random_call(0, number, 2e5)
        case = runner.prepare(workload, host)  # which checks cupool
        if not (workload.sampling and workload.sampling.filter in ("floor", "nearest")):  # torch's kernels disagree
            assert "something else" not in case.left_out.get("torch", ""), workload.name
        compared += "torch" in case.peer_calls
    assert compared > len(numbers) / 2


@pytest.mark.parametrize("layout", ["channels_last", "fortran", "reversed"])
@pytest.mark.parametrize("workload", [AVERAGE, MAX, GLOBAL, SMOOTH, *as_backward(SMOOTH)], ids=lambda each: each.name)
def test_a_call_has_twins_that_compute_the_same(workload, layout, host):
    case = runner.prepare(replace(workload, layout=layout), host, cpu_twins)
    narrower = {"avx512": ["avx2"], "avx2": ["portable"]}.get(native.instruction_set(), [])
    assert list(case.twin_calls) == ["transposed", *["two calls"] * (not workload.backward), *narrower]


def test_a_twin_that_differs_is_left_out(host):
    case = runner.prepare(AVERAGE, host, lambda problem: [("max", Call(lambda: cupool.max_pool2d(problem.x, 3, 2, 1)))])
    assert case.twin_calls == {} and "something else" in case.left_out["max"]


def test_a_second_import_has_its_own_instruction_set():
    own, portable = native.instruction_set(), Checkout(CUPOOL_ISA="portable").cupool
    assert (portable._backends.native.instruction_set(), native.instruction_set()) == ("portable", own)


def test_one_call_is_run_again_by_its_number(capsys):
    assert command.main(["survey", "--megabytes", "0.2", "--seconds", str(BRIEFLY), "#3:"]) == 0
    printed = capsys.readouterr()
    assert random_call(0, 3, 2e5).name in printed.out and printed.err.count("cpu: ") == 1
