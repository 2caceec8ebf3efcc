"""The benchmark finds a wrong result before it times anything."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import runner
from benchmarks.workloads import resize

from small_workloads import AVERAGE, DOWN, GLOBAL, IMAGES, INDEXED, LAYOUTS, SMOOTH, as_backward


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_have_the_workloads_layout(layout, host):
    problem = runner.prepare(replace(DOWN, shape=(1, 3, 8, 8), layout=layout, direction="backward"), host).problem
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    for array in (problem.x, problem.source):
        assert torch.from_dlpack(array).stride() == torch.empty(array.shape, memory_format=memory_format).stride()


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("float32", np.nan), ("float16", 2e-3), ("uint8", 2)])
def test_one_wrong_element_in_the_last_image_is_found(dtype, error, host):
    case = runner.prepare(replace(SMOOTH, dtype=dtype), host)
    result = case.call.run()
    result[-1, -1, -1, -1] += error
    assert "off by" in case.reference.strict_difference(result)


def test_a_max_must_be_exact_in_values_and_indices(host):
    case = runner.prepare(replace(INDEXED, dtype="float16"), host)
    values, indices = case.call.run()
    assert "off by" in case.reference.strict_difference((np.nextafter(values, np.float16(2)), indices))
    indices[-1, -1, -1, -1] += 1
    assert case.reference.strict_difference((values, indices)) == "other indices"


def test_a_huge_batch_is_checked_at_both_ends(host, monkeypatch):
    monkeypatch.setattr("benchmarks.reference._CHECKED_ELEMENTS", 1)
    case = runner.prepare(replace(AVERAGE, shape=(5, 3, 8, 8)), host)
    found = []
    for image in range(5):
        result = case.call.run()
        result[image] = 0
        found.append(case.reference.strict_difference(result) is not None)
    assert found == [True, False, False, False, True]


def test_a_wrong_dtype_or_shape_is_found(host):
    case = runner.prepare(GLOBAL, host)
    assert "float64" in case.reference.loose_difference(case.call.run().astype(np.float64))
    assert "(2, 3)" in case.reference.loose_difference(case.call.run().reshape(2, 3))


def test_the_reference_holds_where_torchs_own_call_is_wrong(host):
    case = runner.prepare(resize(IMAGES, (9, 1), antialias=True), host)
    assert case.reference.strict_difference(case.call.run()) is None


def test_only_the_rows_that_an_output_needs_count_as_read(host):
    sparse = resize((1, 2, 40, 10), (10, 5))
    assert runner.prepare(sparse, host).reference.moved_bytes == 2 * (20 * 10 + 10 * 5) * 4
    for dense in [resize(sparse.shape, (10, 5), antialias=True), *as_backward(sparse)]:
        assert runner.prepare(dense, host).reference.moved_bytes == 2 * (40 * 10 + 10 * 5) * 4


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_long_axis_is_checked_at_both_ends(direction, host):
    case = runner.prepare(replace(resize((1, 1, 9001), (7001,), "linear"), direction=direction), host)
    for end in (0, -1):
        result = case.call.run()
        result[..., end] += 1e-4
        assert "off by" in case.reference.strict_difference(result)
