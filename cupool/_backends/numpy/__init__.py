"""The primitives in NumPy alone: plain, vectorised, and there on every machine."""

from .conversions import convert_elements
from .elements import map_elements
from .images import resample_images
from .indexed import max_pool_backward, put, take, window_max
from .labels import argmax, vote
from .linear import apply_tables, broadcast, gather, reduce

__all__ = [
    "apply_tables",
    "argmax",
    "broadcast",
    "convert_elements",
    "gather",
    "map_elements",
    "max_pool_backward",
    "put",
    "reduce",
    "resample_images",
    "take",
    "vote",
    "window_max",
]
