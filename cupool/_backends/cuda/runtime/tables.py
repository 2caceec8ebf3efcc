"""Tables in a device's memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

#: The handles up to this stand for the stream that cannot be captured. Asking it is an error while a blocking one is.
LEGACY_STREAM = 1

_captured: set[Tables] = set()


@dataclass(frozen=True, eq=False)
class Tables:
    memory: Any
    addresses: list[int]
    nbytes: int

    def keep_forever(self) -> None:
        """A graph replays its launches at any later time, and nothing tells when it is gone."""
        _captured.add(self)
