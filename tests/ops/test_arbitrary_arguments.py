"""Whatever the arguments, the outcome is the right result or an error that names the op."""

import inspect
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cupool
from cupool.torch._takeover import FUNCTIONS

import cases
from seeding import ROUNDS, naming, pick, seeded

VALUES = [None, True, False, -1, 0, 1, 1, 2, 2, 3, 5, 2**31, 10**30, 0.5, 2.0, np.nan, np.inf, "2", b"", 1j, object()]
VALUES += [(), (2,), (1, 2), [3, 2], (2, None), (1, 2, 1), (0, 1), (1.5, 2), ((2, 2), 2), {2}, np.ones((2, 2), int)]
VALUES += [
    "nearest",
    "bilinear",
    "bicubic",
    "area",
    np.int8(2),
    np.float64(1.5),
    torch.tensor(2),
    torch.tensor([2.0, 1]),
]


@pytest.mark.parametrize("name", [name for name in cupool.__all__ if hasattr(F, name)])
def test_arbitrary_arguments_give_torchs_result_or_a_clean_error(backend, name):
    random, op = seeded(name, "arbitrary"), getattr(cupool, name)
    parameters = [each for each in inspect.signature(op).parameters.values() if each.name not in ("input", "out")]
    rank = 2 if name == "interpolate" else int(name[-2])
    computed = 0
    for _ in range(400 * ROUNDS):
        x = random.uniform(0.5, 2, (2, 2, *random.integers(2, 7, rank)))
        options = {"mode": "bicubic"} if name == "interpolate" else {}
        for each in parameters:
            if each.name == "indices":
                options["indices"] = np.arange(x[0, 0].size).reshape(x.shape[2:]) + np.zeros(x.shape, np.int64)
            elif random.random() < (0.6 if each.default is each.empty else 0.25):
                options[each.name] = pick(random, VALUES)
            elif each.default is each.empty or each.name == "size":
                options[each.name] = 2
        if type(options.get("norm_type")) is int and options["norm_type"] > 5:
            continue  # every power overflows
        if options.get("norm_type") is np.inf and not cases.IS_RECENT_TORCH:
            continue
        try:
            y = op(backend.put(x), **{key: backend.put(v) if key == "indices" else v for key, v in options.items()})
        except (TypeError, ValueError) as error:
            assert str(error).startswith(f"{name}: "), options
            continue
        try:
            expected = getattr(F, name)(
                torch.tensor(x), **{key: torch.tensor(v) if key == "indices" else v for key, v in options.items()}
            )
        except (TypeError, ValueError, RuntimeError, IndexError):
            continue  # a form that only cupool takes
        if not FUNCTIONS[name].difference(FUNCTIONS[name].rank or x.ndim - 2, torch.tensor(x), **options):
            with naming(options):
                y, expected = (each[0] if isinstance(each, tuple) else each for each in (y, expected))
                np.testing.assert_allclose(backend.get(y), expected.numpy(), rtol=1e-9, strict=True)
            computed += 1
    assert computed > 20


X64 = np.random.default_rng(0).random((2, 3, 4, 5))
PHOTO = np.random.default_rng(0).integers(256, size=(6, 7, 3), dtype=np.uint8)
SLIDING = {"kernel_shape": [2, 2], "strides": 1, "dilations": 1, "pads": None, "auto_pad": "NOTSET", "ceil_mode": 0}


def onnx_resize(x, roi=None, scales=None, sizes=None, **attributes):
    return cupool.onnx.run("Resize", x, roi, scales, sizes, **attributes)


def good_call(op, x, **options):
    """With the defaults spelled out, so that each can be replaced."""
    parameters = inspect.signature(op).parameters.values()
    return op, x, {each.name: each.default for each in parameters if each.default is not each.empty} | options


OWN_OPS = {
    "resize": good_call(cupool.resize, X64, size=3, axes=(2, 3)),
    "resize_labels": good_call(cupool.resize_labels, (X64 * 3).astype(np.int32), size=3, axes=(2, 3)),
    "resize_argmax": good_call(cupool.resize_argmax, X64, size=3, axes=(2, 3), class_axis=1),
    "avg_pool": good_call(cupool.avg_pool, X64, window=2, axes=(2, 3)),
    "max_pool": good_call(cupool.max_pool, X64, window=2, axes=3),
    "sum_pool": good_call(cupool.sum_pool, X64, window=2, axes=3, padding=1, border="constant", nodata=0.5),
    "blur_pool": good_call(cupool.blur_pool, X64, axes=3),
    "zoom": good_call(cupool.scipy.zoom, X64[0, 0], zoom=1.5),
    "pil.resize": good_call(cupool.pil.resize, PHOTO, size=(3, 4)),
    "preprocess": good_call(cupool.preprocess, PHOTO[None], size=4),
    "onnx.AveragePool": (partial(cupool.onnx.run, "AveragePool"), X64, SLIDING | {"count_include_pad": 0}),
    "onnx.MaxPool": (partial(cupool.onnx.run, "MaxPool"), X64, SLIDING | {"storage_order": 1, "outputs": 2}),
    "onnx.LpPool": (partial(cupool.onnx.run, "LpPool"), X64, SLIDING | {"p": 2}),
    "onnx.Resize": good_call(
        onnx_resize,
        X64,
        roi=[0.1, -0.2, 0.9, 1],
        sizes=[3, 7],
        axes=[2, 3],
        mode="cubic",
        coordinate_transformation_mode="tf_crop_and_resize",
        nearest_mode="floor",
        keep_aspect_ratio_policy="stretch",
        **dict.fromkeys(["antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value"], 0),
    ),
}
MORE_VALUES = ["same", "cubic", "float16", "12.3", np.float32, (0, 1, 2, 3), [(0, 1, 2, 3)], [True], [(0.5, 2), (1, 3)]]
MORE_VALUES += [
    np.array([]),
    np.array(["2", "2"]),
    np.array([2, 3]),
    np.float32([1, 2, 2, 3]),
    [[]],
    {},
    range(2),
    1e300,
]


@pytest.mark.parametrize("backend", ["native", pytest.param("cuda", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("name", OWN_OPS)
def test_arbitrary_arguments_give_the_numpy_paths_result_or_a_clean_error(backend, name):
    """Each value in each place, and then in several at once."""
    (op, x, good), values, random = OWN_OPS[name], VALUES + MORE_VALUES, seeded(name, "arbitrary")
    changes = [{key: value} for key in good for value in values]
    changes += [{key: pick(random, values) for key in good if random.random() < 0.25} for _ in range(300 * ROUNDS)]
    computed = 0
    for change in changes:
        with naming(change):
            try:
                y = op(backend.put(x), **good | change)
            except (TypeError, ValueError) as error:
                assert str(error).startswith(f"{name}: "), error
                continue
            with cupool.cpu_backend("numpy"):
                expected = op(x, **good | change)
            for result, right in zip(
                *(each if isinstance(each, tuple) else [each] for each in (y, expected)), strict=True
            ):
                tolerance = {"float64": 1e-9, "float32": 1e-5, "float16": 2e-3}.get(right.dtype.name, 0)
                is_on_host = name == "preprocess" and isinstance(y, tuple) and result is y[1]  # the placements
                result = result if is_on_host else backend.get(result)
                np.testing.assert_allclose(result, right, tolerance, tolerance, strict=True)
        computed += 1
    assert computed > 20
