"""Work for which an adapter has chosen each axis's table itself. It has no gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.layout import Shape
from .._task import Family, Request, TableSpec


def linear_request(op: str, shape: Shape, recipes: Sequence[TableSpec | None], source: str, target: str) -> Request:
    """Weighted sums from the dtype `source` to `target`. `recipes` has an entry for every axis of `shape`."""
    return Request(op, _LINEAR, _sizes(shape, recipes), (tuple(recipes), source, target))


def max_request(op: str, shape: Shape, recipes: Sequence[TableSpec | None], index_dtype: str | None = None) -> Request:
    """Flat indices count through the axes that have a recipe."""
    return Request(op, _MAX, _sizes(shape, recipes), (tuple(recipes),), index_dtype)


def norm_request(op: str, shape: Shape, recipes: Sequence[TableSpec | None], p: float) -> Request:
    """The `p`-th roots of weighted sums of ``abs(x) ** p``."""
    return Request(op, _NORM, _sizes(shape, recipes), (tuple(recipes), p))


def _sizes(shape: Shape, recipes: Sequence[TableSpec | None]) -> Shape:
    return tuple(recipe.out_size if recipe else size for size, recipe in zip(shape, recipes, strict=True))


def _recipes(
    op: str, in_sizes: Shape, out_sizes: Shape, recipes: Sequence[TableSpec | None], *_: Any
) -> Sequence[TableSpec | None]:
    return recipes


_LINEAR = Family("given_sums", "linear", _recipes, has_axes=True, converts=True)
_MAX = Family("given_max", "max", _recipes, has_axes=True)
_NORM = Family("given_norm", "norm", _recipes, has_axes=True)
