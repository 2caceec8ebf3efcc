"""What a call asks for, once its arguments are checked."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from ._backends.interface import Backend
from ._layout import Order, Shape
from ._tables.taps import Taps


class Recipe(NamedTuple):
    """The table of one axis is ``build(in_size, out_size, *options)``."""

    build: Callable[..., Taps]
    in_size: int
    out_size: int
    options: tuple[Hashable, ...] = ()

    def taps(self) -> Taps:
        return self.build(self.in_size, self.out_size, *self.options)


class Task(NamedTuple):
    """A linear map from arrays of one shape to arrays of another. It holds no array, so it can be a cache's key."""

    op: str
    recipes: tuple[Recipe | None, ...]  # one for each axis; None leaves it as it is
    is_backward: bool  # the recipes' tables are transposed
    source_shape: Shape
    target_shape: Shape
    order: Order
    dtype: str
    backend: Backend

    def transposed(self) -> Task:
        """The backward of this task, whose backward is this task again."""
        return self._replace(
            is_backward=not self.is_backward, source_shape=self.target_shape, target_shape=self.source_shape
        )
