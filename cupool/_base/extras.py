"""Optional packages, imported when first needed."""

from __future__ import annotations

import os
import threading
from functools import cache
from importlib import import_module
from typing import Any

# What pip installs for a module, where that is not the module's own name.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "cykooz_resizer": "cykooz-resizer",
    "cupy": 'cupy-cuda13x "cuda-toolkit[nvrtc,cudart]==13.*", or the same with 12 for CUDA 12',
}

_importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


@cache
def import_whole(module: str) -> Any:
    """Import one of cupool's modules in the midst of a call.

    A fork waits for it: the child would wait for ever on a module that a thread which it lacks has half imported.
    """
    with _importing:
        return import_module(module)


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


@cache
def require_cupy() -> Any:
    return require("cupy", "Computing on a GPU")
