"""Dask arrays: a lazy result, each chunk of which is a few rows of the whole array's tables."""

from .compose import lazy_result
from .graph import signature

__all__ = ["lazy_result", "signature"]
