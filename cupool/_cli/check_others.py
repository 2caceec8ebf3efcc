"""Maxima, norms, labels, gaps and the image ops against their definitions, written out in NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .. import (
    global_max_pool,
    lp_pool2d,
    max_pool2d,
    max_unpool2d,
    pil,
    preprocess,
    resize_argmax,
    resize_labels,
    sum_pool,
    vjp,
)
from .._tables.taps import Floats
from .comparisons import Comparison, difference, sample
from .processors import Processor

_PLANES, _PHOTOS = (2, 8, 18, 24), (2, 3, 70, 101)
_PHOTO_SIZE = (17, 24)


def other_comparisons(processor: Processor) -> Iterator[Comparison]:
    checks = {
        "max_pool2d": (_max, _PLANES, "float32"),
        "global_max_pool": (_global_max, _PHOTOS, "float32"),
        "max_unpool2d": (_unpool, _PLANES, "float32"),
        "lp_pool2d": (_norm, _PLANES, "float32"),
        "resize_labels": (_vote, _PLANES, "uint8"),
        "resize_argmax": (_argmax, _PLANES, "float32"),
        "sum_pool": (_sum_with_gaps, _PLANES, "uint8"),
        "pil.resize": (_pillow, _PHOTOS, "uint8"),
        "preprocess": (_batch, _PHOTOS, "uint8"),
    }
    for (name, (check, shape, dtype)), is_last in itertools.product(checks.items(), (False, True)):
        name += f" of {dtype} {shape}" + " channels_last" * is_last
        yield name, partial(check, processor, sample(shape, dtype, is_last))


def _windows(x: NDArray[Any], size: int) -> NDArray[Any]:
    """The windows at a stride of 2, with the taps of each along a last axis."""
    windows = sliding_window_view(x, (size, size), (2, 3))[:, :, ::2, ::2]
    flat: NDArray[Any] = windows.reshape(*windows.shape[:4], -1)
    return flat


def _winners(x: NDArray[Any], size: int) -> NDArray[Any]:
    """The flat index of each window's maximum."""
    numbers = _windows(np.broadcast_to(np.arange(x[0, 0].size).reshape(x.shape[2:]), x.shape), size)
    return np.take_along_axis(numbers, _windows(x, size).argmax(-1)[..., None], -1)[..., 0]


def _scattered(values: NDArray[Any], indices: NDArray[Any], like: NDArray[Any]) -> Floats:
    planes = np.arange(like[:, :, 0, 0].size).reshape(*like.shape[:2], 1, 1) * like[0, 0].size
    return np.bincount((planes + indices).ravel(), values.ravel(), like.size).astype(float).reshape(like.shape)


def _max(on: Processor, x: NDArray[Any]) -> str | None:
    maxima, winners = _windows(x, 3).max(-1), _winners(x, 3)
    y, pullback = vjp(max_pool2d, on.put(x), 3, 2)
    return (
        difference(on.get(y), maxima)
        or difference(on.get(max_pool2d(on.put(x), 3, 2)), maxima)
        or difference(on.get(max_pool2d(on.put(x), 3, 2, return_indices=True)[1]), winners)
        or difference(on.get(pullback(y)), _scattered(maxima, winners, x), 1e-5)
    )


def _global_max(on: Processor, x: NDArray[Any]) -> str | None:
    return difference(on.get(global_max_pool(on.put(x))), x.max((2, 3), keepdims=True))


def _unpool(on: Processor, x: NDArray[Any]) -> str | None:
    maxima, winners = _windows(x, 2).max(-1), _winners(x, 2)
    y, pullback = vjp(max_unpool2d, on.put(maxima), on.put(winners), 2)
    return difference(on.get(y), _scattered(maxima, winners, x)) or difference(on.get(pullback(y)), maxima)


def _norm(on: Processor, x: NDArray[Any]) -> str | None:
    """Half the squared norms add up to half the squares, whose gradient is `x`."""
    y, pullback = vjp(lp_pool2d, on.put(x), 2, 2)
    norms = np.linalg.norm(_windows(x.astype(float), 2), axis=-1)
    return difference(on.get(y), norms, 1e-5) or difference(on.get(pullback(y)), x, 1e-5)


def _vote(on: Processor, x: NDArray[Any]) -> str | None:
    labels = x % 5
    counts = [(_windows(labels, 2) == label).sum(-1) for label in range(5)]
    y = resize_labels(on.put(labels), counts[0].shape[2:], axes=(2, 3), filter="area")
    return difference(on.get(y), np.argmax(counts, 0))


def _argmax(on: Processor, x: NDArray[Any]) -> str | None:
    means = _windows(x.astype(float), 2).mean(-1)
    y = resize_argmax(on.put(x), means.shape[2:], axes=(2, 3), class_axis=1, filter="area")
    return difference(on.get(y), means.argmax(1))


def _sum_with_gaps(on: Processor, x: NDArray[Any]) -> str | None:
    """With 1 as `nodata`, and a border that wraps."""
    windows = _windows(np.pad(x % 3, [(0, 0), (0, 0), (1, 1), (1, 1)], "wrap"), 3)
    y = sum_pool(on.put(x % 3), 3, axes=(2, 3), stride=2, padding=1, border="wrap", nodata=1)
    return difference(on.get(y), np.where((windows == 1).all(-1), 1, windows.sum(-1, where=windows != 1)))


def _shrunk(x: NDArray[Any]) -> Floats:
    """Resize with the antialiased triangle filter."""
    matrices = []
    for n, m in zip(x.shape[2:], _PHOTO_SIZE, strict=True):
        weights = np.maximum(1 - np.abs((np.arange(n) + 0.5) * m / n - (np.arange(m) + 0.5)[:, None]), 0)
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    shrunk: Floats = matrices[0] @ x @ matrices[1].T
    return shrunk


def _pillow(on: Processor, x: NDArray[Any]) -> str | None:
    y = pil.resize(on.put(x).transpose(0, 2, 3, 1), _PHOTO_SIZE[::-1], pil.BILINEAR)
    return difference(on.get(y).transpose(0, 3, 1, 2), _shrunk(x), 1.001)  # Pillow rounds after each pass


def _batch(on: Processor, x: NDArray[Any]) -> str | None:
    y = preprocess(list(on.put(x).transpose(0, 2, 3, 1)), size=_PHOTO_SIZE)
    return difference(on.get(y), _shrunk(x) / 255, 2e-6)
