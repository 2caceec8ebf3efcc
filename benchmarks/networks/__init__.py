"""Whole networks, before and after `cupool.torch.convert`: ``python -m benchmarks.networks``."""
