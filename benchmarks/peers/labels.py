"""How labels and scores are resized without cupool: one mask at a time, and all scores before their argmax."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from cupool._base.extras import require

from ..problem import Array, Call, Problem

# A mask for each of more labels than this takes minutes.
_MOST_MASKS = 256


def one_hot_forms(problem: Problem, threads: int) -> Iterator[Call]:
    resize = require("skimage.transform", "A peer").resize
    workload, shape = problem.workload, problem.output_shape[2:]
    if not workload.labels or workload.labels[0] > _MOST_MASKS or (workload.sampling and workload.sampling.antialias):
        return

    def run(labels: Array) -> Array:
        result, most = np.zeros(shape, labels.dtype), np.zeros(shape, np.float32)
        for label in np.unique(labels):
            weights = resize((labels == label).astype(np.float32), shape, 1, "edge", clip=False, anti_aliasing=False)
            result[weights > most] = label
            np.maximum(most, weights, out=most)
        return result

    yield Call(partial(run, problem.x[0, 0]), lambda volume: volume[None, None])


def argmax_forms(problem: Problem, threads: int, is_compiled: bool = False) -> Iterator[Call]:
    """On the CPU, `max` finds the same indices as `argmax` does, in less time."""
    if problem.workload.op != "resize_argmax":
        return
    torch.set_num_threads(threads)
    if is_compiled:
        torch.compiler.reset()
    resize = partial(torch.nn.functional.interpolate, size=problem.output_shape[2:], mode="trilinear")
    for function in (lambda x: resize(x).argmax(1, keepdim=True), lambda x: resize(x).max(1, keepdim=True).indices):
        run = torch.compile(function, dynamic=False, fullgraph=True) if is_compiled else function
        yield Call(partial(run, torch.from_dlpack(problem.x)), lambda labels: labels.cpu().numpy(), "torch")


compiled_argmax_forms = partial(argmax_forms, is_compiled=True)
