"""Pooling and image resizing, forward and backward, for CuPy arrays, NumPy arrays and torch tensors."""

import importlib as _importlib
import typing as _typing
from types import ModuleType as _ModuleType

from ._backends import autotune, cpu_backend, get_num_threads, set_num_threads
from ._ops.average import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    global_avg_pool,
)
from ._ops.gradcheck import GradcheckReport, gradcheck
from ._ops.interpolate import interpolate
from ._ops.labels import resize_argmax, resize_labels
from ._ops.lp import lp_pool1d, lp_pool2d, lp_pool3d
from ._ops.maximum import (
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    global_max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from ._ops.plans import Plan, plan, vjp
from ._ops.pools import avg_pool, blur_pool, max_pool, sum_pool
from ._ops.preprocess import preprocess, preprocess_patches
from ._ops.resize import resize
from ._ops.unpool import max_unpool1d, max_unpool2d, max_unpool3d
from ._tables.filters import Filter

if _typing.TYPE_CHECKING:
    from . import onnx as onnx
    from . import pil as pil
    from . import scipy as scipy
    from . import skimage as skimage
    from . import torch as torch

__version__ = "0.2.0.dev0"

__all__ = [
    "Filter",
    "GradcheckReport",
    "Plan",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "autotune",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "blur_pool",
    "cpu_backend",
    "get_num_threads",
    "global_avg_pool",
    "global_max_pool",
    "gradcheck",
    "interpolate",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "plan",
    "preprocess",
    "preprocess_patches",
    "resize",
    "resize_argmax",
    "resize_labels",
    "set_num_threads",
    "sum_pool",
    "vjp",
]

_FRONT_ENDS = ("onnx", "pil", "scipy", "skimage", "torch")


def _front_end(name: str) -> _ModuleType:
    """Load a front end, and with it its library, on first use."""
    if name in _FRONT_ENDS:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not _typing.TYPE_CHECKING:  # A type checker would take any misspelt name for a module.
    __getattr__ = _front_end
