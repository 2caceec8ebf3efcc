"""The benchmark of images checks its results against its peers, and its model counts a launch."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["224x224", "linear", "--seconds", "0.01"], ["Speed over Pillow", "Speed over torch"]),
        (["--model", "299x299", "bilinear"], ["0 of 1 workloads miss a target"]),
    ],
)
def test_it_runs(arguments, expected):
    command = [sys.executable, "-m", "benchmarks.images", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in expected)
