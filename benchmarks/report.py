"""A run as text, and as a document of JSON."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from statistics import geometric_mean
from typing import Any

from .machine import describe_machine, versions
from .results import CUPOOL, Result, Run, family_means


def as_document(command: str, runs: Sequence[Run]) -> dict[str, Any]:
    date = datetime.now(timezone.utc).isoformat(timespec="seconds")
    facts = {"command": command, "date": date, "machine": describe_machine(), "versions": versions()}
    return {**facts, "runs": [run.as_json() for run in runs]}


def as_text(run: Run) -> str:
    sections = [f"{run.device}: {listing(run.setup)}"]
    if run.setup.get("rehearsal"):
        sections.append("This was a rehearsal on the simulated GPU, with tiny arrays. Its times say nothing of a card.")
    if run.results:
        sections += [_case_table(run), _family_table(run), _overall_lines(run)]
    if run.comparisons:
        sections.append(_comparison_table(run))
    return "\n\n".join(filter(None, [*sections, "\n".join(_notes(run))]))


def worst_first(run: Run) -> str:
    """Every case against its fastest rival, whether that is a peer or a twin."""
    ranked = []
    for result in run.results:
        over = [{name: 1 / each for name, each in result.speedups.items()}, _over_twins(result)]
        worst = [max(each.items(), key=lambda item: item[1], default=("", None)) for each in over]
        cells = [figure(result.seconds * 1e3), figure(result.times_roofline), figure(result.extra_bytes / 1e6)]
        cells += [f"{figure(ratio)} {name}".strip() for name, ratio in worst]
        ranked.append((max(ratio or 0 for _, ratio in worst), [*cells, result.workload.name]))
    rows = [["ms", "x roofline", "extra MB", "x best peer", "x best twin", "call"]]
    rows += [row for _, row in sorted(ranked, reverse=True)]
    legend = "x: cupool's time over the other's. extra: the first call's peak of Python's and NumPy's memory."
    failures = [f"FAILED {name}: {reason}" for name, reason in run.failures.items()]
    return "\n".join([*failures, table(rows, text_columns=len(rows[0])), legend, _overall_lines(run)])


def listing(facts: dict[str, Any]) -> str:
    """Facts that are grouped under a name, such as versions, stand among the others."""
    known = ((name.replace("_", " "), value) for name, value in facts.items() if value is not None)
    return ", ".join(listing(value) if isinstance(value, dict) else f"{name} {value}" for name, value in known)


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
        ).rstrip()
        for row in rows
    )


def _over_twins(result: Result) -> dict[str, float]:
    return {name: result.seconds / seconds for name, seconds in result.twins.items()}


def _case_table(run: Run) -> str:
    peers = list(dict.fromkeys(peer for result in run.results for peer in result.speedups))
    launches = any(result.timings[CUPOOL].launch_seconds is not None for result in run.results)
    header = ["workload", "ms", "GB/s", "x roofline", *peers, "extra kB"]
    rows = [header + (["timed by", "host us", "torch's host us"] if launches else [])]
    for result in run.results:
        figures = [result.seconds * 1e3, result.moved_bytes / result.seconds / 1e9, result.times_roofline]
        cells = map(figure, [*figures, *map(result.speedups.get, peers)])
        rows.append([result.workload.name, *cells, f"{result.extra_bytes / 1e3:.0f}"])
        if launches:
            rows[-1] += [result.timings[CUPOOL].method, _launch(result, CUPOOL), _launch(result, "torch")]
    legend = (
        "x roofline: cupool's time over that of only moving the bytes. Under a peer: its time over cupool's.\n"
        "extra: the peak memory of cupool's first call beyond its output."
    )
    return f"{table(rows, text_columns=1)}\n{legend}"


def _launch(result: Result, name: str) -> str:
    timing = result.timings.get(name)
    return figure(timing.launch_seconds * 1e6 if timing and timing.launch_seconds is not None else None)


def _family_table(run: Run) -> str:
    rows = [["family", "dtype", "direction", "layout", "cases", "mean", "lowest", "x roofline"]]
    rows += [[*mean[:4], str(mean.cases), *map(figure, mean[5:])] for mean in family_means(run.results)]
    return f"Speed over the best peer, geometric mean:\n{table(rows, text_columns=4)}" if rows[1:] else ""


def _comparison_table(run: Run) -> str:
    rows = [["call", "against", "us", "its us", "ratio"]]
    for name, seconds, against, its_seconds in run.comparisons:
        rows.append([name, against, *map(figure, [seconds * 1e6, its_seconds * 1e6, seconds / its_seconds])])
    return table(rows, text_columns=2)


def _overall_lines(run: Run) -> str:
    groups: dict[str, list[tuple[float, str]]] = {}
    for result in run.results:
        best = {"the best peer": min(result.speedups.values())} if result.speedups else {}
        for peer, speedup in (best | result.speedups).items():
            group = f"{peer}, {result.workload.direction}" if peer == "torch" else peer
            groups.setdefault(group, []).append((speedup, result.workload.name))
    return "\n".join(
        f"Speed over {group}: {figure(geometric_mean(speedup for speedup, _ in cases))} in geometric mean of "
        f"{len(cases)}, lowest {figure(min(cases)[0])} ({min(cases)[1]})"
        for group, cases in groups.items()
    )


def _notes(run: Run) -> list[str]:
    notes = [f"Skipped {peer}: {reason}" for peer, reason in run.skipped_peers.items()]
    if cache_bytes := run.setup.get("l2_bytes"):
        count = sum(result.moved_bytes < cache_bytes for result in run.results)
        notes.append(f"{count} workloads fit the L2 cache, where every library and the roofline find their input.")
    for result in run.results:
        name, method = result.workload.name, result.timings[CUPOOL].method
        notes += [f"Left out {peer} on {name}: {reason}" for peer, reason in result.left_out.items()]
        notes += [
            f"Timed {peer} by {timing.method}, not by {method}, on {name}"
            for peer, timing in result.timings.items()
            if timing.method != method
        ]
        if result.twins:
            ratios = "; ".join(f"{twin} {figure(ratio)}" for twin, ratio in _over_twins(result).items())
            notes.append(f"Time of {name} over that of: {ratios}")
    return notes + [f"FAILED {name}: {reason}" for name, reason in run.failures.items()]
