"""Tap tables for the tests of tables and of kernels."""

from cupool._tables.resampling import filtered_taps


def clamped_taps(in_size, out_size, grid, filter, outputs=None):
    return filtered_taps(in_size, out_size, grid, filter, grid.unit, True, outputs)


def antialiased_taps(in_size, out_size, grid, filter, outputs=None):
    return filtered_taps(in_size, out_size, grid, filter, grid.filter_width(True), False, outputs)
