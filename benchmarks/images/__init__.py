"""`cupool.pil.resize` and `cupool.preprocess`: ``python -m benchmarks.images``."""
