"""A cache that is bounded in bytes."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

# Each entry counts this many bytes for its key and Python objects, so that those without tables are bounded too.
_ENTRY_OVERHEAD = 4096


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_Value = TypeVar("_Value", bound=_Sized)


class Cache:
    """Keeps values up to a number of bytes, and always the last one. Thread-safe.

    It evicts by the second-chance rule: the oldest value goes, unless it has been found since its last turn. Unlike
    exact LRU, that leaves a repeated hit nothing to write.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[object, Any] = OrderedDict()
        self._referenced: dict[object, Any] = {}
        #: `find` for values that have been found lately, at the cost of a bare dictionary.
        self.find_again: Callable[[object], Any] = self._referenced.get
        self._lock = threading.RLock()  # a finalizer that runs during an eviction may come back here
        self.nbytes = 0
        if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
            release = self._lock.release
            os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def find(self, key: object) -> Any:
        """The value under `key`, or None."""
        value = self._referenced.get(key)
        if value is None and key in self._entries:
            with self._lock:
                if (value := self._entries.get(key)) is not None:
                    self._referenced[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            self._referenced.clear()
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
            return self.put(key, made) if value is None else value

    def discard(self, key: object) -> None:
        with self._lock:
            if (value := self._entries.pop(key, None)) is not None:
                self._referenced.pop(key, None)
                self.nbytes -= value.nbytes + _ENTRY_OVERHEAD

    def put(self, key: object, value: _Value) -> _Value:
        """Keep `value`, in place of any other under `key`."""
        with self._lock:
            self.discard(key)
            size = value.nbytes + _ENTRY_OVERHEAD
            while self.nbytes + size > self._capacity and self._entries:
                oldest, old = self._entries.popitem(last=False)
                if self._referenced.pop(oldest, None) is None:
                    self.nbytes -= old.nbytes + _ENTRY_OVERHEAD
                else:
                    self._entries[oldest] = old
            self._entries[key] = value
            self.nbytes += size
        return value
