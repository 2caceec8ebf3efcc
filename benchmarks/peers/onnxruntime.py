"""onnxruntime's CPU provider, on a model of one operator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from ..problem import Array, Call, Problem
from ..workloads.workload import Sampling
from .shapes import has_too_many_taps, whole_windows

_OPSET, _IR_VERSION = 19, 9
_LOG_FATAL_ONLY = 4  # a refusal is reported once, from its exception


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload = problem.workload
    if not (workload.backward or workload.dtype == "bfloat16" or has_too_many_taps(workload)):
        for nodes in _graphs(problem):
            yield _call(problem, nodes, threads)


def _graphs(problem: Problem) -> Iterator[list[Any]]:
    """Lists of nodes from "x" to `_outputs`, all with their axes in memory order."""
    workload, window, sampling = problem.workload, problem.workload.window, problem.workload.sampling
    if workload.op.startswith("global"):
        reduction, pool = (
            ("ReduceMax", "GlobalMaxPool") if "max" in workload.op else ("ReduceMean", "GlobalAveragePool")
        )
        axes = [position for position, axis in enumerate(workload.memory_order) if axis >= 2]
        yield [_integers("axes", axes), helper.make_node(reduction, ["x", "axes"], ["y"])]
        if workload.layout == "contiguous":
            yield _pool(problem, pool)
    elif window and workload.operation in ("mean", "max"):
        geometry = {"kernel_shape": window.size, "strides": window.stride, "pads": window.padding * 2}
        attributes: dict[str, Any] = {**geometry, "dilations": window.dilation, "ceil_mode": window.ceil_mode}
        if workload.operation == "max":
            yield _pool(problem, "MaxPool", **attributes)
        elif "float" in workload.dtype:
            yield _pool(problem, "AveragePool", count_include_pad=window.counts_padding, **attributes)
    elif ratios := whole_windows(workload):
        if "float" in workload.dtype:
            yield _pool(problem, "AveragePool", kernel_shape=ratios, strides=ratios)
    elif sampling and (options := _resize_attributes(sampling)):
        sizes = _integers("sizes", problem.stored_shape(problem.output_shape))
        yield [sizes, helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **options)]


def _outputs(problem: Problem) -> list[str]:
    return ["y", "indices"] if problem.workload.returns_indices else ["y"]


def _pool(problem: Problem, operator: str, **attributes: Any) -> list[Any]:
    outputs = _outputs(problem)
    if problem.workload.layout == "contiguous":
        return [helper.make_node(operator, ["x"], outputs, **attributes)]
    # ONNX pools only (N, C, ...). onnxruntime's optimiser folds these transposes into its own blocked layout.
    order = problem.workload.memory_order
    return [
        helper.make_node("Transpose", ["x"], ["planes"], perm=np.argsort(order).tolist()),
        helper.make_node(operator, ["planes"], [f"pooled {name}" for name in outputs], **attributes),
        *(helper.make_node("Transpose", [f"pooled {name}"], [name], perm=order) for name in outputs),
    ]


def _resize_attributes(sampling: Sampling) -> dict[str, Any] | None:
    if sampling.filter == "floor":
        return {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if sampling.filter == "nearest":
        return {"mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    if sampling.filter not in ("linear", "cubic", "sharp cubic"):
        return None
    attributes: dict[str, Any] = {
        "mode": "linear" if sampling.filter == "linear" else "cubic",
        "coordinate_transformation_mode": "align_corners" if sampling.align_corners else "half_pixel",
    }
    if sampling.antialias or sampling.filter == "cubic":
        attributes.update(antialias=sampling.antialias, exclude_outside=1, cubic_coeff_a=-0.5)
    return attributes


def _integers(name: str, values: Any) -> Any:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))


def _call(problem: Problem, nodes: list[Any], threads: int) -> Call:
    x = problem.as_stored(problem.x)
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    outputs, shape = _outputs(problem), problem.stored_shape(problem.output_shape)
    graph = helper.make_graph(
        nodes,
        problem.workload.op,
        [helper.make_tensor_value_info("x", element, x.shape)],
        [helper.make_tensor_value_info(name, element if name == "y" else TensorProto.INT64, shape) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _LOG_FATAL_ONLY
    # Threads left spinning after a run would take cores from whichever library is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return Call(partial(session.run, outputs, {"x": x}), partial(_to_array, problem))


def _to_array(problem: Problem, outputs: list[Array]) -> Array:
    values, *indices = map(problem.from_stored, outputs)
    # ONNX's indices count through the whole array, not through one channel.
    return (values, indices[0] % math.prod(problem.x.shape[2:])) if indices else values
