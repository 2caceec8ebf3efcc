"""The extension's tables of the built-in filters against Python's, which state the conventions."""

import numpy as np
import pytest

from cupool._backends import native
from cupool._backends.native import filter_tables
from cupool._specs.images import ImageSpec
from cupool._tables import filters
from cupool._tables.pillow import Resampling, pillow_stretches
from cupool._tables.ragged import Stretch, packed_taps
from cupool._tables.resampling import Grid, Resizing, filtered_taps

from photos import random_box
from seeding import log_uniform

pytestmark = pytest.mark.skipif(not native.is_built(), reason="the C++ extension is not built")

FILTERS = {**filters.NAMED, "sharp cubic": filters.SHARP_CUBIC}


def random_sampling(rng, filter, n, m):
    antialias, clamps = (rng.random(2) < 0.5).tolist()
    if rng.random() < 0.3:
        grid = Grid.of_box(*sorted(rng.integers(0, 10 * n, 2) / 10 + [0, 0.05]), m)
        return grid, filter, grid.filter_width(antialias), clamps
    factor = [None, None, m / n, (m + rng.random()) / n][rng.integers(4)]
    aligned = bool(rng.random() < 0.3)
    return Resizing(filter, antialias, clamps, factor, aligned, aligned and not antialias).sampling(n, m)


@pytest.mark.parametrize("name", FILTERS)
def test_a_table_has_the_same_runs_zeros_and_weights(name):
    rng = np.random.default_rng(0)
    for _ in range(400):
        n, m = log_uniform(rng, 400), log_uniform(rng, 400)
        arguments = n, m, *random_sampling(rng, FILTERS[name], n, m)
        built, expected = filter_tables.filtered_taps(*arguments), filtered_taps(*arguments)
        for field in ("in_size", "first", "count", "offset", "step"):
            np.testing.assert_array_equal(getattr(built, field), getattr(expected, field), str(arguments))
        np.testing.assert_allclose(built.weights, expected.weights, rtol=1e-12, atol=0, err_msg=str(arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        (2**31 - 1, 5, Grid.of_pixel_centres(2**31 - 1, 2**30), filters.LINEAR, 2**31, True),
        (2**25, 2, Grid.of_pixel_centres(2**25, 2), filters.LINEAR, 2**26, False),
        (5, 3, Grid(-100, 1, 1), filters.LINEAR, 1, False),
        (5, 3, Grid(np.nan, 1, 1), filters.LINEAR, 1, True),
        (5, 3, Grid.of_pixel_centres(5, 3), filters.Filter(np.ones_like, 1), 6, False),
    ],
    ids=["beyond doubles", "huge", "without weights", "not a number", "a user's"],
)
def test_other_tables_are_left_to_python(arguments):
    assert filter_tables.filtered_taps(*arguments) is None


def as_matrix(taps, number, inputs):
    first, count, weights = taps.table(number)
    outputs = np.arange(len(first))
    drift = first - outputs * taps.tables[number][3]
    assert (np.diff([first, first + count]) >= 0).all()
    assert (drift - np.minimum.accumulate(drift) <= 1.01).all()
    matrix = np.zeros((len(first), inputs + len(weights)))
    for k, each in enumerate(weights):
        assert not each[k >= count].any()
        matrix[outputs, first + k] = each
    return matrix[:, :inputs]


def assert_same_tables(stretches, filter, antialias=True):
    is_pillows = isinstance(filter, Resampling)
    spec, dtype = ImageSpec((), filter, antialias, is_pillows), "int32" if is_pillows else "float32"
    expected = packed_taps(stretches, {each: spec.table("", each).table() for each in stretches}, dtype)
    built = filter_tables.ragged_taps(stretches, filter.name if is_pillows else filter, antialias, dtype)
    assert expected.gain <= built.gain * (1 + 1e-9)
    for n, stretch in enumerate(stretches):
        ours, theirs = (as_matrix(taps, n, stretch.origin + stretch.in_size) for taps in (built, expected))
        np.testing.assert_allclose(ours, theirs, *((0, 0) if is_pillows else (2e-7, 1e-13)), err_msg=str(stretch))


@pytest.mark.parametrize("filter", ["nearest", *filters.NAMED, "area", *Resampling], ids=repr)
def test_a_batchs_tables_are_the_same(filter):
    rng = np.random.default_rng(0)
    for _ in range(40):
        stretches = []
        for _ in range(4):
            outputs = log_uniform(rng, 100)
            m = outputs + int(rng.integers(20))
            n = m if rng.random() < 0.2 else log_uniform(rng, 600)
            skipped = int(rng.integers(m - outputs + 1))
            stretches += [Stretch(int(rng.integers(9)), n, m, skipped, outputs, 0.0, n / m, n == m)] * rng.integers(
                1, 4
            )
        assert_same_tables(stretches, filter, rng.random() < 0.7)


@pytest.mark.parametrize("filter", Resampling, ids=lambda each: each.name)
def test_the_tables_of_pillows_boxes_are_the_same(filter):
    rng = np.random.default_rng(1)
    for _ in range(100):
        height, width, *new_sizes = (log_uniform(rng, 300) for _ in range(4))
        left, upper, right, lower = random_box(rng, width, height) or (0, 0, width, height)
        assert_same_tables(pillow_stretches((height, width), new_sizes, [(upper, lower), (left, right)]), filter)
