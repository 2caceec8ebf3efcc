"""The registered operators under autograd, torch.func, autocast, torch.compile and torch.export."""

import io
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch import config as aot_config
from torch._inductor import config as inductor_config
from torch.utils._python_dispatch import TorchDispatchMode

import cupool
from cupool._adapters.torch.operators import OPERATORS

from lp_reference import assert_lp_derivatives, assert_lp_derivatives_of_wide_windows


def unpool(library, x):
    return library.max_unpool2d(*library.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[-2:])


# Each takes cupool or torch.nn.functional.
CALLS = {
    "average": lambda library, x: library.avg_pool2d(x, 3, 2, 1, True, False),
    "adaptive average": lambda library, x: library.adaptive_avg_pool2d(x, (3, None)),
    "whole window": lambda library, x: library.avg_pool2d(x, x.shape[2:]),
    "nearest": lambda library, x: library.interpolate(x, scale_factor=2.0),
    "bicubic": lambda library, x: library.interpolate(x, scale_factor=0.75, mode="bicubic"),
    "max": lambda library, x: library.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "adaptive max": lambda library, x: library.adaptive_max_pool2d(x, 2),
    "lp": lambda library, x: library.lp_pool2d(x, 3, 2, 1),
    "largest magnitude": lambda library, x: library.lp_pool2d(x - 1, float("inf"), 2),
    "unpool": unpool,
}
# These have no twin in torch.
OWN_CALLS = [
    lambda x: cupool.resize(x, (3, 5), axes=(0, 2), filter="cubic", box=[(0.5, 2), (0, 3.25)]),
    lambda x: cupool.avg_pool(x, 2, axes=2, stride=1, padding="same", dilation=2),
    lambda x: cupool.max_pool(x, 2, axes=(2, 0), stride=1, padding=[(1, 0), 0]),
]
MEASUREMENT_CALLS = [
    lambda x: cupool.sum_pool(x, 3, axes=3, ceil_mode=True),
    lambda x: cupool.blur_pool(x, 3, axes=(2, 3)),
    lambda x: cupool.scipy.zoom(x, (1, 1, 1.5, 0.5)),
    lambda x: cupool.resize(x, 5, axes=3, nodata=-1),
    *(partial(pool, window=2, axes=3, nodata=-1) for pool in (cupool.avg_pool, cupool.max_pool, cupool.sum_pool)),
]
LABEL_CALLS = [
    lambda x: cupool.resize_labels((4 * x).int(), (7, 3), axes=(2, 3)),
    lambda x: cupool.resize_argmax(x, (7, 9), axes=(2, 3), class_axis=1, filter="cubic"),
    lambda x: cupool.resize_argmax(x, 3, axes=1, class_axis=-1, dtype=torch.uint8),
]
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def sample(*shape, dtype=torch.float64, last=False):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=dtype) + 0.5
    return x.contiguous(memory_format=torch.channels_last) if last else x


@pytest.fixture(autouse=True)
def fresh_compiler():
    """torch's caches on disk do not notice a change in an operator's Python kernels."""
    torch.compiler.reset()
    with aot_config.patch(enable_autograd_cache=False), inductor_config.patch(fx_graph_cache=False):
        yield


