"""A run as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .results import CUPOOL, NEAR_FLOOR, Result, Run, family_means, means_over_torch
from .targets import LOWEST_SPEEDUP

if TYPE_CHECKING:
    from .overheads import Overhead


_VERDICTS = {True: "yes", False: "NO", None: "-"}


def as_text(run: Run) -> str:
    sections = [f"{run.device}: {listing(run.setup)}"]
    if run.results:
        sections += [_case_table(run), _family_table(run), _slow_cases(run), _overall_lines(run)]
    sections.append("\n".join(_notes(run)))
    return "\n\n".join(filter(None, sections))


def as_json(run: Run) -> dict[str, Any]:
    return {
        "device": run.device,
        **run.setup,
        "skipped_peers": run.skipped_peers,
        "cases": [_case_json(result) for result in run.results],
        "failures": run.failures,
        "over_best_peer": [mean._asdict() for mean in family_means(run.results, run.targets_for)],
        "over_torch": {name: mean._asdict() for name, mean in means_over_torch(run.results).items()},
    }


def overheads_as_text(overheads: Sequence[Overhead]) -> str:
    rows = [["call", "against", "us", "its us", "ratio", "at most", "holds"]]
    for each in overheads:
        figures = map(figure, [each.seconds * 1e6, each.compared_seconds * 1e6, each.ratio, each.limit])
        rows.append([each.name, each.compared_with, *figures, _VERDICTS[each.ratio <= each.limit]])
    return table(rows, text_columns=2)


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
        rows.append([result.workload.name, *map(figure, figures_and_speedups), *sizes])
        if launches:
            rows[-1] += [result.timings[CUPOOL].method, _launch(result, CUPOOL), _launch(result, "torch")]
    legend = (
        "x floor: cupool's time over that of only moving the bytes. Under a peer: its time over cupool's.\n"
        "extra: the peak memory of a cupool call beyond its output. workspace: what its plan declares."
    )
    return f"{table(rows, text_columns=1)}\n{legend}"


def _launch(result: Result, name: str) -> str:
    timing = result.timings.get(name)
    return figure(timing.launch_seconds * 1e6 if timing and timing.launch_seconds is not None else None)


def _family_table(run: Run) -> str:
    rows = [["family", "dtype", "direction", "layout", "cases", "mean", "lowest", f"within {NEAR_FLOOR} x floor"]]
    rows[0] += ["target", "holds"] if run.targets_for else []
    for mean in family_means(run.results, run.targets_for):
        figures = [str(mean.cases), figure(mean.speedup), figure(mean.lowest_speedup), str(mean.cases_near_floor)]
        rows.append([mean.family, mean.dtype, mean.direction, mean.layout, *figures])
        rows[-1] += [figure(mean.target), _VERDICTS[mean.holds]] if run.targets_for else []
    return f"Speed over the best peer, geometric mean:\n{table(rows, text_columns=4)}" if rows[1:] else ""


def _slow_cases(run: Run) -> str:
    return "\n".join(
        f"Slower than {peer} on {result.workload.name}: {figure(speedup)}"
        for result in run.results
        for peer, speedup in result.speedups.items()
        if speedup < LOWEST_SPEEDUP and speedup == min(result.speedups.values())
    )


def _overall_lines(run: Run) -> str:
    means = means_over_torch(run.results)
    names = list(means) if "backward" in means and "forward" in means else list(means)[:1]
    lines = [
        f"Speed over torch, geometric mean, {name}: {figure(means[name].speedup)} (cases: {means[name].cases})"
        for name in names
    ]
    if over_torch := [(each.speedups["torch"], each.workload.name) for each in run.results if "torch" in each.speedups]:
        speedup, name = min(over_torch)
        lines.append(f"Lowest speed over torch: {figure(speedup)} ({name})")
    return "\n".join(lines)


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


def figure(value: float | None) -> str:
    """Three digits or more, with no exponent for a large value."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
