"""Maxima, their gradients, and moving elements by their indices."""
