"""A plan bound to the kinds of array of one call, so that a repeat of the call only allocates and launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from .._arrays import Operand
from .._arrays.operand import Run
from .cache import cache
from .plan import Plan

# Calls under one key differ in shape, strides, dtype, device or torch's state. One that drops off is bound anew.
_MOST_ALTERNATIVES = 8
# A call counts its plan's bytes. So a larger plan than this leaves the cache to its call, and is not counted twice.
_LARGEST_SHARED_PLAN = 4 * 2**20


class Call:
    """``run(*arrays)`` is right wherever ``matches(*arrays)``. It heads a list of alternatives, newest first."""

    __slots__ = ("matches", "nbytes", "next", "own_size", "run")

    def __init__(self, matches: Callable[..., Any], run: Run, own_size: int, next: Call | None = None) -> None:
        self.matches, self.run, self.next = matches, run, next
        self.own_size = own_size  # bytes of the tables that this call keeps alive
        self.nbytes: int = own_size + (next.nbytes if next else 0)

    def before(self, others: Call | None, room: int = _MOST_ALTERNATIVES) -> Call:
        """A new list, since another thread may be walking the old one."""
        rest = others.before(others.next, room - 1) if others and room > 1 else None
        return Call(self.matches, self.run, self.own_size, rest)


#: Takes the call that has just been made, for the next time.
Keep = Callable[[Call], None]


def matching(call: Call | None, *arrays: Any) -> Call | None:
    while call is not None and not call.matches(*arrays):
        call = call.next
    return call


def remember(key: object, call: Call) -> None:
    cache.put(key, call.before(cache.find(key)))


def for_any_size(key: tuple[Any, ...]) -> tuple[Any, ...]:
    """A call's key, whose second entry is the size of its input, without that."""
    return key[:1] + key[2:]


def of_new_size(x: Any, key: tuple[Any, ...]) -> Any:
    """The result, if an earlier call differed only in the input's size and can be made to serve. Otherwise None.

    Such a call matches with a `Recogniser`, and runs as a `new_sizes.NewSize`.
    """
    call = cache.find(for_any_size(key))
    while call is not None and not (operand := call.matches(x)):
        call = call.next
    return call and call.run(operand, key)


def bound(
    plan: Plan, run: Run, source: Operand, aux: Operand | None, outs: Sequence[Operand], workspace: Operand | None
) -> Call:
    """For checked arrays of one library. With any but the source, both functions take all four of `run`'s arguments."""
    if plan.nbytes > _LARGEST_SHARED_PLAN:
        cache.discard((plan.problem, plan.strides))
    if aux is None and not outs and workspace is None:
        return Call(source.guard(), run, plan.nbytes)

    slots = [source, aux, *[*outs, None, None][:2], workspace]
    is_x, is_aux, is_out, is_second_out, is_workspace = (
        _is_none if each is None else each.guard(is_written=at > 1) for at, each in enumerate(slots)
    )
    present = [(at, each) for at, each in enumerate(slots) if each is not None]
    pairs = [(first.separation(second), i, j) for (i, first), (j, second) in combinations(present, 2) if j > 1]
    has_two_outs, note_write = len(outs) == 2, source.note_write

    def matches(x: Any, aux: Any, out: Any, workspace: Any) -> bool:
        second_out = None
        if has_two_outs:
            if type(out) not in (tuple, list) or len(out) != 2:
                return False
            out, second_out = out
        if not (is_x(x) and is_aux(aux) and is_out(out) and is_second_out(second_out) and is_workspace(workspace)):
            return False
        arrays = x, aux, out, second_out, workspace
        for are_apart, i, j in pairs:  # noqa: SIM110  (a generator would take longer than the tests do)
            if not are_apart(arrays[i], arrays[j]):
                return False
        return True

    if not outs or note_write is None:
        return Call(matches, run, plan.nbytes)

    def run_and_note(x: Any, aux: Any, out: Any, workspace: Any) -> Any:
        result = run(x, aux, out, workspace)
        for each in out if has_two_outs else (out,):
            note_write(each)
        return result

    return Call(matches, run_and_note, plan.nbytes)


def _is_none(value: Any) -> bool:
    return value is None
