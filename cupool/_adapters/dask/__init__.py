"""Dask arrays: a lazy result, each chunk of which is a few rows of the whole array's tables."""

from .graph import lazy_result

__all__ = ["lazy_result"]
