"""Where a run was made."""

from __future__ import annotations

import os
import platform
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = ("cupool", "numpy", "torch", "onnxruntime", "cv2", "PIL", "cupy")


def describe_machine() -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {"processor": _processor(), "cores": cores, "system": f"{platform.system()} {platform.machine()}"}


def versions() -> dict[str, str]:
    """Of Python, and of the packages that the run has imported."""
    found = {"python": platform.python_version()}
    found.update({name: str(module.__version__) for name in _PACKAGES if (module := sys.modules.get(name))})
    if sys.modules.get("cykooz_resizer"):  # it has no __version__
        found["cykooz_resizer"] = metadata.version("cykooz-resizer")
    return found


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
