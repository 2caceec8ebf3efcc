"""ONNX export, torch.fx, torch.jit.trace, Inductor and the profiler, on cupool's functions and on converted models."""

import copy
import io
import pickle
import re
from collections import Counter

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor.utils import run_and_get_code

import cupool
import cupool.pil
from cupool.torch import convert, patch, report, revert

pytestmark = [
    pytest.mark.filterwarnings("ignore:`torch.jit.(trace|save|load):DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:.*(legacy TorchScript|will be removed):DeprecationWarning"),
]


def sample(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), **options)


class Net(nn.Module):
    def __init__(self, modules):
        super().__init__()
        torch.manual_seed(0)
        self.is_ours = modules is cupool.torch
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 1), modules.MaxPool2d(3, 2, 1))
        self.up = modules.Upsample(scale_factor=2)

    def forward(self, x):
        functions = cupool if self.is_ours else F
        skip = self.stem(x)
        y = functions.interpolate(functions.avg_pool2d(skip, 2), size=skip.shape[2:], mode="bilinear")
        return self.up(y + skip) * functions.adaptive_avg_pool2d(input=skip, output_size=1)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


MODELS = {"converted": lambda: convert(Net(nn)).eval(), "functions and modules": lambda: Net(cupool.torch).eval()}
X, OTHER = sample(2, 3, 12, 16), sample(2, 3, 20, 28)


def check_onnx(file, inputs):
    model = onnx.load_from_string(file)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    assert {"MaxPool", "AveragePool", "Resize"} <= {node.op_type for node in model.graph.node}
    session = onnxruntime.InferenceSession(file)
    for x in inputs:
        (y,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        torch.testing.assert_close(torch.from_numpy(y), Net(nn)(x))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_export_gives_standard_operators(name, is_dynamic):
    pytest.importorskip("onnxscript")
    model = MODELS[name]()
    model(X)
    shapes = [dict.fromkeys([2, 3], torch.export.Dim.DYNAMIC)] if is_dynamic else None
    program = torch.onnx.export(model, (X,), dynamic_shapes=shapes, verbose=False)
    check_onnx(program.model_proto.SerializeToString(), [X, OTHER] if is_dynamic else [X])


@pytest.mark.parametrize("name", MODELS)
def test_the_exporters_fallback_through_dynamo_sees_torchs_operators(name, monkeypatch):
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    program = torch.export.export(MODELS[name](), (X,), strict=True)
    assert not any("cupool" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(X), Net(nn)(X))


@pytest.mark.parametrize("name", MODELS)
def test_the_torchscript_exporter_gives_them_too(name):
    file = io.BytesIO()
    torch.onnx.export(MODELS[name](), (X,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": {2: "h", 3: "w"}})
    check_onnx(file.getvalue(), [X, OTHER])


UNLIKE_TORCH = {
    "no function of this name": lambda x: cupool.resize(x, 5, axes=2),
    "does not round the averages": lambda x: cupool.avg_pool2d((x.abs() * 50).byte(), 2),
    "no antialias in mode 'linear'": lambda x: cupool.interpolate(x[0], None, 0.5, "linear", antialias=True),
}


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("obstacle", UNLIKE_TORCH)
def test_what_torch_cannot_express_says_so(obstacle):
    model = Calling(UNLIKE_TORCH[obstacle])
    with pytest.raises(NotImplementedError, match=f"cannot be exported to ONNX, because .*{obstacle}"):
        torch.onnx.export(model, (X,), io.BytesIO(), dynamo=False)
    with pytest.warns(torch.jit.TracerWarning, match=f"{obstacle}.*as a constant"):
        traced = torch.jit.trace(model, X)
    assert torch.equal(traced(X + 1), model(X + 1))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_jit_trace_serves_other_sizes_and_needs_no_cupool(name):
    model, file = MODELS[name](), io.BytesIO()
    model(X)
    torch.jit.save(torch.jit.trace(model, X), file)
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "cupool::" not in str(traced.inlined_graph)
    torch.testing.assert_close(traced(OTHER), Net(nn)(OTHER))


@pytest.mark.parametrize("name", MODELS)
def test_jit_script_says_what_to_do_instead(name):
    with pytest.raises(TypeError, match=r"torch\.jit\.script cannot compile .*use torch\.jit\.trace"):
        torch.jit.script(MODELS[name]())


@pytest.mark.parametrize("name", MODELS)
def test_an_fx_graph_serves_other_sizes_and_can_be_pickled(name):
    traced = torch.fx.symbolic_trace(MODELS[name]())
    for each in (traced, pickle.loads(pickle.dumps(traced)), copy.deepcopy(traced)):
        torch.testing.assert_close(each(OTHER), Net(nn)(OTHER))
    ours = {cupool.max_pool2d, cupool.avg_pool2d, cupool.interpolate, cupool.adaptive_avg_pool2d}
    assert name == "converted" or ours <= {node.target for node in traced.graph.nodes}


def test_an_fx_graph_can_be_converted_and_reverted():
    model = convert(torch.fx.symbolic_trace(Net(nn)))
    torch.testing.assert_close(model(X), Net(nn)(X))
    assert report(model).taken == {"max_pool2d": 1, "avg_pool2d": 1, "interpolate": 2, "adaptive_avg_pool2d": 1}
    for each in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model):
        torch.testing.assert_close(each(X), Net(nn)(X))
        assert b"cupool" not in pickle.dumps(revert(each))


def test_fx_follows_indices_other_axes_and_a_constant_resized_to_a_traced_size():
    def function(x):
        pooled, indices = cupool.max_pool2d(x, 2, return_indices=True)
        y = cupool.max_unpool2d(pooled, indices, 2) + cupool.interpolate(X, x.shape[2:])
        return cupool.resize(y, 5, axes=2)

    assert torch.equal(torch.fx.symbolic_trace(function)(OTHER), function(OTHER))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: cupool.pil.resize(x, (4, 4)),
        lambda x: cupool.preprocess([x], size=4),
        lambda x: cupool.vjp(cupool.avg_pool2d, x, 2),
    ],
)
def test_what_fx_cannot_trace_says_so(function):
    with pytest.raises(TypeError, match=r"torch\.fx cannot trace this function"):
        torch.fx.symbolic_trace(function)


