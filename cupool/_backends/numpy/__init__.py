"""The primitives in NumPy alone: plain, vectorised, and there on every machine."""

from .elements import map_elements
from .images import resample_images
from .indexed import put, route_gradient, take, window_max
from .linear import apply_tables, broadcast, gather, reduce

__all__ = [
    "apply_tables",
    "broadcast",
    "gather",
    "map_elements",
    "put",
    "reduce",
    "resample_images",
    "route_gradient",
    "take",
    "window_max",
]
