"""Dask arrays: a lazy result, each chunk of which is a few rows of the whole array's tables."""

from .graph import lazy_result, signature

__all__ = ["lazy_result", "signature"]
