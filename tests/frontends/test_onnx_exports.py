"""Pools and upsamplers exported from torch: `cupool.onnx.run` of the node gives what torch and onnxruntime give."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from torch import nn

import cupool

from seeding import naming, pick, seeded

# The exporter that traces needs no further package, and is deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

FACTORS = [0.3, 1 / 3, 0.5, 0.6, 2 / 3, 0.7, 0.9, 1.1, 1.2, 1.3, 1.5, 2, 2.3, 3]


def sliding(random, rank):
    window = random.integers(1, 5, rank)
    return {
        "kernel_size": window.tolist(),
        "stride": random.integers(1, 4, rank).tolist(),
        "padding": random.integers(window // 2 + 1).tolist(),
        "ceil_mode": pick(random, [False, True]),
    }


def average_pool(random, rank):
    module = getattr(nn, f"AvgPool{rank}d")(**sliding(random, rank), count_include_pad=pick(random, [False, True]))
    return module, random.integers(4, 14, rank)


def max_pool(random, rank):
    module = getattr(nn, f"MaxPool{rank}d")(**sliding(random, rank), dilation=random.integers(1, 3, rank).tolist())
    return module, random.integers(7, 14, rank)


def adaptive_pool(random, rank):
    sizes = random.integers(1, pick(random, [2, 5]), rank)
    module = getattr(nn, f"Adaptive{pick(random, ['Avg', 'Max'])}Pool{rank}d")(sizes.tolist())
    return module, sizes * random.integers(1, 5, rank)


def upsampler(random, rank):
    mode = pick(random, ["nearest", ["linear", "bilinear", "trilinear"][rank - 1], *["bicubic"] * (rank == 2)])
    options = {} if mode == "nearest" else {"align_corners": pick(random, [False, True])}
    if random.random() < 0.75:
        options["scale_factor"] = tuple(float(pick(random, FACTORS)) for _ in range(rank))
    else:
        options["size"] = tuple(random.integers(1, 30, rank).tolist())
    return nn.Upsample(mode=mode, **options), [pick(random, [5, 7, 9, 10, 12, 20, 30]) for _ in range(rank)]


def exported_node(module, x):
    """The graph's last node, and its inputs and outputs as onnxruntime computes them."""
    file = io.BytesIO()
    torch.onnx.export(module, (x,), file, input_names=["x"], opset_version=19, dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    node = model.graph.node[-1]
    names = [name for name in node.input[1:] if name]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    *values, y = session.run([*names, node.output[0]], {"x": x.numpy()})
    assert node.input[0] == "x"
    return node, [dict(zip(names, values, strict=True)).get(name) for name in node.input[1:]], y


def agree(a, b):
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=2e-5)


@pytest.mark.parametrize("family", [average_pool, max_pool, adaptive_pool, upsampler])
def test_an_exported_node_gives_what_torch_and_onnxruntime_give(backend, family):
    random = seeded(family, "exported")
    count, compared = 3 if backend.name == "cuda" else 120 if family is upsampler else 30, 0
    for _ in range(count):
        module, sizes = family(random, pick(random, [1, 2, 2, 3]))
        x = random.random((2, 2, *sizes), np.float32)
        node, inputs, by_onnxruntime = exported_node(module, torch.from_numpy(x))
        # Each rounds its sizes and coordinates in its own way, so now and then the two differ.
        if agree(by_onnxruntime, module(torch.from_numpy(x)).numpy()):
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            (y,) = cupool.onnx.run(node.op_type, backend.put(x), *inputs, **attributes)
            with naming(module, x.shape):
                np.testing.assert_allclose(backend.get(y), by_onnxruntime, rtol=0, atol=2e-5, strict=True)
            compared += 1
    assert compared > 0.6 * count


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_factor_that_keeps_the_shape_copies(mode):
    x = seeded().random((1, 2, 5, 5), np.float32)
    module = nn.Upsample(scale_factor=1.19, mode=mode)
    node, inputs, by_onnxruntime = exported_node(module, torch.from_numpy(x))
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    for y in (by_onnxruntime, module(torch.from_numpy(x)), *cupool.onnx.run("Resize", x, *inputs, **attributes)):
        np.testing.assert_array_equal(y, x)
