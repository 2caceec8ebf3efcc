"""A resize in a converted model is torch's own, in the call's dtype: cupool gives that answer, or leaves the call."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from cupool.torch import convert, patch

from seeding import ROUNDS, naming, pick, seeded

MODES = [
    ("nearest", None),
    ("nearest-exact", None),
    ("area", None),
    ("linear", False),
    ("bicubic", False),
    ("bilinear", True),
    ("bicubic", True),
]
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
# For values from 0 to 1. In float32 that is the drift that torch's coordinates are allowed, on two axes.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 5e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.uint8: 1}


def noise(shape, dtype=torch.float32):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    return (values * 255).byte() if dtype == torch.uint8 else values.to(dtype)


def random_call(random, mode, antialias, longest):
    rank = 2 if antialias or mode == "bicubic" else int(random.integers(1, 4))
    sizes = [int(random.integers(1, 6)) for _ in range(rank)]
    axis = int(random.integers(rank))
    sizes[axis] = int(pick(random, [12, 100, longest]) ** random.uniform(0.3, 1))
    factors = [pick(random, [1, 1, 2]) for _ in range(rank)]
    factors[axis] = pick(random, [2, 3, 0.5, 1 / 3, 0.7, 1.1, 1.5, 2.5, random.uniform(0.05, 4), 83 / sizes[axis]])
    options = {"mode": LINEAR[rank] if mode == "linear" else mode, "antialias": bool(antialias)}
    if antialias is not None:
        options["align_corners"] = pick(random, [False, True])
    if pick(random, [False, True]):
        options["size"] = [max(1, round(size * factor)) for size, factor in zip(sizes, factors, strict=True)]
    else:
        options["scale_factor"] = [float(factor) for factor in factors]
        options["recompute_scale_factor"] = pick(random, [None, None, True])
    x = noise((1, pick(random, [1, 4]), *sizes), pick(random, [torch.float32] * 3 + list(TOLERANCES)))
    if pick(random, [False, True]):
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.requires_grad_(x.dtype in (torch.float32, torch.float64)), options


def outcome(function, x):
    """The result and, if the input has one, its gradient."""
    y = function(x)
    if not x.requires_grad:
        return y, None
    return y, torch.autograd.grad(y, x, noise(y.shape, y.dtype))[0]


def assert_same(found, expected, mode):
    tolerance = TOLERANCES[expected[0].dtype]
    torch.testing.assert_close(found[0], expected[0], rtol=0, atol=0 if "nearest" in mode else tolerance)
    if expected[1] is not None:
        tolerance = min(tolerance, 1e-5) if "nearest" in mode else tolerance
        torch.testing.assert_close(found[1], expected[1], rtol=0, atol=tolerance * max(1, expected[1].abs().max()))


class Resize(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, x):
        return F.interpolate(x, **self.options)


def random_calls(random, count, mode, antialias, longest):
    for _ in range(count):
        x, options = random_call(random, mode, antialias, longest)
        try:
            expected = outcome(Resize(**options), x)
        except RuntimeError:
            continue  # torch has no kernel for the dtype, or the result would be empty.
        yield x, options, expected


@pytest.mark.parametrize(("mode", "antialias"), MODES)
def test_eager_calls(mode, antialias):
    taken = 0
    for x, options, expected in random_calls(seeded(mode, antialias), 120 * ROUNDS, mode, antialias, 30_000):
        with naming(x.shape, x.stride(), x.dtype, options), patch() as calls:
            assert_same(outcome(Resize(**options), x), expected, mode)
        taken += calls.taken["interpolate"]
    assert taken > 50


def is_on_cupool(graph):
    return any("cupool" in str(node.target) for node in graph.nodes)


def traced(model, dynamic):
    """A converted copy, compiled, and the list that its graphs will go into."""
    torch.compiler.reset()
    graphs = []
    model = convert(copy.deepcopy(model))
    backend = lambda module, _: graphs.append(module.graph) or module  # noqa: E731
    return torch.compile(model, backend=backend, fullgraph=True, dynamic=dynamic), graphs


@pytest.mark.parametrize("count", [2, pytest.param(12, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("mode", "antialias"), MODES)
def test_traced_calls(mode, antialias, count):
    random = seeded(mode, antialias, count)
    for x, options, expected in random_calls(random, count * ROUNDS, mode, antialias, 30_000):
        how = pick(random, ["static", "dynamic", "export"])
        with naming(x.shape, x.stride(), x.dtype, options, how):
            if how == "export":
                model = torch.export.export(convert(Resize(**options)), (x,)).module()
            else:
                model, _ = traced(Resize(**options), how == "dynamic")
            assert_same(outcome(model, x), expected, mode)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1, 2**23 + 5), {"size": 2**20 + 77}),
        ((1, 1, 10**6), {"size": 700_001, "mode": "linear"}),
        ((1, 1, 2), {"size": 83, "mode": "nearest-exact"}),
        ((1, 1, 2, 2), {"size": 83, "mode": "nearest-exact"}),
    ],
)
def test_where_torchs_rounding_shows(shape, options):
    x, model = noise(shape), Resize(**options)
    for converted in (convert(copy.deepcopy(model)), traced(model, False)[0]):
        assert torch.equal(converted(x), model(x))


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((13, 19), {"size": (25, 38)}),
        ((20, 20), {"scale_factor": 2}),
        ((20, 20), {"scale_factor": 3}),
        ((25, 38), {"size": (50, 75), "mode": "nearest-exact"}),
        ((65, 65), {"size": 513, "mode": "bilinear", "align_corners": True}),
        ((8, 1024), {"scale_factor": 2, "mode": "bilinear", "align_corners": True}),
        ((8, 1920), {"size": (5, 1333), "mode": "bilinear"}),
        ((8, 4096), {"scale_factor": 2, "mode": "bilinear"}),
        ((8, 6000), {"size": (4, 224), "mode": "bicubic", "antialias": True}),
        ((14, 14), {"size": 37, "mode": "bicubic"}),
        ((10**5,), {"scale_factor": 2, "mode": "linear"}),
    ],
)
def test_what_networks_ask_for_is_taken(sizes, options):
    x, model = noise((1, 2, *sizes)).requires_grad_(), Resize(**options)
    with patch() as calls:
        found = outcome(model, x)
    compiled, graphs = traced(model, False)
    for each in (found, outcome(compiled, x)):
        assert_same(each, outcome(model, x), options.get("mode", "nearest"))
    assert calls.taken == {"interpolate": 1} and is_on_cupool(graphs[0])


def test_a_dynamic_graph_leaves_an_axis_to_torch_when_it_grows_too_long():
    model = Resize(size=701, mode="linear")
    compiled, graphs = traced(model, True)
    for length in (100, 1500, 10**6):
        x = noise((2, 3, length))
        assert_same(outcome(compiled, x), outcome(model, x), "linear")
    assert [is_on_cupool(graph) for graph in graphs] == [True, False]


@pytest.mark.parametrize(("longest", "is_taken"), [(1024, True), (None, False)])
def test_an_export_is_right_for_every_size_that_it_declares(longest, is_taken):
    model, shapes = Resize(size=701, mode="linear"), [{2: torch.export.Dim("length", min=4, max=longest)}]
    program = torch.export.export(convert(copy.deepcopy(model)), (noise((2, 3, 50)),), dynamic_shapes=shapes)
    x = noise((2, 3, longest or 10**6))
    assert_same(outcome(program.module(), x), outcome(model, x), "linear")
    assert is_on_cupool(program.graph) == is_taken


class Elsewhere(torch.Tensor):
    """F.interpolate treats it as it treats a CUDA tensor."""

    is_cpu = property(lambda self: False)


@pytest.mark.parametrize(("shape", "mode"), [((2, 3, 5, 6), "bilinear"), ((2, 3, 4, 5, 6), "trilinear")])
@pytest.mark.parametrize("options", [{"size": 9, "align_corners": True}, {"scale_factor": 1.5}])
def test_resizes_that_torch_makes_deterministic_in_python_are_taken(shape, mode, options, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    x = noise(shape).requires_grad_()

    def resize(x):
        return F.interpolate(x.as_subclass(Elsewhere), mode=mode, **options).as_subclass(torch.Tensor)

    with patch() as calls:
        found = outcome(resize, x)
        loss = checkpoint(resize, x, use_reentrant=False).sin().sum()
    assert (calls.taken, calls.passed) == ({"interpolate": 1}, {"interpolate": 1})
    assert "deterministic" in str(calls.reasons)
    assert_same(found, outcome(resize, x), mode)
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(resize(x).sin().sum(), x))
