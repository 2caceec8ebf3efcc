"""Writes the files in this folder, which test_stored_models.py opens.

They were written by the release c5bcc5f, and stand for what users have on their disks. Never write them again with a
later version: a later release gets files of its own. To run it, put that release first on the path::

    PYTHONPATH=<checkout of c5bcc5f> python tests/frontends/stored/make.py
"""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import cupool
import cupool.torch

FOLDER = Path(__file__).parent
# The options of each family of operators, and the spatial size that they make of an 8 x 6 input.
FAMILIES = {
    "avg_pool": ([4, 3], ([3, 3], [2, 2], [1, 1], False, False, None)),
    "adaptive_avg_pool": ([3, 4], ()),
    "interpolate": ([12, 9], ([1.5, 1.5], "bicubic", False, False)),
    "max_pool": ([4, 3], ([3, 3], [2, 2], [1, 1], [1, 1], False)),
    "adaptive_max_pool": ([3, 4], ()),
    "lp_pool": ([4, 3], (2.0, [2, 2], [2, 2], False)),
    "max_unpool": ([8, 6], ([2, 2], [2, 2], [0, 0])),
}
ORDER = [0, 1, 2, 3]


class EveryOperator(nn.Module):
    """`calls` has the size and the options of each family's forward."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, x):
        results = {}

        def run(name, *arguments):
            results[name] = getattr(torch.ops.cupool, name)(*arguments)
            return results[name]

        for name, (size, options) in self.calls.items():
            if name == "max_unpool":
                pooled, indices = F.max_pool2d(x, 2, return_indices=True)
                y = run(name, pooled, indices, size, *options)
                run(f"{name}_backward", y + x, indices, [4, 3], ORDER, *options)
                continue
            y = run(name, x, size, *options)
            in_size = list(x.shape[-len(size) :])
            second = [x] if name == "lp_pool" else []
            if "max" in name:
                second = [run(f"{name}_with_indices", x, size, torch.int64, *options)[1]]
                run(f"{name}_select", 1 - x, *second, size, *options)
            run(f"{name}_backward", y, *second, in_size, ORDER, *options)
        return results


class AnyAxes(nn.Module):
    def forward(self, x):
        return (
            cupool.resize(x, (5, 9), axes=(2, 3), filter="lanczos3"),
            cupool.avg_pool(x, (3, 2), axes=(2, 3)),
            cupool.max_pool(x, (3, 2), axes=(2, 3)),
        )


def write_export():
    x = torch.rand(1, 2, 8, 6)
    calls = dict(FAMILIES)
    for node in torch.export.export(AnyAxes(), (x,)).graph.nodes:
        if getattr(node.target, "namespace", None) == "cupool":
            calls[node.target._opname] = node.args[1], node.args[2:]
    model = EveryOperator(calls)
    program = torch.export.export(model, (x,))
    for node in program.graph.nodes:
        for key in ("stack_trace", "from_node"):  # They hold the paths of source files.
            node.meta.pop(key, None)
    torch.export.save(program, FOLDER / "operators.pt2")
    torch.save({"input": x, "results": model(x)}, FOLDER / "operators_results.pt")
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("cupool::")]
    schemas = [str(getattr(torch.ops.cupool, name.removeprefix("cupool::")).default._schema) for name in sorted(names)]
    (FOLDER / "schemas.txt").write_text("\n".join(schemas) + "\n")


def write_converted_model():
    own = nn.Identity()
    own.forward = partial(F.adaptive_avg_pool2d, output_size=3)
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3, padding=1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear"), own
    )
    cupool.torch.convert(model)
    x = torch.rand(1, 2, 8, 6)
    result = model(x).detach()
    stored = {"model": model, "part": cupool.torch.convert(own), "report": cupool.torch.report(model)}
    torch.save({**stored, "input": x, "result": result}, FOLDER / "converted_model.pt")


def write_modules():
    stored = {}
    for rank in (1, 2, 3):
        x = torch.rand(1, 2, *[4] * rank)
        kinds = {
            "AvgPool": (3, 2, 1),
            "MaxPool": (3, 2, 1),
            "AdaptiveAvgPool": (3,),
            "AdaptiveMaxPool": (3,),
            "LPPool": (2, 2),
            "MaxUnpool": (2,),
        }
        for kind, arguments in kinds.items():
            module = getattr(cupool.torch, f"{kind}{rank}d")(*arguments)
            inputs = getattr(F, f"max_pool{rank}d")(x, 2, return_indices=True) if kind == "MaxUnpool" else (x,)
            stored[f"{kind}{rank}d"] = module, inputs, module(*inputs)
    module, x = cupool.torch.Upsample((3, 4), mode="bilinear", antialias=True), torch.rand(1, 2, 8, 6)
    stored["Upsample"] = module, (x,), module(x)
    torch.save(stored, FOLDER / "modules.pt")


def write_filter():
    sinc, x = cupool.Filter(np.sinc, 2), np.arange(12.0) ** 2
    stored = {"filter": sinc, "input": x.tolist(), "result": cupool.resize(x, 5, filter=sinc).tolist()}
    (FOLDER / "filter.pickle").write_bytes(pickle.dumps(stored, protocol=4))


if __name__ == "__main__":
    torch.manual_seed(0)
    write_export()
    write_converted_model()
    write_modules()
    write_filter()
