"""Modules, convert and patch: a model gives what it gave on torch."""

import copy
import gc
import inspect
import io
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.functional import avg_pool2d, interpolate
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import cupool
from cupool import _backends
from cupool._backends import native
from cupool.torch import convert, patch, report, revert

import cases
import layouts
from reference import random_values
from seeding import ROUNDS, naming, pick, seeded


def sample(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), **options)


class SamePool(nn.AvgPool2d):
    def forward(self, x):
        return super().forward(F.pad(x, (0, 1, 0, 1), value=3.0))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), SamePool(2, 1))
        self.shrink = avg_pool2d

    def forward(self, x, size=9):
        x = interpolate(self.features(x), size, mode="bilinear")
        x = torch.max_pool2d(self.shrink(x, 2, 1), 2) * F.adaptive_avg_pool2d(x, 1)
        return F.interpolate(F.lp_pool2d(x, 2, 2, 1), 2, mode="area").flatten(1)


CALLS_OF_NET = {"max_pool2d": 2, "avg_pool2d": 2, "interpolate": 2, "adaptive_avg_pool2d": 1, "lp_pool2d": 1}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("AvgPool", (3, 2, 1, True, False)),
        ("AdaptiveAvgPool", (4,)),
        ("MaxPool", (3, 2, 1, 2, True, True)),
        ("AdaptiveMaxPool", (4, True)),
        ("LPPool", (2, 3, 2, True)),
        ("MaxUnpool", (2,)),
    ],
)
def test_modules_are_torchs(name, arguments, rank):
    ours, theirs = (getattr(library, f"{name}{rank}d")(*arguments) for library in (cupool.torch, nn))
    x = sample(2, 3, *[6] * rank, requires_grad=True)
    inputs = getattr(F, f"max_pool{rank}d")(x, 2, return_indices=True) if name == "MaxUnpool" else (x,)
    with patch() as calls:
        result = ours(*inputs)
    assert not calls.taken and not calls.passed  # none of torch's own was called
    torch.testing.assert_close(result, theirs(*inputs))
    assert repr(ours) == repr(theirs)


def test_upsample_gains_antialias():
    x, module = sample(1, 2, 9, 9), cupool.torch.Upsample(4, mode="bicubic", antialias=True)
    torch.testing.assert_close(module(x), F.interpolate(x, 4, mode="bicubic", antialias=True))
    assert "antialias=True" in repr(module)


def test_a_converted_model_gives_the_same_outputs_and_gradients():
    original, x = Net(), sample(2, 3, 14, 14)
    model = copy.deepcopy(original)
    assert convert(convert(model)) is model
    for each in (original, model):
        each(x).square().sum().backward()
    assert (report(model).taken, report(model).passed) == (CALLS_OF_NET, {})
    torch.testing.assert_close(model(x), original(x))
    torch.testing.assert_close(model.features[0].weight.grad, original.features[0].weight.grad)
    torch.testing.assert_close(model.state_dict(), original.state_dict())
    assert type(model.features[2]) is SamePool and inspect.signature(model.forward) == inspect.signature(
        original.forward
    )


def test_a_part_of_a_converted_model_uses_cupool_on_its_own_and_nothing_else_does():
    model, x = convert(Net()), sample(1, 3, 14, 14)
    model.features(x)
    with pytest.raises(RuntimeError):
        model(x[:, :2])
    Net()(x)
    assert report(model).taken == {"max_pool2d": 1, "avg_pool2d": 1}
    assert "AvgPool2DBackward" in F.avg_pool2d(x.requires_grad_(), 2).grad_fn.name()
    with pytest.raises(ValueError, match="has not been through convert"):
        report(Net())


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded])
def test_a_duplicate_is_converted_and_stands_on_its_own(duplicate):
    model, x = convert(Net()), sample(1, 3, 14, 14)
    twin = duplicate(model)
    expected = twin(x)
    model.features[0].weight.data.zero_()
    assert torch.equal(twin(x), expected)
    assert report(twin).taken["interpolate"] == 4 and not report(model).taken


@pytest.mark.parametrize("first", [lambda model: model, copy.copy, copy.deepcopy, saved_and_loaded])
def test_a_shallow_copy_runs_with_its_own_attributes(first):
    model, x = first(convert(nn.AvgPool2d(2))), sample(1, 1, 4, 4)
    twin = copy.copy(model)
    twin.kernel_size = twin.stride = 4
    assert (model(x).shape[-1], twin(x).shape[-1]) == (2, 1)
    del model
    assert twin(x).shape[-1] == 1 and report(twin).taken == {"avg_pool2d": 3}


