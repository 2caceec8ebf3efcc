"""The networks. Like most real ones, they call the functions more than they use the modules."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cupool._base.extras import require


def _convolutions(*widths: int) -> nn.Sequential:
    layers = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(inplace=True)) for a, b in pairwise(widths)]
    return nn.Sequential(*(layer for pair in layers for layer in pair))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()
        pairs = list(pairwise(widths))
        self.stem = _convolutions(3, widths[0], widths[0])
        self.pool = nn.MaxPool2d(2)
        self.down = nn.ModuleList(_convolutions(fine, coarse, coarse) for fine, coarse in pairs)
        self.up = nn.ModuleList(_convolutions(coarse + fine, fine, fine) for fine, coarse in reversed(pairs))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Any:
        x, skipped = self.stem(x), []
        for down in self.down:
            skipped.append(x)
            x = down(self.pool(x))
        for up, fine in zip(self.up, reversed(skipped), strict=True):
            x = up(torch.cat([F.interpolate(x, fine.shape[2:], mode="bilinear"), fine], dim=1))
        return self.head(x)


class _Excited(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.body = _convolutions(before, after, after)
        self.gate = nn.Sequential(nn.Conv2d(after, after // 4, 1), nn.ReLU(), nn.Conv2d(after // 4, after, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x)
        return F.avg_pool2d(x * self.gate(F.adaptive_avg_pool2d(x, 1)).sigmoid(), 2)


def squeeze_and_excitation() -> nn.Module:
    blocks = _Excited(3, 16), _Excited(16, 32), _Excited(32, 64)
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


class PyramidDecoder(nn.Module):
    """As SegFormer's: four scales are projected, enlarged to the finest and fused, and the logits enlarged."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 160, 256), common: int = 256, classes: int = 19) -> None:
        super().__init__()
        steps = zip(pairwise((3, *widths)), (4, 2, 2, 2), strict=True)
        self.stages = nn.ModuleList(nn.Conv2d(a, b, stride, stride) for (a, b), stride in steps)
        self.projections = nn.ModuleList(nn.Conv2d(width, common, 1) for width in widths)
        self.head = nn.Sequential(nn.Conv2d(len(widths) * common, common, 1), nn.ReLU(), nn.Conv2d(common, classes, 1))

    def forward(self, x: Tensor) -> Any:
        size, features = x.shape[2:], []
        for stage, projection in zip(self.stages, self.projections, strict=True):
            x = F.gelu(stage(x))
            features.append(projection(x))
        enlarged = [F.interpolate(each, features[0].shape[2:], mode="bilinear") for each in features[1:]]
        return F.interpolate(self.head(torch.cat([features[0], *enlarged], dim=1)), size, mode="bilinear")


def transformer() -> nn.Module:
    """It has nothing to take over, so it shows what conversion costs."""
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


class ResNet50(nn.Module):
    """Pretrained, and downloaded on first use."""

    def __init__(self) -> None:
        super().__init__()
        library = require("transformers", "The pretrained ResNet-50")
        self.classifier = library.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")

    def forward(self, x: Tensor) -> Any:
        return self.classifier(x).logits


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]


NETWORKS = {
    "u-net": Network(UNet, (2, 3, 128, 128)),
    "pyramid-decoder": Network(PyramidDecoder, (2, 3, 128, 128)),
    "squeeze-and-excitation": Network(squeeze_and_excitation, (8, 3, 64, 64)),
    "transformer": Network(transformer, (4, 64, 128)),
    "resnet-50": Network(ResNet50, (1, 3, 224, 224)),
}
