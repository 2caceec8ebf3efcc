"""One run on a GPU within a time budget, which saves each result as it comes and can be resumed.

Compiling and checking a case takes far longer than timing it. So the run goes in rounds: several processes each prepare
a case side by side, and then time them one after the other.
"""

from __future__ import annotations

import json
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import gpu_steps, report
from .devices import Unavailable
from .gpu_steps import Step
from .results import Run
from .worker import Worker, WorkerError

# A step that takes longer is given up, so that it cannot use the whole budget.
_STEP_SECONDS = 120
# The rest of the card is for each process's own context and libraries.
_USABLE_MEMORY = 0.8


class _OutOfTime(Exception):
    pass


class GpuRun:
    def __init__(self, file: Path, command: str, is_rehearsal: bool, without: Sequence[str] = ()) -> None:
        self._file, self._command, self._start_arguments = file, command, (is_rehearsal, without)
        self._workers: dict[int, Worker] = {}
        self._deadline, self._memory = 0.0, 0
        self.run: Run | None = None
        self.done: list[str] = []
        if file.exists():
            try:
                document = json.loads(file.read_text())
                self.run, self.done = Run.from_json(document["runs"][0]), document["done"]
            except (ValueError, LookupError, TypeError) as error:
                raise Unavailable(f"{file} is not a run that can be resumed; name another file") from error

    def go_on(self, steps: Sequence[Step], budget_seconds: float, jobs: int, seconds: float) -> None:
        """Steps that failed in an earlier run are tried again, after all the others."""
        self._deadline, failed = time.monotonic() + budget_seconds, self.run.failures if self.run else {}
        left = deque(sorted((step for step in steps if step.name not in self.done), key=lambda s: s.name in failed))
        try:
            while left:
                self._start_workers(min(jobs, len(left)))
                self._do_round(list(self._next_round(left, jobs)), seconds)
        except _OutOfTime:
            pass
        finally:
            while self._workers:
                self._workers.popitem()[1].stop()

    def _start_workers(self, count: int) -> None:
        new = [number for number in range(count) if number not in self._workers]
        for number in new:
            # Inductor would otherwise start a pool of compilers in each worker.
            self._workers[number] = Worker(TORCHINDUCTOR_COMPILE_THREADS="1")
            self._workers[number].send(gpu_steps.start, *self._start_arguments)
        for number in new:
            try:
                setup, skipped_peers, self._memory = self._receive(number, self._deadline)
            except WorkerError as error:
                raise Unavailable(str(error).removeprefix("Unavailable: ")) from error
            self.run = self.run or Run("cuda", setup, skipped_peers)
            if setup != self.run.setup:
                raise Unavailable(f"{self._file} is from another GPU or other versions; name another file")

    def _next_round(self, left: deque[Step], jobs: int) -> Iterator[Step]:
        """As many as there are workers and as fit the card together, and at least one."""
        room = _USABLE_MEMORY * self._memory
        for number in range(jobs):
            if left and (number == 0 or left[0].nbytes <= room):
                room -= left[0].nbytes
                yield left.popleft()

    def _do_round(self, steps: Sequence[Step], seconds: float) -> None:
        for number, step in enumerate(steps):
            self._workers[number].send(gpu_steps.prepare, step)
        limit, prepared = time.monotonic() + _STEP_SECONDS, []
        for number, step in enumerate(steps):
            try:
                self._receive(number, limit)
                prepared.append((number, step))
            except WorkerError as error:
                self._fail(number, step, error)
        for number, step in prepared:
            self._workers[number].send(gpu_steps.measure, seconds)
            try:
                self._save(step, self._receive(number, time.monotonic() + _STEP_SECONDS))
            except WorkerError as error:
                self._fail(number, step, error)

    def _receive(self, number: int, limit: float) -> Any:
        try:
            return self._workers[number].receive(min(limit, self._deadline) - time.monotonic())
        except TimeoutError:
            if limit >= self._deadline:
                raise _OutOfTime from None
            raise WorkerError(f"it took more than {_STEP_SECONDS} s") from None

    def _fail(self, number: int, step: Step, error: WorkerError) -> None:
        """Some errors of CUDA's spoil every later call of their process, so the next round has a new one."""
        self._workers.pop(number).stop()
        self._save(step, str(error))

    def _save(self, step: Step, outcome: Any) -> None:
        assert self.run
        self.run.failures.pop(step.name, None)
        self.run.add(step.name, outcome)
        if not isinstance(outcome, str):
            self.done.append(step.name)
        document = report.as_document(self._command, [self.run])
        document |= {"versions": self.run.setup["versions"], "done": self.done}
        # A run that is killed while it writes must not lose what it had.
        (partial := self._file.with_name(f"{self._file.name}.partial")).write_text(
            json.dumps(document, indent=1) + "\n"
        )
        partial.replace(self._file)
        print(f"{step.name}: {f'FAILED: {outcome}' if isinstance(outcome, str) else 'saved'}", file=sys.stderr)
