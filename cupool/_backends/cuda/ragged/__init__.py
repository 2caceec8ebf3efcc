"""Batches of 8-bit images of mixed sizes."""
