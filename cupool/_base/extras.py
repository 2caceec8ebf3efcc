"""Optional packages, imported when first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, purpose: str, *extras: str) -> Any:
    """Import `module`, or say which of cupool's extras would bring it."""
    try:
        return import_module(module)
    except ImportError as error:
        commands = " or ".join(f'pip install "cupool[{extra}]"' for extra in extras)
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}, which cannot be imported ({error}). Run {commands}") from error


def require_cupy() -> Any:
    return require("cupy", "Computing on a GPU", "cuda12", "cuda13")
