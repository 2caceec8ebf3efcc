"""The libraries that cupool is compared with.

A peer is a module here with a function from a problem to the forms in which the library computes it, each a `Call`. It
yields none where the library has no such operation. Every form is checked and timed, and the fastest counts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import NamedTuple

from cupool._base.extras import require

from ..problem import Call, Problem


class Peer(NamedTuple):
    name: str
    module: str
    packages: Sequence[str]
    function: str = "forms"
    knows_measurements: bool = False  # whether it is asked for a workload with a border or with nodata
    labels_function: str = ""  # what takes the place of `function` for a vote or an argmax, in the module "labels"

    def why_missing(self) -> str | None:
        for package in self.packages:
            try:
                require(package, "It")
            except ImportError as error:
                return str(error)
        return None

    def forms(self, problem: Problem, threads: int) -> Iterable[Call]:
        if problem.workload.arguments.keys() & {"border", "nodata"} and not self.knows_measurements:
            return ()
        is_labels = problem.workload.operation == "labels"
        module, function = ("labels", self.labels_function) if is_labels else (self.module, self.function)
        if not function:
            return ()
        calls: Iterable[Call] = getattr(import_module(f"{__name__}.{module}"), function)(problem, threads)
        return calls


TORCH = Peer("torch", "torch", ["torch"], labels_function="argmax_forms")
ONNXRUNTIME = Peer("onnxruntime", "onnxruntime", ["onnx", "onnxruntime"])
OPENCV = Peer("opencv", "opencv", ["cv2"])
PILLOW = Peer("pillow", "pillow", ["PIL"])
CYKOOZ = Peer("cykooz", "cykooz", ["cykooz_resizer"])
SCIPY = Peer("scipy", "scipy", ["scipy"])
SKIMAGE = Peer("scikit-image", "skimage", ["skimage"], knows_measurements=True, labels_function="one_hot_forms")
XARRAY = Peer("xarray", "xarray", ["xarray"], knows_measurements=True)
TORCH_COMPILE = Peer("torch.compile", "torch", ["torch"], "compiled_forms", labels_function="compiled_argmax_forms")
# On the CPU, compiling is worth its time only where it fuses two operations.
TORCH_COMPILE_ON_CPU = TORCH_COMPILE._replace(function="")
CUPY = Peer("cupy", "cupy", ["cupy"])

CPU_PEERS = (TORCH, ONNXRUNTIME, OPENCV, PILLOW, CYKOOZ, SCIPY, SKIMAGE, XARRAY, TORCH_COMPILE_ON_CPU)
CUDA_PEERS = (TORCH, TORCH_COMPILE, CUPY)