@pytest.mark.parametrize(
    "duplicate",
    [convert, copy.copy, copy.deepcopy, saved_and_loaded, lambda model: model._replicate_for_data_parallel()],
)
def test_dropping_a_model_frees_it_without_the_garbage_collector(duplicate):
    gc.disable()
    try:
        model = duplicate(convert(Net()))
        with torch.no_grad():
            model(sample(1, 3, 14, 14))
        watched = [weakref.ref(each) for each in (*model.modules(), *model.features.parameters())]
        del model
        assert [each() for each in watched] == [None] * 7
    finally:
        gc.enable()


def test_a_forward_outlives_its_model_as_a_bound_method_does():
    original, x = Net(), sample(1, 3, 14, 14)
    forward = convert(copy.deepcopy(original)).forward
    for each in (forward, copy.deepcopy(forward), copy.deepcopy(convert(copy.deepcopy(original)).forward)):
        torch.testing.assert_close(each(x), original(x))


@pytest.mark.parametrize("duplicate", [convert, copy.deepcopy, saved_and_loaded])
def test_revert_leaves_nothing_of_cupool(duplicate):
    original, x = Net(), sample(1, 3, 14, 14, requires_grad=True)
    original.features[1].forward = torch.tanh
    model = duplicate(convert(copy.deepcopy(original)))
    assert revert(revert(model)) is model
    assert [set(vars(each)) for each in model.modules()] == [set(vars(each)) for each in original.modules()]
    assert b"cupool" not in pickle.dumps(model)
    assert torch.equal(model(x), original(x))
    with pytest.raises(ValueError, match="has not been through convert"):
        report(model)


def test_revert_refuses_a_forward_that_was_wrapped_since():
    model = convert(Net())
    inner = model.features[1].forward
    model.features[1].forward = lambda x: inner(x)
    with pytest.raises(ValueError, match=r"forward of features\.1 was replaced"):
        revert(model)
    assert report(model).taken == {}
    with pytest.raises(TypeError, match="revert: model is a str"):
        revert("model")


def test_a_replica_calls_its_own_forward():
    replica = convert(nn.AvgPool2d(2))._replicate_for_data_parallel()
    replica.kernel_size = replica.stride = 4
    assert replica(sample(1, 1, 4, 4)).shape == (1, 1, 1, 1)


def operators_in(graph):
    return [str(node.target) for node in graph.nodes if "pool" in str(node.target) or "upsample" in str(node.target)]


def test_a_converted_model_compiles_and_exports_to_cupools_operators():
    original, graphs = Net(), []
    model = convert(copy.deepcopy(original))
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    for size in (14, 20):
        x = sample(2, 3, size, size + 2)
        torch.testing.assert_close(compiled(x), original(x))
    exported = torch.export.export(model, (x,))
    torch.testing.assert_close(exported.module()(x), original(x))
    assert len(graphs) == 1
    for graph in (graphs[0].graph, exported.graph):
        assert len(operators_in(graph)) == 8 and all("cupool" in name for name in operators_in(graph))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("lack", [None, "cupy", "card", "cuda"])
def test_a_trace_for_a_device_that_cupool_cannot_serve_has_torchs_operators(lack, strict, monkeypatch):
    import cupy

    monkeypatch.setattr(_backends, "why_unserved", _backends.why_unserved.__wrapped__)
    if lack == "cupy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif lack == "card":
        monkeypatch.setattr(cupy.cuda, "Device", type("Card", (cupy.cuda.Device,), {"compute_capability": "70"}))
    elif lack == "cuda":
        monkeypatch.setattr(cupy.cuda.runtime, "is_hip", True)
    with FakeTensorMode():
        x = torch.empty(1, 2, 4, 4, device="cuda:0")
    (operator,) = operators_in(torch.export.export(convert(nn.AvgPool2d(2)), (x,), strict=strict).graph)
    assert operator.startswith("aten" if lack else "cupool")


def test_checkpointing_and_control_flow_still_work():
    model, x = convert(Net()), sample(1, 3, 14, 14, requires_grad=True)
    checkpointed = torch.autograd.grad(checkpoint(model, x, use_reentrant=False).sum(), x)
    torch.testing.assert_close(checkpointed, torch.autograd.grad(model(x).sum(), x))
    with patch():
        result = torch.cond(
            x.sum() > 1e9, lambda a: F.avg_pool2d(a, 2) * 2, lambda a: F.avg_pool2d(a, 2), (x.detach(),)
        )
    torch.testing.assert_close(result, F.avg_pool2d(x, 2))


