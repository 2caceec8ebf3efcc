"""A run as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .results import CUPOOL, NEAR_FLOOR, Result, Run, family_means, means_over_torch


def as_text(run: Run) -> str:
    sections = [f"{run.device}: {listing(run.setup)}"]
    if run.results:
        sections += [_case_table(run), _family_table(run), _overall_lines(run)]
    sections.append("\n".join(_notes(run)))
    return "\n\n".join(filter(None, sections))


def as_json(run: Run) -> dict[str, Any]:
    return {
        "device": run.device,
        **run.setup,
        "skipped_peers": run.skipped_peers,
        "cases": [_case_json(result) for result in run.results],
        "failures": run.failures,
        "over_best_peer": [mean._asdict() for mean in family_means(run.results)],
        "over_torch": {name: mean._asdict() for name, mean in means_over_torch(run.results).items()},
    }


def listing(facts: dict[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in facts.items() if value is not None)


def _case_json(result: Result) -> dict[str, Any]:
    return {
        "name": result.workload.name,
        **asdict(result.workload),
        "timings": {name: timing._asdict() for name, timing in result.timings.items()},
        "moved_bytes": result.moved_bytes,
        "gigabytes_per_second": result.gigabytes_per_second,
        "times_floor": result.times_floor,
        "speedups": result.speedups,
        "left_out": result.left_out,
        "extra_bytes": result.extra_bytes,
        "workspace_bytes": result.workspace_bytes,
    }


def _case_table(run: Run) -> str:
    launches = any(result.timings[CUPOOL].launch_seconds is not None for result in run.results)
    header = ["workload", "ms", "GB/s", "x floor", *run.peers, "extra kB", "workspace kB"]
    rows = [header + (["timed by", "launch us", "torch launch us"] if launches else [])]
    for result in run.results:
        figures = [result.seconds * 1e3, result.gigabytes_per_second, result.times_floor]
        figures_and_speedups = [*figures, *map(result.speedups.get, run.peers)]
        sizes = [f"{size / 1e3:.0f}" for size in (result.extra_bytes, result.workspace_bytes)]
        rows.append([result.workload.name, *map(_figure, figures_and_speedups), *sizes])
        if launches:
            rows[-1] += [result.timings[CUPOOL].method, _launch(result, CUPOOL), _launch(result, "torch")]
    legend = (
        "x floor: cupool's time over that of only moving the bytes. Under a peer: its time over cupool's.\n"
        "extra: the peak memory of a cupool call beyond its output. workspace: what its plan declares."
    )
    return f"{_table(rows, text_columns=1)}\n{legend}"


def _launch(result: Result, name: str) -> str:
    timing = result.timings.get(name)
    return _figure(timing.launch_seconds * 1e6 if timing and timing.launch_seconds is not None else None)


def _family_table(run: Run) -> str:
    rows = [["family", "dtype", "direction", "layout", "cases", "mean", "lowest", f"within {NEAR_FLOOR} x floor"]]
    for mean in family_means(run.results):
        figures = [str(mean.cases), _figure(mean.speedup), _figure(mean.lowest_speedup), str(mean.cases_near_floor)]
        rows.append([mean.family, mean.dtype, mean.direction, mean.layout, *figures])
    return f"Speed over the best peer, geometric mean:\n{_table(rows, text_columns=4)}" if rows[1:] else ""


def _overall_lines(run: Run) -> str:
    means = means_over_torch(run.results)
    names = list(means) if "backward" in means and "forward" in means else list(means)[:1]
    return "\n".join(
        f"Speed over torch, geometric mean, {name}: {_figure(means[name].speedup)} (cases: {means[name].cases})"
        for name in names
    )


def _notes(run: Run) -> list[str]:
    notes = [f"Skipped {peer}: {reason}" for peer, reason in run.skipped_peers.items()]
    for result in run.results:
        name, method = result.workload.name, result.timings[CUPOOL].method
        notes += [f"Left out {peer} on {name}: {reason}" for peer, reason in result.left_out.items()]
        notes += [
            f"Timed {peer} by {timing.method}, not by {method}, on {name}"
            for peer, timing in result.timings.items()
            if timing.method != method
        ]
    return notes + [f"FAILED {name}: {reason}" for name, reason in run.failures.items()]


def _figure(value: float | None) -> str:
    """Three digits or more, with no exponent for a large value."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
