"""Each instruction set's powers and other maps of elements, against NumPy."""

import math

import numpy as np
import pytest

from cupool._backends import numpy as plain
from cupool._backends.interface import Elementwise
from cupool._base.dtypes import FLOATS, encode

from native_cases import (
    FILLER,
    _extension,
    as_float64,
    assert_close,
    axes_of,
    each_instruction_set,
    filler_like,
    random_batch,
    random_view,
)
from seeding import log_uniform, pick

EXPONENTS = [0, 1, 2, 3, 6, 7, 8, -1, -2, -3, 0.5, -0.5, 1.5, 2.5, 1 / 3, -2 / 3, 1e-3, 3.9, 17.3, 101, 1e20, -math.inf]


def mapped(instruction_set, source, target, factors, *description):
    elementwise = Elementwise(axes_of(source, target, target if factors is None else factors), *description)
    _extension.map_elements(instruction_set, elementwise)[0](source, target, *[factors][: factors is not None], None, 0)
    return target


@each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_are_those_of_c_over_the_whole_range(instruction_set, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(256, size=2000 * limits.bits // 8, dtype=np.uint8).view(dtype)
    corners = np.array([0, 1, 2, 0.5, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    bases = np.concatenate([any_bits[~np.isnan(any_bits)], rng.uniform(-3, 3, 2000).astype(dtype), corners, -corners])
    for exponent in EXPONENTS:
        with np.errstate(all="ignore"):
            # An array of exponents, or NumPy takes a square root for 0.5.
            expected = np.power(bases.astype(np.float64), np.full(len(bases), exponent, np.float64)).astype(dtype)
        if abs(exponent) == 0.5:
            expected[bases == -np.inf] = np.nan
        result = mapped(instruction_set, bases, np.empty_like(bases), None, dtype, dtype, None, "power", exponent)
        tolerance = {"rtol": 4e-7 if dtype == "float32" else 1e-12, "atol": 2 * limits.smallest_subnormal}
        np.testing.assert_allclose(result, expected, **tolerance, err_msg=str(exponent))
        assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all(), exponent


@each_instruction_set
def test_map_elements(instruction_set):
    for rng in map(np.random.default_rng, range(100)):
        shape = (*random_batch(rng, 20), log_uniform(rng, pick(rng, [30, 5000])))
        stored = pick(rng, FLOATS)
        dtypes = [stored if stored == "float64" else pick(rng, [stored, "float32"]) for _ in range(3)]
        (source, _), (target, memory), (factors, _) = (random_view(rng, shape, d, rng.random() < 0.5) for d in dtypes)
        for array, dtype in ((source, dtypes[0]), (factors, dtypes[2])):
            array[...] = encode(rng.uniform(0.1, 4, shape) * rng.choice([-1, 0, 1, 1], shape), dtype)
        if rng.random() < 0.5:
            factors = dtypes[2] = None
        function = (
            pick(rng, ["power", "power_or_zero", "abs", "sign"]),
            pick(rng, [2, 3, -0.5, 0.3]),
            pick(rng, [1, -1]),
        )
        result = mapped(instruction_set, source, target, factors, *dtypes, *function).copy()
        target[...] = filler_like(target)
        assert (memory == FILLER).all()

        wide = [as_float64(source, dtypes[0]), np.empty(shape)] + [as_float64(factors, d) for d in dtypes[2:] if d]
        exact = Elementwise(axes_of(*wide[:2], wide[-1]), "float64", "float64", dtypes[2] and "float64", *function)
        with np.errstate(all="ignore"):
            plain.map_elements(exact).run(*wide, None, 0)
        assert_close(result, wide[1], np.abs(wide[1]), dtypes[1], (shape, dtypes, function))
