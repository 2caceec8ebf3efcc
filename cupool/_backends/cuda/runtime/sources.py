"""Find the kernels' sources, and make each one whole."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def directory() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[3]
    installed = package / "kernels_cu"
    return installed if installed.is_dir() else package.parent / "kernels_cu"


@cache
def source(file: str) -> str:
    """With its headers inlined: CuPy's disk cache does not look into them, so an upgrade would run stale kernels."""
    seen = set()

    def read(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (directory() / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return _INCLUDE.sub(lambda match: read(match[1]), text)

    return read(file)
