"""Run code in a process of its own."""

import subprocess
import sys
from pathlib import Path

import cupool


def run(code, without=()):
    """In a new interpreter that cannot import the modules `without`."""
    prelude = f"import sys; sys.modules.update(dict.fromkeys({without!r})); import cupool, numpy as np\n"
    command = [sys.executable, "-W", "always", "-c", prelude + code]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(cupool.__file__).parents[1])
