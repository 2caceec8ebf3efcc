"""Split a task into passes, each one primitive of its back end."""

from __future__ import annotations

from .._task import Task
from . import indexed, linear, lp
from .places import Pass, Place

__all__ = ["Pass", "Place", "passes"]


def passes(task: Task, source: Place, target: Place, third: Place | None = None) -> list[Pass]:
    kind = task.request.family.kind
    if kind == "linear":
        return linear.passes(task, source, target)
    if kind == "lp":
        return lp.passes(task, source, target, third)
    if kind == "norm":
        return lp.norm_passes(task, source, target)
    return [indexed.indexed_pass(task, source, target, third)]
