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
        calls: Iterable[Call] = getattr(import_module(f"{__name__}.{self.module}"), self.function)(problem, threads)
        return calls


TORCH = Peer("torch", "torch", ["torch"])
ONNXRUNTIME = Peer("onnxruntime", "onnxruntime", ["onnx", "onnxruntime"])
OPENCV = Peer("opencv", "opencv", ["cv2"])
PILLOW = Peer("pillow", "pillow", ["PIL"])
CYKOOZ = Peer("cykooz", "cykooz", ["cykooz_resizer"])
SCIPY = Peer("scipy", "scipy", ["scipy"])
SKIMAGE = Peer("scikit-image", "skimage", ["skimage"], knows_measurements=True)
XARRAY = Peer("xarray", "xarray", ["xarray"], knows_measurements=True)
TORCH_COMPILE = Peer("torch.compile", "torch", ["torch"], "compiled_forms")
CUPY = Peer("cupy", "cupy", ["cupy"])

CPU_PEERS = (TORCH, ONNXRUNTIME, OPENCV, PILLOW, CYKOOZ, SCIPY, SKIMAGE, XARRAY)
CUDA_PEERS = (TORCH, TORCH_COMPILE, CUPY)
