"""A table that has yet to be built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class TableSpec(NamedTuple):
    """The table of one axis is ``build(in_size, out_size, *options)``."""

    build: Callable[..., Any]
    in_size: int
    out_size: int
    options: tuple[Any, ...] = ()

    def table(self) -> Any:
        return self.build(self.in_size, self.out_size, *self.options)
