"""`cupool.onnx.run` against the onnx package's node cases, its reference evaluator and onnxruntime."""

import re
import warnings
from importlib import import_module

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import cupool

import layouts
from seeding import naming, pick, seeded

# Since onnx 1.24 this case counts as padding what hangs over the end of the padded axis.
AGAINST_THE_SPECIFICATION = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def node_cases_of(op_type):
    """Importing an operator's module generates them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import_module(f"onnx.backend.test.case.node.{op_type.lower()}")
    cases = [case for case in node_cases._NodeTestCases if case.model.graph.node[0].op_type == op_type]
    return [case for case in cases if case.name != AGAINST_THE_SPECIFICATION]


def check_node_case(backend, case):
    (node,) = case.model.graph.node
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    for inputs, expected in case.data_sets:
        given = iter(inputs)
        arrays = [backend.put(np.array(next(given))) if name else None for name in node.input]
        results = cupool.onnx.run(node.op_type, *arrays, outputs=len(node.output), **attributes)
        for result, each in zip(results, expected, strict=True):
            np.testing.assert_allclose(backend.get(result), each, case.rtol, case.atol, case.name, strict=True)


@pytest.mark.parametrize(
    "op_type",
    [
        *["Resize", "LpPool", "GlobalAveragePool", "GlobalMaxPool"],
        # The package generates their 3-D cases in Python's loops.
        *(pytest.param(op_type, marks=pytest.mark.slow) for op_type in ["AveragePool", "MaxPool"]),
    ],
)
def test_the_node_cases_pass(backend, op_type):
    cases = node_cases_of(op_type)
    assert cases
    for case in cases:
        check_node_case(backend, case)


def model_of(op_type, names, outputs, attributes):
    types = {"": None, "sizes": TensorProto.INT64, "indices": TensorProto.INT64}
    inputs, results = (
        [helper.make_tensor_value_info(name, types.get(name, TensorProto.FLOAT), None) for name in group if name]
        for group in (names, outputs)
    )
    graph = helper.make_graph([helper.make_node(op_type, names, outputs, **attributes)], "node", inputs, results)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def test_resize_agrees_with_the_reference_evaluator(backend):
    random = seeded("Resize")
    transformations = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for _ in range(6 if backend.name == "cuda" else 150):
        x = random.random(random.integers(2, 9, 3), np.float32)
        attributes = {
            "mode": (mode := pick(random, ["nearest", "linear", "cubic"])),
            "coordinate_transformation_mode": pick(random, [*transformations, *["tf_crop_and_resize"] * 2]),
            "nearest_mode": pick(random, ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
            "antialias": int(mode != "nearest" and random.integers(2)),
            "exclude_outside": int(mode != "nearest" and random.integers(2)),
            "axes": random.permutation(3)[:2].tolist(),
            "cubic_coeff_a": pick(random, [-0.5, -0.75]),
            "extrapolation_value": 7.0,
            "keep_aspect_ratio_policy": "stretch",
        }
        inputs = {"x": x, "roi": random.uniform(-0.3, 1.3, 4).astype(np.float32), "scales": None, "sizes": None}
        crops = attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
        if not crops:
            inputs["roi"] = None
        # The evaluator's floats misplace ties, unless the scale is a power of two.
        if not crops and (mode == "nearest" or random.random() < 0.5):
            scales = [0.5, 2, 4] if mode == "nearest" else [0.55, 0.8, 1.1, 2.3]
            inputs["scales"] = np.array([pick(random, scales) for _ in range(2)], np.float32)
        else:
            inputs["sizes"] = random.integers(1, 12, 2) if crops else random.integers(4, 12, 2)
            attributes["keep_aspect_ratio_policy"] = pick(random, ["stretch", "not_smaller", "not_larger"][: 3 - crops])
        model = model_of(
            "Resize", [name if value is not None else "" for name, value in inputs.items()], ["y"], attributes
        )
        (expected,) = ReferenceEvaluator(model).run(None, {k: v for k, v in inputs.items() if v is not None})
        (y,) = cupool.onnx.run("Resize", backend.put(x), *list(inputs.values())[1:], **attributes)
        with naming(x.shape, *list(inputs.values())[1:], attributes):
            np.testing.assert_allclose(backend.get(y), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool", "LpPool"])
def test_pools_agree_with_onnxruntime(backend, op_type):
    random = seeded(op_type)
    for _ in range(2 if backend.name == "cuda" else 40):
        rank = pick(random, [1, 2, 3])
        x = random.integers(-4, 5, (2, 3, *random.integers(7, 11, rank))).astype(np.float32)  # with many ties
        kernel_shape = random.integers(2, 4, rank)
        attributes = {"kernel_shape": kernel_shape.tolist(), "strides": random.integers(1, 3, rank).tolist()}
        if random.random() < 0.3:
            attributes["auto_pad"] = pick(random, ["VALID", "SAME_UPPER", "SAME_LOWER"])
        else:
            attributes["pads"] = random.integers(np.tile(kernel_shape, 2)).tolist()
            attributes |= {"dilations": random.integers(1, 3, rank).tolist(), "ceil_mode": pick(random, [0, 1])}
        own = {"AveragePool": "count_include_pad", "MaxPool": "storage_order", "LpPool": "p"}[op_type]
        attributes[own] = pick(random, [1, 2, 3] if own == "p" else [0, 1])
        outputs = ["y", "indices"][: 1 + (op_type == "MaxPool")]
        session = onnxruntime.InferenceSession(model_of(op_type, ["x"], outputs, attributes).SerializeToString())
        results = cupool.onnx.run(
            op_type, backend.put(pick(random, layouts.DENSE)(x)), outputs=len(outputs), **attributes
        )
        with naming(x.shape, attributes):
            for result, expected in zip(results, session.run(None, {"x": x}), strict=True):
                np.testing.assert_allclose(backend.get(result), expected, atol=1e-5, strict=True)


def test_what_hangs_over_the_end_is_not_counted_as_padding(backend):
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    (y,) = cupool.onnx.run("AveragePool", backend.put(np.ones((1, 1, 5, 5), np.float32)), **attributes)
    assert backend.get(y).tolist() == [[[[1, 1, 1]] * 3]]


@pytest.mark.parametrize("given_as", [np.float32, np.float64, lambda scales: np.float32(scales).tolist()])
@pytest.mark.parametrize(
    ("n", "scale", "m"),
    [(640, 0.7, 448), (640, 0.9, 576), (640, 1.3, 832), (90, 0.7, 63), (333, 224 / 333, 224), (10**5, 0.12345, 12345)],
)
def test_a_scale_counts_as_the_number_that_was_rounded_to_it(given_as, n, scale, m):
    assert cupool.onnx.run("Resize", np.ones(n, np.float32), None, given_as([scale]))[0].shape == (m,)


def test_a_third_takes_every_third_element(backend):
    x = np.arange(30, dtype=np.float32)
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    (y,) = cupool.onnx.run("Resize", backend.put(x), None, np.float32([1 / 3]), **attributes)
    np.testing.assert_array_equal(backend.get(y), x[::3])


@pytest.mark.parametrize("storage_order", [0, 1])
def test_a_window_of_padding_alone_has_no_index(backend, storage_order):
    x = backend.put(np.ones((1, 2, 2, 3), np.float32))
    attributes = {"kernel_shape": [1, 1], "pads": [0, 1, 0, 0], "storage_order": storage_order}
    indices = backend.get(cupool.onnx.run("MaxPool", x, outputs=2, **attributes)[1])
    assert indices[0, 1].tolist() == [[[-1, 6, 7, 8], [-1, 9, 10, 11]], [[-1, 6, 8, 10], [-1, 7, 9, 11]]][storage_order]


CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}


def test_a_region_scales_the_size_and_may_leave_the_array():
    x = torch.arange(5, dtype=torch.bfloat16)
    (y,) = cupool.onnx.run("Resize", x, [0.5, 1.5], [1.0], mode="linear", extrapolation_value=9, **CROP)
    torch.testing.assert_close(y, torch.tensor([2, 3, 4, 9, 9], dtype=torch.bfloat16))
    assert cupool.onnx.run("Resize", x, [0, 0.5], [2.0], **CROP)[0].shape == (5,)
    assert cupool.onnx.run("Resize", x, np.float32([0.1, 0.7]), [1.0], **CROP)[0].shape == (3,)
    assert cupool.onnx.run("Resize", x, [2, 3], None, [2], **CROP)[0].tolist() == [0, 0]
    assert cupool.onnx.run("Resize", x, None, [0.1])[0].shape == (0,)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("int64", 1e30, 2**63 - 1),
        ("uint64", -np.inf, 0),
        ("uint8", 2.5, 2),
        ("int32", np.nan, 0),
        ("float16", 1e9, np.inf),
    ],
)
def test_the_extrapolation_value_is_rounded_and_clipped(dtype, value, expected):
    (y,) = cupool.onnx.run("Resize", np.ones(2, dtype), [0, 2], None, [2], extrapolation_value=value, **CROP)
    assert y.tolist() == [1, expected]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Conv", [], {}, "op_type 'Conv' is not one of Resize"),
        ("MaxPool", [], {}, "kernel_shape is required"),
        ("MaxPool", [], {"kernel_shape": [2], "p": 2}, "p is not among its attributes"),
        ("MaxPool", [], {"kernel_shape": [5]}, "kernel_shape 5 is larger than its padded axis, 4"),
        ("MaxPool", [], {"kernel_shape": [2], "pads": [1]}, "pads [1] must have 2 entries"),
        ("LpPool", [], {"kernel_shape": [2], "pads": [1, 0], "auto_pad": "VALID"}, "cannot be used with auto_pad"),
        ("LpPool", [], {"kernel_shape": [2], "outputs": 2}, "outputs 2 must be at most 1"),
        ("GlobalMaxPool", [None], {}, "2 inputs were given"),
        ("Resize", [], {}, "give exactly one of scales and sizes"),
        ("Resize", [None, [1, 1, np.nan]], {}, "scales [1, 1, nan] must be finite"),
        ("Resize", [None, [1, 1, 1e300]], {}, "which is too large"),
        ("Resize", [None, [1, 1, 2]], {"mode": b"area"}, "mode b'area' is not one of nearest"),
        ("Resize", [None, [1, 1, 2]], {"cubic_coeff_a": 1e308}, "cubic_coeff_a 1e+308 must be from"),
        ("Resize", [None, [1, 1, 2]], {"mode": "cubic", "cubic_coeff_a": -9, "exclude_outside": 1}, "sum is zero"),
        ("Resize", [[0, 1e300], [1e-300]], CROP | {"axes": [2], "mode": "linear", "antialias": 1}, "above 2**-31"),
        ("Resize", [None, [1, 1, 2]], CROP, "roi None must have 3 starts"),
    ],
)
def test_a_bad_node_is_refused(op_type, inputs, attributes, message):
    with pytest.raises((TypeError, ValueError), match=f"^onnx.*{re.escape(message)}"):
        cupool.onnx.run(op_type, np.ones((1, 1, 4)), *inputs, **attributes)


def test_a_gradient_is_never_dropped_silently():
    with pytest.raises(ValueError, match="X requires grad"):
        cupool.onnx.run("GlobalMaxPool", torch.ones(1, 1, 2, requires_grad=True))
