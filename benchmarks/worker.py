"""Another Python process that runs this package's functions, and that can be stopped in the middle of one."""

from __future__ import annotations

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .checkout import ROOT


class WorkerError(Exception):
    """The function raised an exception, or the process ended. The message is for the user."""


class Worker:
    """Functions, arguments and results travel as pickles."""

    def __init__(self, **environment: str) -> None:
        command, pipe = [sys.executable, "-c", f"from {__name__} import serve; serve()"], subprocess.PIPE
        # In a session of its own, so that the compilers which it starts are stopped with it.
        self._process: Any = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, cwd=ROOT, env=os.environ | environment, start_new_session=True
        )

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), self._process:  # leaving it closes the pipes and waits
            pass

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports a process that has ended
            pickle.dump((function, arguments), self._process.stdin)
            self._process.stdin.flush()

    def receive(self, timeout: float) -> Any:
        if not select.select([self._process.stdout], [], [], max(timeout, 0))[0]:
            raise TimeoutError
        try:
            result = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerError(f"the process ended with status {self._process.wait()}") from None
        if isinstance(result, WorkerError):
            raise result
        return result


def describe_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, WorkerError) else f"{type(error).__name__}: {first_line}"


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not mix with the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except Exception as error:
            result = WorkerError(describe_error(error))
        pickle.dump(result, replies)
        replies.flush()
