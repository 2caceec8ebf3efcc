"""Tap tables on their own: ranges, transposes, and coordinates on axes too long for floats."""

from fractions import Fraction

import numpy as np
import pytest

from cupool._tables import filters
from cupool._tables.pooling import Window, adaptive_taps, window_taps
from cupool._tables.resampling import Grid, nearest_taps, size_ratio

from filter_tables import antialiased_taps, clamped_taps

BUILDERS = {
    "window": lambda n, m, **range_: window_taps(
        n, Window(3, 2, 1, 1).out_size(n, True), Window(3, 2, 1, 1), False, None, **range_
    ),
    "adaptive": adaptive_taps,
    "nearest": lambda n, m, **range_: nearest_taps(n, m, None, True, **range_),
    "cubic": lambda n, m, **range_: clamped_taps(n, m, Grid.of_pixel_centres(n, m), filters.SHARP_CUBIC, **range_),
    "lanczos": lambda n, m, **range_: antialiased_taps(n, m, Grid.of_pixel_centres(n, m), filters.LANCZOS3, **range_),
}
SIZES = [(1, 5), (5, 2), (7, 21), (21, 7), (50, 3), (13, 17)]


def dense(taps):
    matrix = np.zeros((taps.out_size, taps.in_size))
    for row, first, count, offset in zip(matrix, taps.first, taps.count, taps.offset, strict=True):
        row[first : first + count] = taps.weights[offset + np.arange(count) * taps.step]
    return matrix


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", BUILDERS)
def test_the_transpose_is_exact_and_no_run_ends_in_a_zero(name, sizes):
    taps = BUILDERS[name](*sizes)
    np.testing.assert_array_equal(dense(taps.transposed()), dense(taps).T)
    np.testing.assert_array_equal(dense(taps.transposed().transposed()), dense(taps))
    for table in (taps, taps.transposed()):
        assert (table.first >= 0).all() and (table.first + table.count <= table.in_size).all()
        for row, first, count in zip(dense(table), table.first, table.count, strict=True):
            assert count == 0 or (row[first] != 0 and row[first + count - 1] != 0)


@pytest.mark.parametrize("name", BUILDERS)
def test_a_range_of_outputs_is_those_rows_of_the_whole_table(name):
    whole = dense(BUILDERS[name](31, 17))
    np.testing.assert_allclose(dense(BUILDERS[name](31, 17, outputs=range(5, 11))), whole[5:11], rtol=1e-15)


def test_a_window_and_its_transpose_store_one_weight_for_each_window():
    window = Window(10_000, 1, 0, 0)
    taps = window_taps(20_000, window.out_size(20_000, False), window, True, None)
    assert len(taps.weights) == len(taps.transposed().weights) == 10_001


@pytest.mark.parametrize("filter", [filters.CUBIC, filters.SHARP_CUBIC, filters.LANCZOS3])
def test_filters_are_exactly_zero_at_whole_distances(filter):
    distances = np.arange(1.0 - filter.support, filter.support)
    np.testing.assert_array_equal(filter.function(distances), distances == 0)


def test_a_scale_factor_that_stands_for_a_fraction_is_that_fraction():
    assert size_ratio(10, 3, 1 / 3, False) == (3, 1)
    assert size_ratio(10, 20, 2.05, False) == (20, 41)
    assert size_ratio(10, 31, np.pi, False) == (1.0, np.pi)


def test_the_end_of_the_longest_axis_has_exact_coordinates():
    n, m = 2**31 - 1, 2**30 + 7
    last = range(m - 50, m)
    centres = [Fraction((2 * i + 1) * n, 2 * m) for i in last]
    assert nearest_taps(n, m, None, True, last).first.tolist() == [int(centre) for centre in centres]
    assert nearest_taps(n, m, None, False, last).first.tolist() == [i * n // m for i in last]
    assert adaptive_taps(n, m, last).first.tolist() == [i * n // m for i in last]
    linear = clamped_taps(n, m, Grid.of_pixel_centres(n, m), filters.LINEAR, last)
    assert linear.first.tolist() == [int(centre - Fraction(1, 2)) for centre in centres]
    second_weights = [float((centre - Fraction(1, 2)) % 1) for centre in centres]
    np.testing.assert_allclose(linear.weights[linear.offset + 1], second_weights, rtol=1e-14)
