"""torch.nn's pooling and upsampling modules, computed by cupool. The constructors are torch's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._ops import average, interpolate, lp, maximum, unpool


class _Module:
    def __prepare_scriptable__(self) -> None:
        name = type(self).__name__
        raise TypeError(f"torch.jit.script cannot compile cupool's {name}; use torch.jit.trace, or torch.nn.{name}")


class _Pool(_Module):
    """Calls `_function` with the input and with the attributes named in `_arguments`."""

    _function: Callable[..., Any]
    _arguments: tuple[str, ...]

    def forward(self, input: torch.Tensor) -> Any:
        return self._function(input, *[getattr(self, name) for name in self._arguments])


class _Unpool(_Module):
    _function: Callable[..., Any]
    kernel_size: Any
    stride: Any
    padding: Any

    def forward(self, input: torch.Tensor, indices: torch.Tensor, output_size: list[int] | None = None) -> Any:
        return self._function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


_AVERAGE = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")
_MAXIMUM = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
_LP = ("norm_type", "kernel_size", "stride", "ceil_mode")


class AvgPool1d(_Pool, nn.AvgPool1d):
    _function = staticmethod(average.avg_pool1d)
    _arguments = _AVERAGE


class AvgPool2d(_Pool, nn.AvgPool2d):
    _function = staticmethod(average.avg_pool2d)
    _arguments = (*_AVERAGE, "divisor_override")


class AvgPool3d(_Pool, nn.AvgPool3d):
    _function = staticmethod(average.avg_pool3d)
    _arguments = (*_AVERAGE, "divisor_override")


class AdaptiveAvgPool1d(_Pool, nn.AdaptiveAvgPool1d):
    _function = staticmethod(average.adaptive_avg_pool1d)
    _arguments = ("output_size",)


class AdaptiveAvgPool2d(_Pool, nn.AdaptiveAvgPool2d):
    _function = staticmethod(average.adaptive_avg_pool2d)
    _arguments = ("output_size",)


class AdaptiveAvgPool3d(_Pool, nn.AdaptiveAvgPool3d):
    _function = staticmethod(average.adaptive_avg_pool3d)
    _arguments = ("output_size",)


class MaxPool1d(_Pool, nn.MaxPool1d):
    _function = staticmethod(maximum.max_pool1d)
    _arguments = _MAXIMUM


class MaxPool2d(_Pool, nn.MaxPool2d):
    _function = staticmethod(maximum.max_pool2d)
    _arguments = _MAXIMUM


class MaxPool3d(_Pool, nn.MaxPool3d):
    _function = staticmethod(maximum.max_pool3d)
    _arguments = _MAXIMUM


class AdaptiveMaxPool1d(_Pool, nn.AdaptiveMaxPool1d):
    _function = staticmethod(maximum.adaptive_max_pool1d)
    _arguments = ("output_size", "return_indices")


class AdaptiveMaxPool2d(_Pool, nn.AdaptiveMaxPool2d):
    _function = staticmethod(maximum.adaptive_max_pool2d)
    _arguments = ("output_size", "return_indices")


class AdaptiveMaxPool3d(_Pool, nn.AdaptiveMaxPool3d):
    _function = staticmethod(maximum.adaptive_max_pool3d)
    _arguments = ("output_size", "return_indices")


class LPPool1d(_Pool, nn.LPPool1d):
    _function = staticmethod(lp.lp_pool1d)
    _arguments = _LP


class LPPool2d(_Pool, nn.LPPool2d):
    _function = staticmethod(lp.lp_pool2d)
    _arguments = _LP


class LPPool3d(_Pool, nn.LPPool3d):
    _function = staticmethod(lp.lp_pool3d)
    _arguments = _LP


class MaxUnpool1d(_Unpool, nn.MaxUnpool1d):
    _function = staticmethod(unpool.max_unpool1d)


class MaxUnpool2d(_Unpool, nn.MaxUnpool2d):
    _function = staticmethod(unpool.max_unpool2d)


class MaxUnpool3d(_Unpool, nn.MaxUnpool3d):
    _function = staticmethod(unpool.max_unpool3d)


class Upsample(_Pool, nn.Upsample):
    """`torch.nn.Upsample`, which here also takes the `antialias` of `cupool.interpolate`."""

    _function = staticmethod(interpolate.interpolate)
    _arguments = ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias")

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        antialias: bool = False,
    ) -> None:
        super().__init__(size, scale_factor, mode, align_corners, recompute_scale_factor)
        self.antialias = antialias

    def extra_repr(self) -> str:
        return super().extra_repr() + (", antialias=True" if self.antialias else "")
