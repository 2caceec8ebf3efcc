"""cupool's side of torch: modules, and ways to put a model on cupool. The ops themselves take tensors as they are.

Importing this registers the operators under ``torch.ops.cupool``, which a saved export needs before it is loaded.
"""

from .._base.extras import require as _require

_require("torch", "cupool.torch")

from .._adapters import torch as _adapter  # noqa: F401
from ._convert import convert, patch, report, revert
from ._exchange import from_array, to_array
from ._modules import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    LPPool1d,
    LPPool2d,
    LPPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
    Upsample,
)
from ._takeover import Report

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Report",
    "Upsample",
    "convert",
    "from_array",
    "patch",
    "report",
    "revert",
    "to_array",
]
