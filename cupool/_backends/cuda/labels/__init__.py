"""Launches of the kernels whose results are labels."""
