"""Weighted sums, copies and functions of single elements."""
