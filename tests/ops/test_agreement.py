"""Every op agrees with the reference, forward and backward, over shapes, options, dtypes and strides."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cupool

import cases
import layouts
from devices import base_of
from reference import AVERAGED, COPIED, Reference, random_values
from seeding import ROUNDS, naming, pick, seeded
from sum_checks import check_random


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize(
    ("family", "dtype"),
    [(family, dtype.name) for family in cases.FAMILIES for dtype in (COPIED if family is cases.nearest else AVERAGED)],
)
def test_dense_arrays_of_every_dtype(backend, family, dtype, layout):
    random = seeded(family, dtype, layout)
    for _ in range(ROUNDS * (24 if dtype == "float32" else 6)):
        check_random(backend, family, random, dtype, layout, layout)


@pytest.mark.parametrize("layout", layouts.ALL)
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_any_strides(backend, family, layout):
    random = seeded(family, layout)
    for dtype in ["float32", "float32", "float32", "float16", "uint8"] * ROUNDS:
        check_random(backend, family, random, dtype, layout, pick(random, layouts.ALL))


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_inf_and_nan_reach_only_what_depends_on_them(backend, family, layout):
    random = seeded(family, layout, "inf")

    def spoil(values):
        # One kind at a time: whether inf - inf arises depends on the order of the axes.
        values.flat[random.integers(values.size, size=3)] = np.nan
        values[..., :1].flat[0] = np.nan
        return values

    def one_inf(values):
        values.flat[random.integers(values.size)] = np.inf
        return values

    for _ in range(6 * ROUNDS):
        check_random(backend, family, random, "float32", layout, layout, spoil)
        check_random(backend, family, random, "float32", layout, layout, one_inf)


@pytest.mark.parametrize("layout", layouts.WRITABLE)
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_out_of_any_strides_is_filled_and_nothing_around_it(backend, family, layout):
    random = seeded(family, layout, "out")
    for dtype in ["float32", "float32", "uint8"] * ROUNDS:
        case = family(random)
        reference = Reference(case.op, case.shape, **case.options)
        x = pick(random, layouts.DENSE)(random_values(random, case.shape, dtype))
        view = layout(layouts.poisoned(reference.output_shape, dtype), random)
        whole = backend.put(base_of(view))
        offset = view.ctypes.data - base_of(view).ctypes.data
        out = view if backend.xp is np else backend.xp.ndarray(view.shape, dtype, whole.data + offset, view.strides)

        with naming(case, dtype):
            assert case.op(backend.put(x), **case.options, out=out) is out
            reference.assert_forward(x, backend.get(out))
            after = backend.get(whole).copy()
            np.ndarray(view.shape, dtype, after, offset, view.strides)[...] = layouts.poisoned((), dtype)
            assert after.tobytes() == layouts.poisoned(after.shape, dtype).tobytes()


def is_torch_an_oracle(case, output_shape):
    options = case.options
    if options.get("antialias") and (len(case.shape) != 4 or output_shape[-1] == 1):
        return False
    if "scale_factor" in options and any(np.equal(case.shape[2:], output_shape[2:])):
        return False
    return case.op is not cupool.avg_pool3d or all(np.greater_equal(case.shape[-3:], options["kernel_size"]))


@pytest.mark.parametrize("family", [cases.average, cases.adaptive, cases.area, cases.filtered, cases.antialiased])
def test_the_reference_is_torch_in_float64(family):
    random = seeded(family, "torch")
    compared = 0
    for _ in range(80):
        case = family(random)
        reference = Reference(case.op, case.shape, **case.options)
        if not is_torch_an_oracle(case, reference.output_shape):
            continue
        if case.op is cupool.adaptive_avg_pool1d and case.options["output_size"] == (None,):
            continue  # torch takes None only from two axes on
        x = torch.tensor(random_values(random, case.shape, "float64"), requires_grad=True)
        y = getattr(F, case.op.__name__)(x, **case.options)
        grad_y = random_values(random, y.shape, "float64")
        with naming(case):
            reference.assert_forward(x.detach().numpy(), y.detach().numpy())
            reference.assert_backward(grad_y, torch.autograd.grad(y, x, torch.tensor(grad_y))[0].numpy())
        compared += 1
    assert compared >= 30


def test_the_reference_refuses_an_error_of_twice_the_tolerance():
    x = np.ones((1, 1, 4, 4), np.float32)
    with pytest.raises(AssertionError, match="4 of 4 are wrong"):
        Reference(cupool.avg_pool2d, x.shape, 2).assert_forward(x, np.full((1, 1, 2, 2), 1 + 4e-6, np.float32))
