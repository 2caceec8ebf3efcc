"""A second import of cupool in this process: of another checkout, or with other settings.

Two processes would lay their arrays out differently in the caches, which changes a time by up to a tenth.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]


class Checkout:
    """Its `cupool` may only be called inside `entered`, where imports that are made within functions find it."""

    def __init__(self, root: Path = ROOT, **environment: str) -> None:
        self._modules: dict[str, ModuleType] = {}
        path = [str(root.resolve()), *sys.path]
        with self.entered(), mock.patch.dict(os.environ, environment), mock.patch.object(sys, "path", path):
            self.cupool: Any = importlib.import_module("cupool")

    @contextmanager
    def entered(self) -> Iterator[None]:
        outer = _swap(self._modules)
        try:
            yield
        finally:
            self._modules = _swap(outer)

    def inside(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.entered()(function)


def _swap(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Put these in the place of cupool's modules, and return those."""
    names = [name for name in sys.modules if name.startswith("cupool") and name.partition(".")[0] == "cupool"]
    removed = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    return removed