@pytest.mark.parametrize("name", MODELS)
def test_the_profiler_names_each_op_and_its_backward(name):
    model = MODELS[name]()

    def step():
        model(X).sum().backward()
        with torch.no_grad(), patch():
            F.adaptive_max_pool2d(X, 2)

    step()
    with torch.profiler.profile() as profile:
        step()
        step()
    names = Counter(event.name for event in profile.events() if event.name.startswith("cupool::"))
    once = ["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d", "interpolate", "interpolate"]
    once += [f"{op}_backward" for op in ("max_pool", "avg_pool", "adaptive_avg_pool", "interpolate", "interpolate")]
    assert names == Counter(f"cupool::{op}" for op in once * 2)


@pytest.mark.slow
def test_inductor_keeps_its_own_layout_round_the_operators():
    """It moves convolutions to channels_last, and must not copy each feature map back for a pool."""
    pools = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear")
    original = nn.Sequential(nn.Conv2d(8, 8, 1), *[layer for pool in pools for layer in (pool, nn.Conv2d(8, 8, 1))])
    model, x = convert(copy.deepcopy(original)), sample(2, 8, 24, 20, requires_grad=True)

    def step(model):
        y = model(x)
        return y, torch.autograd.grad(y.square().sum(), x)

    with torch.compiler.config.patch(force_disable_caches=True):
        found, sources = run_and_get_code(step, torch.compile(model, fullgraph=True))
    torch.testing.assert_close(found, step(original), rtol=1e-4, atol=1e-5)
    assert found[0].is_contiguous()
    calls = re.findall(r"^ +(?:buf\d+ = )?(torch\.ops\.cupool|cpp_fused)\S*\(", "".join(sources), re.MULTILINE)
    assert calls.count("torch.ops.cupool") == 6
    assert calls.count("cpp_fused") <= 4  # Only the input and the output of each direction change their layout.
