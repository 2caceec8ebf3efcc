"""Which ops autocast computes in float32."""

from __future__ import annotations

import math

import torch

from ..._specs.interpolate import Interpolate
from ..._specs.pools import LpPool
from ..._specs.spec import Request, Role

_WIDENED_ON_CPU = frozenset(
    [
        "avg_pool3d",
        "adaptive_avg_pool3d",
        "adaptive_max_pool3d",
        "max_unpool1d",
        "max_unpool2d",
        "max_unpool3d",
        "lp_pool3d",
    ]
)


def autocast_widens(request: Request, x: torch.Tensor) -> bool:
    """Whether autocast is on, and has torch compute its own version of this op in float32."""
    if x.dtype not in (torch.float16, torch.bfloat16) or x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return False
    op, spec = request.op, request.spec
    if isinstance(spec, Interpolate):
        if x.is_cuda:
            return spec.mode not in ("area", "lanczos")
        return spec.mode == "area" and len(request.out_sizes) == 3
    if x.is_cuda:
        return isinstance(spec, LpPool) and not math.isinf(spec.norm_type)
    return op in _WIDENED_ON_CPU or (op == "max_pool3d" and request.role is Role.FORWARD)
