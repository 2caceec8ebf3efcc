"""``python -m benchmarks --model``: one line for each workload as it is done, and the same as JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..machine import versions
from ..workloads import Workload
from .results import Modelled

_COLUMNS = (
    "MB", "modelled", "target", "traffic", "issue", "ld/st", "CuPy", "launches", "blocks", "regs", "warps", "16 B"
)  # fmt: skip
_LEGEND = """\
Modelled for an H100 from counts on the simulated GPU; nothing was timed. MB: compulsory bytes.
modelled: the least of the efficiencies that traffic, issue and ld/st allow. CuPy: that of its mean or zoom.
blocks, regs, warps (that fit on a multiprocessor) and 16 B (the share of bytes moved so) are the main launch's."""


def run_model(workloads: Sequence[Workload], command: str, json_file: Path | None, with_baseline: bool) -> int:
    """Return 1 if a workload misses a target."""
    if not install_simulated_gpu():
        return 1
    from .counting import model, model_cupy

    width = max((len(workload.name) for workload in workloads), default=0)
    print(_line("workload", width, _COLUMNS))
    cases = []
    for workload in workloads:
        ours = model(workload)
        baseline = model_cupy(ours) if with_baseline else None
        print(_row(workload.name, width, ours, baseline), flush=True)
        verdict = {"compulsory_bytes": ours.compulsory_bytes, "target": ours.target, "misses": ours.misses}
        figures = {**_figures(ours), "cupy": _figures(baseline) if baseline else None}
        cases.append({"name": workload.name, **asdict(workload), **verdict, **figures})

    missing = sum(bool(case["misses"]) for case in cases)
    print(f"\n{_LEGEND}\n{missing} of {len(cases)} workloads miss a target.")
    if json_file:
        json_file.write_text(json.dumps({"command": command, "versions": versions(), "cases": cases}, indent=1) + "\n")
    return 1 if missing else 0


def install_simulated_gpu() -> bool:
    sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
    try:
        import simulated_gpu

        simulated_gpu.install(hide_real_gpu=True)
    except ImportError as error:
        print(f'--model needs a checkout, and pip install -e ".[test]": {error}', file=sys.stderr)
        return False
    return True


def print_modelled(names: Sequence[str], results: Iterable[Modelled]) -> int:
    """The same table for work that is no `Workload`. Return 1 if any misses a target."""
    width, missing = max(map(len, names)), 0
    print(_line("workload", width, _COLUMNS))
    for name, result in zip(names, results, strict=True):
        print(_row(name, width, result, None), flush=True)
        missing += bool(result.misses)
    print(f"\n{_LEGEND}\n{missing} of {len(names)} workloads miss a target.")
    return 1 if missing else 0


def _row(name: str, width: int, ours: Modelled, baseline: Modelled | None) -> str:
    missed = f"  MISSED: {', '.join(ours.misses)}" if ours.misses else ""
    return _line(name, width, _cells(ours, baseline)) + missed


def _figures(result: Modelled) -> dict[str, Any]:
    return {
        "modelled_efficiency": result.efficiency,
        "by_limit": result.efficiencies,
        "launches": [asdict(launch) for launch in result.launches],
    }


def _cells(ours: Modelled, baseline: Modelled | None) -> list[str]:
    main = ours.main_launch
    ratios = [ours.efficiency, ours.target, *ours.efficiencies.values(), baseline.efficiency if baseline else None]
    return [
        f"{ours.compulsory_bytes / 1e6:.1f}",
        *("-" if ratio is None else f"{ratio:.3f}" for ratio in ratios),
        *map(str, (len(ours.launches), main.blocks, main.registers, main.resident_warps)),
        f"{main.share_in_16_bytes:.0%}",
    ]


def _line(name: str, width: int, cells: Sequence[str]) -> str:
    padded = (cell.rjust(max(len(column), 6)) for cell, column in zip(cells, _COLUMNS, strict=True))
    return " ".join([name.ljust(width), *padded])
