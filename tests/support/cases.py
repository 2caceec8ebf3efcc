"""Seeded random calls of each family of ops."""

from typing import NamedTuple

import torch

import cupool

from seeding import pick

# torch is the reference. A GPU machine may have an older one than the test extra, without Lanczos or infinite norms.
IS_RECENT_TORCH = torch.__version__ >= "2.13"


class Case(NamedTuple):
    op: object
    shape: tuple
    options: dict

    def __str__(self):
        return f"{self.op.__name__} of {self.shape} with {self.options}"


def _size(random, rank):
    """Tiny, about a vector, or several vectors and tiles long."""
    limit = pick(random, {1: [4, 40, 700], 2: [4, 20, 90], 3: [3, 9, 20]}[rank])
    return int(random.integers(1, limit + 1))


def _shape(random, rank, may_be_unbatched=False):
    batch = () if may_be_unbatched and random.random() < 0.25 else (pick(random, [1, 2, 3]),)
    return (*batch, pick(random, [1, 2, 3, 3, 4, 5, 8, 20, 33]), *(_size(random, rank) for _ in range(rank)))


def average(random):
    rank = pick(random, [1, 2, 2, 3])
    shape = _shape(random, rank, may_be_unbatched=True)
    windows = [int(random.integers(1, pick(random, [3, 7, size + 2]) + 1)) for size in shape[-rank:]]
    paddings = [int(random.integers(window // 2 + 1)) for window in windows]
    windows = [min(window, size + 2 * pad) for window, size, pad in zip(windows, shape[-rank:], paddings, strict=True)]
    options = {
        "kernel_size": tuple(windows),
        "stride": pick(random, [None, 1, 2, tuple(int(stride) for stride in random.integers(1, 6, rank))]),
        "padding": tuple(paddings),
        "ceil_mode": pick(random, [False, True]),
        "count_include_pad": pick(random, [False, True]),
    }
    if rank > 1:
        options["divisor_override"] = pick(random, [None, None, None, 1, 7, -3])
    return Case(getattr(cupool, f"avg_pool{rank}d"), shape, options)


def adaptive(random):
    rank = pick(random, [1, 2, 2, 3])
    shape = _shape(random, rank, may_be_unbatched=True)
    sizes = tuple(pick(random, [None, 1, 2, _size(random, rank), _size(random, rank)]) for _ in range(rank))
    return Case(getattr(cupool, f"adaptive_avg_pool{rank}d"), shape, {"output_size": pick(random, [1, *[sizes] * 5])})


def global_(random):
    rank = pick(random, [1, 2, 3, 5])
    return Case(cupool.global_avg_pool, _shape(random, rank) if rank < 5 else (2, 3, *_shape(random, 3)[2:], 2, 3), {})


def _resize(random, rank, mode, **options):
    shape = _shape(random, rank)
    if random.random() < 0.6:
        options["size"] = tuple(pick(random, [size, *(_size(random, rank) for _ in range(5))]) for size in shape[2:])
    else:
        factors = [pick(random, [0.2, 1 / 3, 0.5, 0.7, 1.0, 1.05, 2, 3.0, random.uniform(0.1, 3)]) for _ in range(rank)]
        options["scale_factor"] = tuple(f if f * n >= 1 else 1.5 for f, n in zip(factors, shape[2:], strict=True))
        options["recompute_scale_factor"] = pick(random, [None, False, True])
    return Case(cupool.interpolate, shape, {"mode": mode, **options})


def nearest(random):
    return _resize(random, pick(random, [1, 2, 2, 3]), pick(random, ["nearest", "nearest-exact"]))


def area(random):
    return _resize(random, pick(random, [1, 2, 3]), "area")


_FILTERS = [(1, "linear"), (2, "bilinear"), (3, "trilinear"), (2, "bicubic")]


def filtered(random):
    return _resize(random, *pick(random, _FILTERS), align_corners=pick(random, [None, False, True]))


def antialiased(random):
    rank, mode = pick(random, _FILTERS + [(2, "lanczos")] * IS_RECENT_TORCH)
    aligned = mode != "lanczos" and pick(random, [False, False, True])
    return _resize(random, rank, mode, align_corners=aligned, antialias=True)


FAMILIES = [average, adaptive, global_, nearest, area, filtered, antialiased]


def _dilated(random):
    rank = pick(random, [1, 2, 2, 3])
    shape = _shape(random, rank, may_be_unbatched=True)
    axes = []
    for size in shape[-rank:]:
        while True:
            window = int(random.integers(1, pick(random, [3, 3, 7, size + 2]) + 1))
            padding, dilation = int(random.integers(window // 2 + 1)), pick(random, [1, 1, 1, 2, 3])
            if (window - 1) * dilation < size + 2 * padding:
                break
        axes.append((window, pick(random, [1, 2, 2, 3, window]), padding, dilation))
    options = dict(zip(["kernel_size", "stride", "padding", "dilation"], zip(*axes, strict=True), strict=True))
    return rank, shape, options | {"ceil_mode": pick(random, [False, True])}


def maximum(random):
    rank, shape, options = _dilated(random)
    return Case(getattr(cupool, f"max_pool{rank}d"), shape, options)


def adaptive_maximum(random):
    case = adaptive(random)
    return case._replace(op=getattr(cupool, case.op.__name__.replace("avg", "max")))


def global_maximum(random):
    return global_(random)._replace(op=cupool.global_max_pool)


def lp(random):
    rank, shape, options = _dilated(random)
    window = tuple(map(min, options["kernel_size"], shape[-rank:]))
    options = {
        "norm_type": pick(random, [1, 2, 2, 3, 4, 0.5, 1.7, -1] + [float("inf"), -float("inf")] * IS_RECENT_TORCH),
        "kernel_size": window if rank > 1 else window[0],  # torch takes no tuple for one axis
        "stride": options["stride"],
        "ceil_mode": options["ceil_mode"],
    }
    return Case(getattr(cupool, f"lp_pool{rank}d"), shape, options)


MAXIMA = [maximum, adaptive_maximum, global_maximum]
