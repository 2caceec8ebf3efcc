"""ONNX's pooling and resizing operators, on any of cupool's arrays. The onnx package is not needed."""

from ._run import run

__all__ = ["run"]
