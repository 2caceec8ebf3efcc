"""Whole 8-bit images: what `cupool.pil` and `cupool.preprocess` share, and the latter itself."""
