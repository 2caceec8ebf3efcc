"""``python -m benchmarks.gpu_report``: the CUDA tests and the benchmark on a real GPU, written to one directory."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .devices import Unavailable
from .devices.gpu import require_real_gpu

_CHECKOUT = Path(__file__).resolve().parents[1]
# Each holds its own case's arrays on the card, which for the largest are gigabytes.
_MOST_JOBS = 4


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, or 1 if there is no GPU or a part failed. A failed part does not stop the next."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default=Path("gpu-report"))
    directory = parser.parse_args(argv).directory.resolve()
    try:
        require_real_gpu()
        directory.mkdir(parents=True, exist_ok=True)
    except (Unavailable, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1

    jobs = str(min(os.cpu_count() or 1, _MOST_JOBS))
    parts = [
        ["pytest", "-q", "-rs", "-n", jobs, "-k", "cuda or real_gpu or simulated_gpu_instructions"],
        ["benchmarks", "--cuda", "--backward", "--jobs", jobs, "--json", str(directory / "benchmark.json")],
        ["benchmarks.images", "--cuda"],
    ]
    statuses = []
    with open(directory / "report.txt", "w", encoding="utf-8") as report:
        for arguments in parts:
            command = f"python -m {shlex.join(arguments)}"
            print(command, file=sys.stderr)
            print(f"$ {command}", file=report, flush=True)
            statuses.append(subprocess.run([sys.executable, "-m", *arguments], cwd=_CHECKOUT, stdout=report).returncode)
            print(f"Exit status {statuses[-1]}\n", file=report, flush=True)
    print(f"Wrote {directory / 'report.txt'}", file=sys.stderr)
    return 1 if any(statuses) else 0


if __name__ == "__main__":
    sys.exit(main())