def test_fused_attention_stays_on(monkeypatch):
    layer, fused = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), []
    original = torch._transformer_encoder_layer_fwd
    monkeypatch.setattr(torch, "_transformer_encoder_layer_fwd", lambda *a: fused.append(1) or original(*a))
    with torch.no_grad():
        with patch():
            layer(sample(2, 5, 16))
        convert(nn.Sequential(layer, nn.AvgPool1d(2)))(sample(2, 5, 16))
        convert(layer)(sample(2, 5, 16))
    assert len(fused) == 3


def test_patch_holds_for_one_thread_and_counts_for_each_block():
    x = sample(1, 2, 4, 4)
    with patch() as outer:
        with patch() as inner:
            F.max_unpool1d(*F.max_pool1d(x[0], 2, return_indices=True), 2)
        thread = threading.Thread(target=F.avg_pool2d, args=(x, 2))
        thread.start()
        thread.join()
        F.adaptive_max_pool2d(x, 1)
    F.avg_pool2d(x, 2)
    assert inner.taken == {"max_pool1d": 1, "max_unpool1d": 1}
    assert outer.taken == {**inner.taken, "adaptive_max_pool2d": 1}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("layout", layouts.DENSE)
def test_unpooling_is_taken_over(rank, layout):
    x = torch.from_numpy(layout(sample(2, 3, *[9] * rank).numpy()))
    pool, unpool = getattr(F, f"max_pool{rank}d"), getattr(F, f"max_unpool{rank}d")
    arguments = *pool(x, 3, 2, 1, return_indices=True), 3, 2, 1, x.shape
    with patch() as calls:
        result = unpool(*arguments)
    assert calls.taken == {unpool.__name__: 1}
    torch.testing.assert_close(result, unpool(*arguments), check_stride=True)