@pytest.fixture(scope="module")
def operator_calls():
    """A call of each operator, as the first two orders of gradient make them."""
    calls = {}

    class Collect(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "cupool":
                calls.setdefault(operator, args)
            return operator(*args, **kwargs or {})

    x = sample(2, 2, 4, 6, last=True).requires_grad_()
    with Collect():
        for call in [*(partial(each, cupool) for each in CALLS.values()), *OWN_CALLS, *MEASUREMENT_CALLS]:
            call(x.detach())
            torch.autograd.grad(call(x).square().sum(), x, create_graph=True)[0].sum().backward()
        for call in LABEL_CALLS:
            call(x.detach())
    return calls


@pytest.mark.parametrize("name", [*(operator.name for operator in OPERATORS.values()), "lp_pool_derivative"])
def test_opcheck_gradcheck_and_gradgradcheck(operator_calls, name):
    operator = getattr(torch.ops.cupool, name).default
    args = [
        each.detach().clone().requires_grad_(each.is_floating_point()) if isinstance(each, torch.Tensor) else each
        for each in operator_calls[operator]
    ]
    torch.library.opcheck(operator, args)
    if name in ("resize_labels", "resize_argmax"):
        assert not operator(*args).requires_grad
        return
    assert torch.autograd.gradcheck(operator, args, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(operator, args, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("last", [False, True], ids=["contiguous", "channels_last"])
def test_labels_from_tensors_that_require_grad_are_mapped_or_are_compiled(last):
    def labels(x):
        return [call(x) for call in LABEL_CALLS]

    compiled = torch.compile(labels, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape in (2, 3, 4, 6), (3, 5, 6, 8):
        x = sample(*shape, last=last)
        expected = [
            torch.from_numpy(cupool.resize_labels((4 * x.numpy()).astype("int32"), (7, 3), axes=(2, 3))),
            cupool.resize(x, (7, 9), axes=(2, 3), filter="cubic").argmax(1),
            cupool.resize(x, 3, axes=1).argmax(-1).byte(),
        ]
        eager = labels(x)
        for results in eager, labels(x.requires_grad_()), labels(x), compiled(x):
            torch.testing.assert_close(results, expected)
            assert [each.stride() for each in results] == [each.stride() for each in eager]
        mapped = torch.func.vmap(labels, 2)(torch.stack([x * 0, x], 2))
        torch.testing.assert_close([each[1] for each in mapped], expected)


@every_call
def test_func_transforms_nest(call):
    def results(library):
        def loss(x):
            return call(library, x).sin().sum()

        def slope(x):
            return torch.func.jvp(loss, (x,), (x.cos(),))[1]

        x = sample(2, 2, 4, 6)
        many = torch.stack([x, x.flip(3), x * 2], dim=2)
        return [
            torch.func.grad(loss)(x),
            slope(x),
            torch.func.jvp(slope, (x,), (x,))[1],
            torch.func.hessian(loss)(x[:1, :1]),
            torch.func.grad(lambda x: torch.func.grad(slope)(x).square().sum())(x),
            torch.func.vmap(partial(call, library), in_dims=2)(many),
            torch.func.vmap(torch.func.grad(loss), in_dims=2)(many),
        ]

    torch.testing.assert_close(results(cupool), results(F))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [2, 16, 1.5, 0.5, 0.1, -0.5, -2])
def test_lp_derivatives_whose_powers_leave_their_range(p, dtype):
    pool = partial(cupool.lp_pool1d, norm_type=p, kernel_size=3, stride=2, ceil_mode=True)

    def derivatives(*arrays):
        x, grad_y, direction = map(torch.from_numpy, arrays)

        def curvature(x):
            return torch.func.vjp(lambda x: torch.func.vjp(pool, x)[1](grad_y)[0], x)[1](direction)[0]

        return torch.func.jvp(pool, (x,), (direction,))[1], *torch.func.jvp(curvature, (x,), (x,))

    assert_lp_derivatives(derivatives, p, dtype)
    assert_lp_derivatives_of_wide_windows(derivatives, p, dtype)


def test_the_second_gradient_of_an_unpool_adds_up_repeated_indices():
    def results(library):
        x, grad_y = sample(1, 1, 3).requires_grad_(), sample(1, 1, 6).requires_grad_()
        y = library.max_unpool1d(x, torch.tensor([[[1, 1, 4]]]), 2)
        return torch.autograd.grad(torch.autograd.grad(y, x, grad_y, create_graph=True), grad_y, x)

    torch.testing.assert_close(results(cupool), results(F))


@pytest.mark.parametrize(
    ("window", "dtype"), [(3, torch.uint8), (16, torch.uint8), (17, torch.uint16), (257, torch.uint32)]
)
def test_training_keeps_only_the_smallest_positions_and_inference_nothing(window, dtype):
    x, kept = sample(1, 1, window, 2 * window).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.dtype) or t, lambda t: t):
        cupool.max_pool2d(x.detach(), window)
        cupool.max_pool2d(x, window)
        cupool.adaptive_max_pool2d(x, (1, 2))
    assert kept == [dtype, dtype]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_autocast_gives_torchs_dtypes(rank):
    x = sample(1, 1, *[4] * rank, dtype=torch.bfloat16)
    calls = [(f"{name}{rank}d", (2,)) for name in ("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool")]
    calls += [(f"lp_pool{rank}d", (2, 2)), (f"max_unpool{rank}d", (torch.zeros_like(x, dtype=torch.int64), 2))]
    calls += [("interpolate", (2, None, mode)) for mode in ("nearest", "area")]
    with torch.autocast("cpu"):
        for name, args in calls:
            assert getattr(cupool, name)(x, *args).dtype == getattr(F, name)(x, *args).dtype, name


@every_call
def test_deterministic_mode_allows_every_backward(call):
    x = sample(2, 2, 4, 6).requires_grad_()
    expected = torch.autograd.grad(call(F, x).sum(), x)
    torch.use_deterministic_algorithms(True)
    try:
        torch.testing.assert_close(torch.autograd.grad(call(cupool, x).sum(), x), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def everything(x):
    return [call(cupool, x) for call in CALLS.values()] + [cupool.global_avg_pool(x), cupool.global_max_pool(x)]


@pytest.mark.parametrize("last", [False, True])
def test_one_compilation_serves_every_size(last):
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(everything, backend=counter, dynamic=True, fullgraph=True)
    for shape in [(2, 3, 10, 12), (4, 5, 17, 9), (3, 2, 40, 41)]:
        x = sample(*shape, dtype=torch.float32, last=last).requires_grad_()
        results = [[*ys, *torch.autograd.grad(ys, x, ys)] for ys in (compiled(x), everything(x))]
        torch.testing.assert_close(*results, check_stride=True)
    assert counter.frame_count == 1


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_a_compiled_resize_of_a_large_photo(dtype, align_corners, last):
    x = ((sample(1, 3, 2345, 2456, dtype=torch.float32, last=last) - 0.5) * 255).to(dtype)
    options = {"size": (1234, 1345), "mode": "bilinear", "align_corners": align_corners}
    result = torch.compile(lambda x: cupool.interpolate(x, **options), dynamic=True, fullgraph=True)(x)
    eager = cupool.interpolate(x, **options)
    assert torch.equal(result, eager) and result.stride() == eager.stride()
    if dtype == torch.uint8:
        assert (result.int() - F.interpolate(x, **options).int()).abs().max() <= 1


class Everything(torch.nn.Module):
    def forward(self, x):
        return everything(x)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("last", [False, True])
def test_an_export_serves_other_sizes_after_saving(last, strict):
    dimensions = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(
        Everything(), (sample(2, 3, 10, 12, last=last),), dynamic_shapes=[dimensions], strict=strict
    )
    file = io.BytesIO()
    torch.export.save(exported, file)
    x = sample(4, 3, 17, 9, last=last)
    torch.testing.assert_close(
        torch.export.load(io.BytesIO(file.getvalue())).module()(x), everything(x), check_stride=True
    )


def test_meta_tensors_give_shapes_and_strides():
    x = sample(2, 3, 10, 12, last=True)
    for result, real in zip(everything(x.to("meta")), everything(x), strict=True):
        assert (result.shape, result.stride(), result.is_meta) == (real.shape, real.stride(), True)


def test_a_direct_call_is_checked_too():
    x, operators = sample(1, 1, 20, 20), torch.ops.cupool
    with pytest.raises(ValueError, match="is not the number of windows"):
        operators.max_pool(x, [99, 99], [2, 2], [2, 2], [0, 0], [1, 1], False)
    with pytest.raises(TypeError, match="cannot number 400 taps"):
        operators.adaptive_max_pool_with_indices(x, [1, 1], torch.uint8)
    with pytest.raises(ValueError, match="no permutation"):
        operators.adaptive_avg_pool_backward(x, [3, 3], [0, 0, 1, 2])
