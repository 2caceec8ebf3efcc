"""torch tensors: no copies, autograd of any order, and the exchange with arrays."""

import cupy
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import cupool
from cupool.torch import from_array, to_array

import layouts
import simulated_gpu
from reference import AVERAGED, FLOATS, Reference, random_values

CALLS = [
    (cupool.avg_pool2d, (2, 2, 5, 6), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    (cupool.adaptive_avg_pool3d, (2, 4, 3, 5), {"output_size": (3, 2, 4)}),
    (cupool.global_avg_pool, (2, 3, 4, 5), {}),
    (cupool.interpolate, (1, 2, 4, 5), {"scale_factor": 1.7}),
    (cupool.interpolate, (1, 2, 7, 5), {"size": (3, 8), "mode": "lanczos", "antialias": True}),
]
X = random_values(np.random.default_rng(0), (2, 3, 8, 6), "float32")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and (simulated_gpu.is_active() or not torch.cuda.is_available()):
        pytest.skip("CUDA tensors need a real GPU and torch's CUDA build")
    return request.param


def host(tensor):
    return to_array(tensor.detach().cpu())


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("dtype", AVERAGED, ids=str)
def test_values_gradients_and_layout(device, dtype, layout):
    random = np.random.default_rng(0)
    values = layout(random_values(random, X.shape, dtype))
    x = from_array(values).to(device).requires_grad_(dtype in FLOATS)
    memory_format = torch.channels_last if layout is layouts.channels_last else torch.contiguous_format
    reference = Reference(cupool.interpolate, X.shape, (5, 9), mode="bilinear")

    y = cupool.interpolate(x, (5, 9), mode="bilinear")
    assert type(y) is torch.Tensor and y.device == x.device and y.is_contiguous(memory_format=memory_format)
    reference.assert_forward(values, host(y))
    if dtype in FLOATS:
        grad_y = random_values(random, y.shape, dtype)
        (grad_x,) = torch.autograd.grad(y, x, from_array(grad_y).to(device))
        assert grad_x.is_contiguous(memory_format=memory_format)
        reference.assert_backward(grad_y, host(grad_x))


@pytest.mark.parametrize(("op", "shape", "options"), CALLS)
def test_first_and_second_gradients_in_both_modes(device, op, shape, options):
    x = torch.tensor(random_values(np.random.default_rng(0), shape, "float64"), device=device, requires_grad=True)

    def squared(x):
        return op(x, **options) ** 2

    assert torch.autograd.gradcheck(squared, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(squared, x, check_fwd_over_rev=True)


def test_a_tangent_is_carried_where_no_gradient_is_required():
    x = torch.tensor(X)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(cupool.avg_pool2d(forward_ad.make_dual(x, x * 2), 2)).tangent
    torch.testing.assert_close(tangent, cupool.avg_pool2d(x * 2, 2))


def test_a_result_can_be_changed_in_place_and_summed():
    x = torch.ones(1, 2, 4, 4, requires_grad=True)
    cupool.avg_pool2d(x, 2).mul_(8).sum().backward()  # sum's gradient has strides of 0
    assert (x.grad == 2).all()


def test_plans_and_pullbacks_take_tensors(device):
    x = torch.tensor(X, device=device, requires_grad=True)
    plan = cupool.plan(cupool.avg_pool2d, x, 2)
    y, pullback = cupool.vjp(cupool.avg_pool2d, x, 2)
    ones = torch.ones_like(y)
    for grad_x in (pullback(ones), plan.backward(ones), torch.autograd.grad(plan(x), x, ones)[0]):
        assert type(grad_x) is torch.Tensor and (grad_x == 0.25).all()


def test_out_is_written_in_place_and_autograd_knows():
    weight, out = torch.ones(1, requires_grad=True), torch.zeros(2, 3, 4, 3)
    product = (weight * out).sum()
    assert cupool.avg_pool2d(torch.tensor(X), 2, out=out) is out
    np.testing.assert_array_equal(out.numpy(), cupool.avg_pool2d(X, 2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_out_is_refused_with_gradients_or_lazy_negation():
    x, out = torch.tensor(X), torch.zeros(2, 3, 4, 3)
    with pytest.raises(ValueError, match="out cannot be used when the input requires grad"):
        cupool.avg_pool2d(x.clone().requires_grad_(), 2, out=out)
    with pytest.raises(ValueError, match="out requires grad"):
        cupool.avg_pool2d(x, 2, out=out.clone().requires_grad_())
    with pytest.raises(ValueError, match="out is lazily negated"):
        cupool.avg_pool2d(x, 2, out=torch.complex(out, out).conj().imag)
    assert not out.any()


def test_lazy_negation_is_resolved():
    negated = torch.complex(torch.tensor(X), torch.tensor(X)).conj().imag
    assert negated.is_neg()
    np.testing.assert_array_equal(cupool.avg_pool2d(negated, 1).numpy(), -X)
    np.testing.assert_array_equal(to_array(negated), -X)


def test_defaults_of_torch_do_not_change_the_result():
    x = torch.tensor(X)
    with torch.device("meta"), torch.inference_mode():
        y = cupool.avg_pool2d(x, 2)
    np.testing.assert_array_equal(y.numpy(), cupool.avg_pool2d(X, 2))


def test_tensors_without_plain_memory_are_refused():
    with pytest.raises(TypeError, match="input is a sparse"):
        cupool.avg_pool2d(torch.tensor(X).to_sparse(), 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.bool])
def test_the_exchange_shares_memory_and_keeps_strides(device, dtype):
    tensor = torch.zeros(2, 3, 4, 5, dtype=dtype, device=device).permute(0, 3, 1, 2)[:, 1:]
    array = to_array(tensor)
    assert type(array) is (np.ndarray if device == "cpu" else cupy.ndarray)
    assert f"torch.{array.dtype}" == str(dtype)
    back = from_array(array)
    assert (back.data_ptr(), back.stride(), back.dtype) == (tensor.data_ptr(), tensor.stride(), dtype)


def test_an_array_that_a_tensor_cannot_stand_for_is_refused():
    for array, message in [
        (X[::-1], "negative strides"),
        (np.broadcast_to(X, X.shape), "read-only"),
        (X.astype(">f4"), "byte order"),
    ]:
        with pytest.raises(ValueError, match=f"from_array: array .*{message}"):
            from_array(array)
    np.testing.assert_array_equal(from_array(X[:1][::-1]).numpy(), X[:1])


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(("op", "arguments"), [(cupool.max_pool2d, (2,)), (cupool.lp_pool2d, (2, 2))])
def test_the_pullback_of_a_nonlinear_op_on_tensors(device, op, arguments, requires_grad):
    y, pullback = cupool.vjp(op, torch.tensor(X, device=device, requires_grad=requires_grad), *arguments)
    expected, expected_pullback = cupool.vjp(op, X, *arguments)
    assert y.requires_grad == requires_grad
    np.testing.assert_allclose(host(pullback(y)), expected_pullback(expected), atol=1e-5)
