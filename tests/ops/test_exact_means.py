"""An average of integers is the exact mean, with ties to even, on every back end."""

import itertools

import numpy as np
import pytest

import cupool

import layouts
from devices import Cpu
from seeding import seeded

DTYPES = ["uint8", "uint16", "int16"]


def noise(random, shape, dtype):
    """Half of the arrays lie at the far end of their range, where a float's last place is coarsest."""
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if random.random() < 0.5 else (limits.max - 3, limits.max)
    return random.integers(low, high, shape, dtype, endpoint=True)


def sliding(size, window, stride, padding=0, dilation=1, counts_padding=True):
    """The inputs of each window, and what divides its sum."""
    reach = (window - 1) * dilation + 1
    starts = range(-padding, size + padding - reach + 1, stride)
    inputs = [[i for i in range(start, start + reach, dilation) if 0 <= i < size] for start in starts]
    return inputs, [window if counts_padding else len(each) for each in inputs]


def adaptive(size, outputs):
    inputs = [list(range(i * size // outputs, -(-(i + 1) * size // outputs))) for i in range(outputs)]
    return inputs, [len(each) for each in inputs]


def exact_means(x, windows, divisor=None):
    """In integers alone. `windows` has an entry for each of the last axes."""
    sums, divisors = x.astype(np.int64), np.int64(1)
    for axis, (inputs, counts) in enumerate(windows, x.ndim - len(windows)):
        sums = np.stack([sums.take(each, axis).sum(axis) for each in inputs], axis)
        divisors = np.multiply.outer(divisors, counts)
    if divisor:
        sums, divisors = sums * np.sign(divisor), abs(divisor)
    below, rest = np.divmod(sums, divisors)
    means = below + ((2 * rest > divisors) | ((2 * rest == divisors) & (below % 2 == 1)))
    return means.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)


def check(backend, x, expected, op, *args, layout=layouts.contiguous, **kwargs):
    result = backend.get(op(backend.put(layout(x)), *args, **kwargs))
    np.testing.assert_array_equal(result, expected, f"{x.shape} {layout.__name__} {args} {kwargs}", strict=True)


@pytest.mark.parametrize("layout", layouts.DENSE)
def test_the_ties_of_a_window_of_six_go_to_even(backend, layout):
    x = seeded("six").integers(256, size=(1, 3, 40, 120), dtype=np.uint8)
    check(backend, x, exact_means(x, [sliding(40, 2, 2), sliding(120, 3, 3)]), cupool.avg_pool2d, (2, 3), layout=layout)


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_windows(backend, dtype):
    random = seeded("windows", dtype)
    for _ in range(3 if backend.name == "cuda" else 120):
        rank = random.choice([1, 2, 2, 3, 3, 4])
        window = random.integers(1, random.choice([4, 8, [300, 40, 14, 5][rank - 1]]), rank, endpoint=True).tolist()
        stride = [random.choice([1, 2, each]).item() for each in window]
        padding = [random.choice([0, each // 2]).item() for each in window]
        dilation = random.choice([1, 1, 1, 2], rank).tolist()
        sizes = [k * d + int(random.integers([200, 40, 9, 4][rank - 1])) for k, d in zip(window, dilation, strict=True)]
        counts_padding = bool(random.integers(2))
        x = noise(random, (1, random.choice([1, 2, 3, 20]), *sizes), dtype)
        windows = list(map(sliding, sizes, window, stride, padding, dilation, itertools.repeat(counts_padding)))
        options = {"axes": tuple(range(2, x.ndim)), "dilation": dilation, "count_include_pad": counts_padding}
        layout = random.choice([*layouts.DENSE, layouts.cropped, layouts.reversed_])
        options |= {"window": window, "stride": stride, "padding": padding}
        check(backend, x, exact_means(x, windows), cupool.avg_pool, layout=layout, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("window", [(2, 9), (10, 12), (16, 17), (40, 6), (50, 60), (256, 256), (257, 30), (200, 400)])
def test_box_filters(dtype, window):
    """Their sums outgrow a float's 24 bits, then 31, and at last 32."""
    random = seeded("boxes", dtype, window)
    for counts_padding, channels in [(False, 1), (True, 3), (False, 2)]:
        sizes, padding = [each + 20 for each in window], [each // 2 * (channels > 1) for each in window]
        x = noise(random, (1, channels, *sizes), dtype)
        x[..., : window[0] // 2, :] = np.iinfo(dtype).min if channels == 2 else x[..., : window[0] // 2, :]
        windows = list(map(sliding, sizes, window, (1, 1), padding, (1, 1), (counts_padding,) * 2))
        options = {"stride": 1, "padding": padding, "count_include_pad": counts_padding}
        check(
            Cpu("native"),
            x,
            exact_means(x, windows),
            cupool.avg_pool2d,
            window,
            layout=layouts.channels_last,
            **options,
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_adaptive_windows(backend, dtype):
    random = seeded("adaptive", dtype)
    for _ in range(2 if backend.name == "cuda" else 60):
        rank = random.integers(1, 4)
        sizes, outputs = (random.integers(1, most, rank).tolist() for most in ([3000, 300, 40][rank - 1], 12))
        x = noise(random, (2, random.choice([1, 3, 9]), *sizes), dtype)
        op = getattr(cupool, f"adaptive_avg_pool{rank}d")
        expected = exact_means(x, list(map(adaptive, sizes, outputs)))
        check(backend, x, expected, op, outputs, layout=random.choice(layouts.DENSE))


@pytest.mark.parametrize("dtype", DTYPES)
def test_divisor_override(backend, dtype):
    random = seeded("override", dtype)
    for divisor in [-6, 10] if backend.name == "cuda" else [-6, -1, 1, 3, 6, 10, 16, 98, 1000, 2**26 + 2]:
        for op, rank in [(cupool.avg_pool2d, 2), (cupool.avg_pool3d, 3)]:
            x = noise(random, (1, 2, *(13,) * rank), dtype) // random.choice([1, 50]).item()
            check(backend, x, exact_means(x, [sliding(13, 3, 2)] * rank, divisor), op, 3, 2, divisor_override=divisor)


@pytest.mark.parametrize("layout", [*layouts.DENSE, layouts.cropped])
@pytest.mark.parametrize("dtype", DTYPES)
def test_long_sums_at_a_tie_and_next_to_it(backend, dtype, layout):
    for rows, columns in [(6, 5), (18, 25), (330, 410)]:
        # The three channels' sums are one below a tie, at it, and one above.
        x = np.full((2, 3, rows * columns), np.iinfo(dtype).max - 2, dtype)
        x[1] += 1
        for channel in range(3):
            x[:, channel, : rows * columns // 2 + channel - 1] += 1
        x = x.reshape(2, 3, rows, columns)
        expected = exact_means(x, [adaptive(rows, 1), adaptive(columns, 1)])
        check(backend, x, expected, cupool.adaptive_avg_pool2d, 1, layout=layout)
        twice = np.concatenate([x, x], -1)
        check(backend, twice, expected.repeat(2, -1), cupool.avg_pool2d, (rows, columns), layout=layout)
