"""Check a max against torch: its values and indices exactly, and its gradient by those indices."""

import math

import numpy as np
import torch
import torch.nn.functional as F

import cupool

import layouts
from reference import FLOATS, assert_within_tolerance, random_values
from seeding import naming, pick


def spatial_rank(case):
    return len(case.shape) - 2 if case.op is cupool.global_max_pool else int(case.op.__name__[-2])


def flat(array, rank):
    return array.reshape(-1, math.prod(array.shape[-rank:]))


def expected_maxima(case, x):
    """torch chooses among the elements' ranks, which float64 holds exactly even for 64-bit integers."""
    rank = spatial_rank(case)
    is_float = x.dtype in FLOATS
    keys = x.astype(np.float64) if is_float else np.unique(x, return_inverse=True)[1].reshape(x.shape) * 1.0
    keys = torch.tensor(np.ascontiguousarray(keys))
    if case.op is cupool.global_max_pool:
        indices = F.adaptive_max_pool1d(keys.flatten(2), 1, True)[1].reshape(*x.shape[:2], *[1] * rank).numpy()
    else:
        options = dict(case.options)
        if isinstance(options.get("output_size"), tuple):
            options["output_size"] = [m or n for m, n in zip(options["output_size"], x.shape[-rank:], strict=True)]
        function = getattr(F, case.op.__name__)
        indices = function(keys, **options, return_indices=True)[1].numpy()
        is_empty = function(torch.zeros_like(keys), **options, return_indices=True)[0].numpy() < 0
        indices = np.where(is_empty, -1, indices)
    values = np.take_along_axis(flat(x, rank), flat(indices, rank), 1).reshape(indices.shape)
    return np.where(indices < 0, np.array(-np.inf if is_float else np.iinfo(x.dtype).min, x.dtype), values), indices


def assert_routed(grad_y, indices, grad_x, rank):
    sums = np.zeros((2, len(flat(grad_x, rank)), flat(grad_x, rank).shape[1] + 1))
    for total, values in zip(sums, (flat(grad_y, rank).astype(np.float64), 1), strict=True):
        np.add.at(total, (np.arange(len(total))[:, None], flat(indices, rank)), values)
    expected, counts = sums[..., :-1].reshape(2, *grad_x.shape)
    assert_within_tolerance(grad_x, expected, counts * float(np.abs(grad_y).max()), grad_y.dtype)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wide = np.float64 if actual.dtype in FLOATS else actual.dtype
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))


def troubled_values(random, shape, dtype):
    """Often full of ties, of the lowest value or of NaNs."""
    values = random_values(random, shape, dtype)
    trouble = pick(random, ["none", "ties", "lowest", "nan"])
    if trouble == "ties":
        values = values.flat[random.integers(min(3, values.size), size=shape)]
    elif trouble == "lowest":
        values[random.random(shape) < 0.8] = -np.inf if values.dtype in FLOATS else np.iinfo(dtype).min
    elif trouble == "nan" and values.dtype in FLOATS:
        values[random.random(shape) < pick(random, [0.002, 0.2])] = np.nan
    return values


def check(backend, case, x, random, grad_layout):
    expected, indices = expected_maxima(case, x)
    on_device = backend.put(x)
    y = case.op(on_device, **case.options)
    assert_same(backend.get(y), expected)
    layouts.assert_dense_like(y, x)
    forms = [{}] if case.op is cupool.global_max_pool else [{}, {"return_indices": True}]
    for form in forms[1:]:
        for result, right in zip(case.op(on_device, **case.options, **form), (expected, indices), strict=True):
            assert_same(backend.get(result), right)
            layouts.assert_dense_like(result, x)
    if x.dtype not in FLOATS:
        return
    grad_y = grad_layout(random_values(random, y.shape, x.dtype), random)
    for form in forms:
        result, pullback = cupool.vjp(case.op, on_device, **case.options, **form)
        assert_same(backend.get(result[0] if form else result), expected)
        grad_x = pullback(backend.put(grad_y))
        assert_routed(grad_y, indices, backend.get(grad_x), spatial_rank(case))
        layouts.assert_dense_like(grad_x, x)


def check_random(backend, family, random, dtype, layout, grad_layout):
    case = family(random)
    with naming(case, dtype, layout, grad_layout):
        check(backend, case, layout(troubled_values(random, case.shape, dtype), random), random, grad_layout)
