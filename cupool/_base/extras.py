"""Optional packages, imported when first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any

# What pip installs for a module, where that is not the module's own name.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "cykooz_resizer": "cykooz-resizer",
    "cupy": 'cupy-cuda13x "cuda-toolkit[nvrtc,cudart]==13.*", or the same with 12 for CUDA 12',
}


def require(module: str, purpose: str) -> Any:
    """Import `module`, or say which package would bring it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, which cannot be imported ({error}). "
            f"Run pip install {_DISTRIBUTIONS.get(package, package)}"
        ) from error


def require_cupy() -> Any:
    return require("cupy", "Computing on a GPU")
