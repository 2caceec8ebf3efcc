"""Whole networks, before and after `cupool.torch.convert`."""
