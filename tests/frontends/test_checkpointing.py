"""Activation checkpointing gives torch's gradients, whichever of its two runs cupool takes part in."""

import copy
import threading
import weakref
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from cupool.torch import convert, patch, report


def sample(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=dtype).requires_grad_()


def of_rank(name, *args, **kwargs):
    return lambda x: getattr(F, name.format(x.ndim - 2))(x, *args, **kwargs)


def unpooled(x):
    pooled, indices = of_rank("max_pool{}d", 2, return_indices=True)(x)
    return of_rank("max_unpool{}d", indices, 2)(pooled)


CALLS = {
    "average": of_rank("avg_pool{}d", 3, 1, 1),
    "adaptive average": of_rank("adaptive_avg_pool{}d", 4),
    "global average": of_rank("adaptive_avg_pool{}d", 1),
    "max": of_rank("max_pool{}d", 3, 1, 1),
    "adaptive max": of_rank("adaptive_max_pool{}d", 4),
    "lp": of_rank("lp_pool{}d", 2, 2),
    "unpool": unpooled,
    "nearest": partial(F.interpolate, scale_factor=2),
    "area": partial(F.interpolate, size=4, mode="area"),
    "linear": lambda x: F.interpolate(x, 9, mode=("linear", "bilinear", "trilinear")[x.ndim - 3]),
}
SELECTIVE = partial(
    create_selective_checkpoint_contexts,
    [torch.ops.aten.avg_pool2d.default, torch.ops.aten.max_pool2d_with_indices.default, torch.ops.aten.sin.default],
)
WAYS = {
    "reentrant": partial(checkpoint, use_reentrant=True),
    "plain": partial(checkpoint, use_reentrant=False),
    "to the end": partial(checkpoint, use_reentrant=False, early_stop=False),
    "selective": partial(checkpoint, use_reentrant=False, context_fn=SELECTIVE),
}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", CALLS)
def test_either_run_alone_may_be_patched(name, rank):
    def block(x):
        return CALLS[name](x.sin()).cos().exp()

    x = sample(2, 2, *[6] * rank)
    expected = torch.autograd.grad(block(x).sum(), x)[0]
    for way in WAYS.values():
        for first, second in [(patch, nullcontext), (nullcontext, patch), (patch, patch)]:
            x.grad = None
            with first():
                loss = way(block, x).sum()
            with second():
                loss.backward()
            torch.testing.assert_close(x.grad, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("autocast", [False, True])
def test_under_hooks_a_call_saves_what_torch_saves(name, rank, autocast):
    x = sample(2, 2, *[6] * rank, dtype=torch.bfloat16 if autocast else torch.float32)

    def saved(context):
        tensors = []
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda each: tensors.append(each.detach()), lambda _: None)
        with context, hooks, torch.autocast("cpu", enabled=autocast):
            CALLS[name](x)
        return tensors

    torch.testing.assert_close(saved(patch()), saved(nullcontext()))


@pytest.mark.parametrize("name", CALLS)
def test_checkpointed_images_stay_on_cupool_and_are_freed(name):
    made = []

    def block(x):
        inner = x.sin()
        made.append(weakref.ref(inner.untyped_storage()))
        return CALLS[name](inner)

    with patch() as calls:
        y = checkpoint(block, sample(2, 2, 6, 6), use_reentrant=False)
    assert calls.taken and not calls.passed
    assert y.requires_grad and made[0]() is None


def a_function(convolution, x):
    return F.gelu(F.avg_pool2d(convolution(x), 3, 1, 1))


class Net(nn.Module):
    def __init__(self, way, what):
        super().__init__()
        self.way, self.what = way, what
        self.convolution = nn.Conv2d(2, 2, 3, padding=1)
        self.block = nn.Sequential(self.convolution, nn.AvgPool2d(3, 1, 1), nn.GELU())

    def method(self, x):
        return F.gelu(F.max_pool2d(self.block(a_function(self.convolution, x)), 3, 1, 1))

    def nested(self, x):
        return F.avg_pool2d(self.way(self.method, x), 3, 1, 1).sin()

    def forward(self, x):
        part = partial(a_function, self.convolution) if self.what == "function" else getattr(self, self.what)
        return self.way(part, x).square().sum()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("what", ["block", "replaced block", "method", "function", "nested"])
@pytest.mark.parametrize("in_thread", [False, True])
def test_a_converted_model_has_torchs_gradients(way, what, in_thread):
    original = Net(WAYS[way], what.removeprefix("replaced ")).double()
    model = convert(copy.deepcopy(original))
    if what == "replaced block":
        model.block[1] = nn.AvgPool2d(3, 1, 1)
    gradients = []
    for each in (model, original):
        loss = each(x := sample(2, 2, 6, 6))
        if in_thread:
            thread = threading.Thread(target=loss.backward)
            thread.start()
            thread.join()
        else:
            loss.backward()
        gradients.append([x.grad, each.convolution.weight.grad])
    assert gradients[0][0] is not None
    torch.testing.assert_close(*gradients, rtol=1e-10, atol=1e-10)
    assert bool(report(model).taken) == (way != "selective")


class Breaking(Net):
    @torch.compiler.disable
    def checkpointed(self, x):
        return super().forward(x)

    def forward(self, x):
        return self.checkpointed(x * 2)


@pytest.mark.parametrize("kind", [Net, Breaking])
def test_a_compiled_model_has_torchs_gradients(kind):
    original, x = kind(WAYS["plain"], "method").double(), sample(2, 2, 6, 6)
    model = torch.compile(convert(copy.deepcopy(original)), backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(model(x), x), torch.autograd.grad(original(x), x))


def on_an_autograd_thread(function):
    """Call it from a backward. The engine moves one to a thread of its own when they are nested over 60 deep."""
    caller = threading.get_ident()

    class Nest(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            if threading.get_ident() != caller:
                function()
                return gradient
            with torch.enable_grad():
                Nest.apply(sample()).backward()
            return gradient

    Nest.apply(sample()).backward()


def test_patch_follows_backward_to_an_autograd_thread():
    part, x, names = convert(nn.MaxPool2d(2)), sample(1, 1, 4, 4), []

    def recompute():
        part(x)
        with torch.enable_grad():
            names.append(F.avg_pool2d(x, 2).grad_fn.name())

    with patch() as calls:
        on_an_autograd_thread(recompute)
    on_an_autograd_thread(recompute)
    assert [name == "AvgPool2DBackward0" for name in names] == [False, True]
    assert calls.taken == {"max_pool2d": 1, "avg_pool2d": 1}
    assert report(part).taken == {"max_pool2d": 2}