class Marked(torch.Tensor):
    """Carries a label through every function, as MONAI's MetaTensor carries its metadata."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if isinstance(result, Marked):
            result.label = next((each.label for each in args if isinstance(each, Marked)), None)
        return result


def test_a_subclass_that_only_wraps_is_taken_and_keeps_its_type():
    original, leaf = Net(), sample(2, 3, 14, 14, requires_grad=True)
    model, x = convert(copy.deepcopy(original)), leaf.as_subclass(Marked)
    x.label = "scan"
    y = model(x)
    assert (report(model).taken, report(model).passed) == (CALLS_OF_NET, {})
    assert type(y) is Marked and y.label == "scan"
    y, expected = y.as_subclass(torch.Tensor), original(leaf)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), leaf), torch.autograd.grad(expected.sum(), leaf))


def test_a_subclass_that_computes_in_its_own_way_goes_to_torch():
    x = sample(1, 3, 8, 8)
    with patch() as calls:
        result = F.avg_pool2d(TwoTensor(x, -x), 2)
    assert calls.passed == {"avg_pool2d": 1} and "__torch_dispatch__" in str(calls.reasons)
    assert torch.equal(result.b, F.avg_pool2d(-x, 2))


def test_a_report_says_why_calls_went_to_torch():
    model, x = convert(nn.Upsample(13, mode="bicubic")), sample(1, 3, 8, 8)
    for each in (x, x.byte(), x.byte()):
        model(each)
    earlier = report(model)
    model(x.to("meta"))
    assert earlier.reasons == {"interpolate": {"torch clips integers between its passes, or has no kernel for them": 2}}
    assert list(report(model).reasons["interpolate"].values()) == [2, 1]
    assert repr(earlier) == "Report(taken={'interpolate': 1}, passed={'interpolate': 2})"


@pytest.mark.parametrize(
    ("function", "x", "options"),
    [
        (F.interpolate, (sample(1, 3, 8, 8) * 80).byte(), {"size": 13, "mode": "bicubic"}),
        (F.interpolate, sample(1, 3, 8, 8), {"scale_factor": 1.1, "mode": "bicubic"}),
        (F.interpolate, sample(1, 3, 8, 8), {"size": (3, 1), "mode": "bilinear", "antialias": True}),
        (F.avg_pool2d, (sample(1, 3, 8, 8) * 80).long(), {"kernel_size": 2}),
        (F.avg_pool2d, sample(1, 3, 8, 8).to("meta"), {"kernel_size": 2}),
        (F.adaptive_avg_pool2d, sample(1, 3, 8, 8), {"output_size": 0}),
    ],
)
def test_what_cupool_would_not_give_alike_goes_to_torch(function, x, options):
    with patch() as calls:
        result = function(x, **options)
    assert (calls.taken, calls.passed) == ({}, {function.__name__: 1})
    torch.testing.assert_close(result, function(x, **options), rtol=0, atol=0)
    assert type(result) is type(x)


def test_a_repeated_call_decides_nothing_again_and_keeps_its_name_and_layout(cold_cache, monkeypatch):
    x = sample(2, 3, 4, 6, 6).contiguous(memory_format=torch.channels_last_3d)

    def calls():
        pooled = F.avg_pool3d(x, 2), F.lp_pool3d(x, 1, 2), F.adaptive_avg_pool3d(x, 3)
        return *pooled, F.interpolate(x, 3, mode="area"), F.interpolate(x, scale_factor=1.1)

    with patch():
        calls()
    monkeypatch.setattr("cupool.torch._intercept.take", None)
    with patch() as repeated:
        results = calls()
    torch.testing.assert_close(results, calls(), check_stride=True)
    assert repeated.taken == {"avg_pool3d": 1, "lp_pool3d": 1, "adaptive_avg_pool3d": 1, "interpolate": 1}
    assert repeated.passed == {"interpolate": 1} and "ignore scale_factor" in str(repeated.reasons)


def test_a_new_size_is_judged_again_but_takes_the_short_way(cold_cache, monkeypatch):
    def resize(width):
        x = sample(1, 3, 20, width).float()
        with patch() as calls:
            y = F.interpolate(x, (9, 3001), mode="bilinear")
        torch.testing.assert_close(
            y, F.interpolate(x, (9, 3001), mode="bilinear"), atol=1e-4, rtol=0, check_stride=True
        )
        return calls

    resize(30)
    assert resize(30_000).passed == {"interpolate": 1}  # torch's coordinates drift.
    if native.is_built():
        monkeypatch.setattr("cupool.torch._intercept.take", None)
    assert resize(31).taken == resize(31).taken == {"interpolate": 1}


def test_a_new_size_has_torchs_strides_whichever_layouts_came_before(cold_cache):
    random = np.random.default_rng(0)
    for _ in range(400):
        # A side of 1, or one that stays, leaves the short way of an earlier layout in place.
        shape = (*random.integers(1, 3, 2), *random.choice([1, 9, *random.integers(10, 60, 2)], 2))
        order = [(0, 1, 2, 3), (0, 2, 3, 1), (0, 1, 3, 2), (1, 0, 2, 3)][random.integers(4)]
        x = sample(*np.take(shape, order)).permute(*np.argsort(order))
        with patch() as calls:
            y = F.interpolate(x, 9, mode="bicubic")
        assert calls.taken
        torch.testing.assert_close(y, F.interpolate(x, 9, mode="bicubic"), atol=1e-4, rtol=0, check_stride=True)


def test_an_error_is_torchs_own():
    with patch(), pytest.raises(RuntimeError, match="pad should be"):
        F.avg_pool2d(sample(1, 1, 4, 4), 2, 1, 2)
    with patch(), pytest.raises(RuntimeError):
        F.interpolate(sample(1, 1, 4, 4), scale_factor=np.inf)


FAMILIES = [family for family in (*cases.FAMILIES, *cases.MAXIMA, cases.lp) if "global" not in family.__name__]


@pytest.mark.parametrize("family", FAMILIES)
def test_patched_calls_have_torchs_values_and_strides(family):
    random, taken = seeded(family, "patch"), 0
    for _ in range(300 * ROUNDS):
        case = family(random)
        layout = pick(random, [*layouts.DENSE * 3, layouts.cropped_channels_last, layouts.permuted])
        values = np.abs(random_values(random, case.shape, pick(random, ["float32", "float64"]))) + 0.5
        x = torch.from_numpy(layout(values, random)).requires_grad_(pick(random, [False, True]))
        function = getattr(F, case.op.__name__)
        try:
            expected = function(x, **case.options)
        except (RuntimeError, TypeError, ValueError):
            continue  # beyond what torch takes
        with patch() as calls:
            result = function(x, **case.options)
        taken += calls.taken[case.op.__name__]
        with naming(case, x.dtype, x.stride(), x.requires_grad):
            torch.testing.assert_close(result, expected, rtol=3e-4, atol=3e-4, check_stride=True)
    assert taken > 100
