"""What the runner needs from the CPU or a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..peers import SCIPY, TORCH, Peer
from ..problem import Array, Call
from ..timing import Timer


class Unavailable(Exception):
    """The device cannot be timed. The message is for the user."""


class Device(Protocol):
    name: str
    threads: int
    has_torch: bool  # whether torch can compute on it
    peers: Sequence[Peer]
    skipped_peers: dict[str, str]  # name -> reason

    def describe(self) -> dict[str, Any]: ...

    def active(self) -> AbstractContextManager[None]:
        """The context in which all of the device's calls are made."""

    def release_caches(self) -> None:
        """Give back what each library's allocator keeps from the others."""

    def upload(self, array: Array) -> Array: ...

    def download(self, array: Array) -> Array: ...

    def memory_bytes(self) -> int | None: ...

    def roofline_forms(self, read_bytes: int, written_bytes: int) -> Iterable[Call]:
        """Ways to move that many bytes and compute nothing."""

    def peak_bytes(self, call: Call) -> int:
        """The most memory that a call holds at once, its result included."""

    def method(self, call: Call, moved_bytes: int) -> str:
        """The name of the way in which `timer` times this call."""

    def timer(self, call: Call, moved_bytes: int) -> Timer: ...

    def host_timer(self, run: Callable[[], Any], waits: bool = False) -> Timer:
        """By the host's clock. On a GPU that is the time to queue the work or, with `waits`, to finish it."""

    def launch_seconds(self, call: Call) -> float | None:
        """The host's time for a call, where that is not part of the timer's."""


def split_peers(peers: Sequence[Peer]) -> tuple[list[Peer], dict[str, str]]:
    """The peers that are installed, and why each of the others is not."""
    skipped = {peer.name: reason for peer in peers if (reason := peer.why_missing())}
    return [peer for peer in peers if peer.name not in skipped], skipped


def open_device(name: str, threads: int = 1, backend: str | None = None, without: Sequence[str] = ()) -> Device:
    """`without` names peers to leave out. Nothing imports CuPy unless it is needed."""
    if reason := TORCH.why_missing() or SCIPY.why_missing():
        raise Unavailable(f"results are checked with torch and SciPy: {reason}")
    device: Device
    if name == "cuda":
        from .cuda import Cuda

        device = Cuda(threads)
    else:
        from .cpu import Cpu

        device = Cpu(threads, backend)
    device.skipped_peers |= {peer.name: "--without names it" for peer in device.peers if peer.name in without}
    device.peers = [peer for peer in device.peers if peer.name not in without]
    return device
