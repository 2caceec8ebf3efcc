"""The cache of tables and prepared steps."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

# Stands for an entry's key and Python objects, so that entries without tables are bounded too.
_ENTRY_OVERHEAD = 4096


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_Value = TypeVar("_Value", bound=_Sized)


class Cache:
    """Keeps the most recently used values up to a number of bytes, and always the last one. Thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[object, Any] = OrderedDict()
        self._lock = threading.Lock()
        self.nbytes = 0
        if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
            release = self._lock.release
            os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def find(self, key: object) -> Any:
        """The value under `key`, or None. Without the lock: each of these steps is atomic."""
        value = self._entries.get(key)
        if value is not None:
            try:  # noqa: SIM105  (contextlib.suppress would double the time)
                self._entries.move_to_end(key)
            except KeyError:
                pass  # another thread has just dropped it
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.nbytes = 0

    def get(self, key: object, make: Callable[..., _Value], *arguments: Any) -> _Value:
        """The value under `key`, which is ``make(*arguments)`` the first time."""
        value: _Value | None = self.find(key)
        if value is not None:
            return value
        made = make(*arguments)  # unlocked: a compilation must not hold up other threads' calls
        with self._lock:
            value = self._entries.get(key)
            return self._enter(key, made) if value is None else value

    def put(self, key: object, value: _Value) -> _Value:
        """In place of any other under `key`."""
        with self._lock:
            if (replaced := self._entries.pop(key, None)) is not None:
                self.nbytes -= replaced.nbytes + _ENTRY_OVERHEAD
            return self._enter(key, value)

    def _enter(self, key: object, value: _Value) -> _Value:
        self._entries[key] = value
        self.nbytes += value.nbytes + _ENTRY_OVERHEAD
        while self.nbytes > self._capacity and len(self._entries) > 1:
            self.nbytes -= self._entries.popitem(last=False)[1].nbytes + _ENTRY_OVERHEAD
        return value
