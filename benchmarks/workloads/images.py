"""`cupool.pil.resize`, `cupool.preprocess` and `cupool.preprocess_patches`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .workload import Shape, Workload

#: Pillow's number for each filter.
RESAMPLINGS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}

# Mostly photos from the web, as in ImageNet, and some from cameras.
_USUAL_SIZES = [(375, 500)] * 3 + [(333, 500), (500, 375), (480, 640), (768, 1024)]
#: What `preprocess` is given. No two photos have the same size, so no two share a table.
PHOTO_SIZES = [(h + n, w + n) for n, (h, w) in enumerate(_USUAL_SIZES * 4 + [(240, 320), (1080, 1920)] * 2)]

_IMAGENET = {"shorter_side": 256, "crop": 224}
_MOMENTS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LETTERBOX = {"longer_side": 640, "pad": 640, "fill": 114, "antialias": False}
#: What `preprocess_patches` is given.
FRAME_SIZE = 1080, 1920
_RESIZES = [
    ((375, 500), (224, 224)),
    ((906, 438), (196, 320)),
    ((1080, 1920), (720, 1280)),
    ((1080, 1920), (299, 299)),
    ((256, 256), (512, 512)),
]


def images(device: str) -> Iterator[Workload]:
    """A GPU resizes a batch. A CPU resizes one photo at a time, and as in a data loader never meets its size again."""
    batch = 32 if device == "cuda" else 1
    workloads = [
        *(
            pil_resize((batch, 3, *sizes), size, name)
            for sizes, size in _RESIZES
            for name in ("bilinear", "bicubic", "lanczos")
        ),
        *(pil_resize((batch, channels, 1080, 1920), (720, 1280), "bicubic") for channels in (1, 4)),
        _preprocess(),
        _preprocess(layout="channels_last"),
        _preprocess(dtype="float16"),
        _preprocess("cubic"),
        _preprocess(pillow=True),
        Workload("letterbox", "preprocess", (len(PHOTO_SIZES), 3, 640, 640), _LETTERBOX | _MOMENTS),
        _patches(pillow=False),
        _patches(pillow=True),
    ]
    return (replace(workload, is_first_call=device == "cpu") for workload in workloads)


def pil_resize(shape: Shape, size: Shape, name: str, **arguments: Any) -> Workload:
    """`size` is (height, width)."""
    arguments |= {"size": size[::-1], "resample": RESAMPLINGS[name]}
    return Workload("pil.resize", "pil.resize", shape, arguments, "uint8", "channels_last", detail=name)


def _preprocess(
    filter: str = "linear", dtype: str = "float32", layout: str = "contiguous", pillow: bool = False
) -> Workload:
    arguments = {"filter": filter, "dtype": dtype, "channels_last": layout == "channels_last", "pillow": pillow}
    shape, detail = (len(PHOTO_SIZES), 3, 224, 224), filter + " pillow" * pillow
    return Workload("preprocess", "preprocess", shape, _IMAGENET | _MOMENTS | arguments, dtype, layout, detail=detail)


def _patches(pillow: bool) -> Workload:
    """As Qwen2-VL takes a frame: at the nearest size of whole blocks."""
    arguments = {"sizes": (1092, 1932), "patch": 14, "merge": 2, "repeat": 2, "filter": "cubic", "pillow": pillow}
    return Workload("patches", "preprocess_patches", (1, 3, 1092, 1932), arguments | _MOMENTS, detail="pillow" * pillow)
