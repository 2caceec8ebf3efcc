"""Turn the JSON of a run into the docs' tables and chart."""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from xml.sax.saxutils import escape

from .report import figure, listing
from .results import Run, family_means

_LAYOUTS = {"contiguous": "#2b6cb0", "channels_last": "#dd8a2e"}
# The chart, in pixels.
_WIDTH, _LABELS, _MARGIN, _TOP, _ROW, _BAR = 760, 270, 50, 52, 28, 11
# On a GPU, a smaller workload comes from the cache and takes little longer than its launch.
_FULL_BANDWIDTH_BYTES = 50_000_000

Means = dict[str, dict[str, float]]  # by family, then by layout


def publish(document: dict[str, Any], folder: Path) -> None:
    runs = [run for run in map(Run.from_json, document["runs"]) if family_means(run.results)]
    if not runs or any(run.setup.get("rehearsal") for run in runs):
        raise ValueError("the file holds no workload that was timed beside a peer on a real device")
    for run in runs:
        if run.device == "cuda":
            setup = f"{run.setup['gpu']}, driver {run.setup['driver']}"
            (folder / "cuda-table.rst").write_text(_with_method(cuda_rows(run), document, setup))
            continue
        means: Means = defaultdict(dict)
        for mean in family_means(run.results):
            means[f"{mean.family}, {mean.dtype}, {mean.direction}"][mean.layout] = mean.speedup
        rows = [["Family", "Contiguous", "channels_last"]]
        rows += [[family, *(figure(speedups.get(layout)) for layout in _LAYOUTS)] for family, speedups in means.items()]
        legend = "Speed over each case's best peer, as the geometric mean of its family.\n"
        (folder / "cpu-table.rst").write_text(f"{legend}\n{_with_method(rows, document, _setup(run))}")
        (folder / "cpu-speed.svg").write_text(_chart(document, run, means))


def cuda_rows(run: Run) -> list[list[str]]:
    """For each family: the mean and the lowest speed over each peer, and the range of its shares of a copy's speed."""
    groups = defaultdict(list)
    for result in run.results:
        groups[f"{result.workload.family}, {result.workload.dtype}, {result.workload.direction}"].append(result)
    peers = [peer for peer in ("torch", "torch.compile") if any(peer in result.speedups for result in run.results)]
    rows = [["Family", "Cases", *peers, "Share of a copy"]]
    for family, results in groups.items():
        rows.append([family, str(len(results))])
        for peer in peers:
            speedups = [result.speedups[peer] for result in results if peer in result.speedups]
            rows[-1].append(f"{figure(geometric_mean(speedups))} ({figure(min(speedups))})" if speedups else "n/a")
        shares = sorted(1 / each.times_roofline for each in results if each.moved_bytes > _FULL_BANDWIDTH_BYTES)
        rows[-1].append(" to ".join(dict.fromkeys(f"{share:.2f}" for share in shares[:1] + shares[-1:])) or "n/a")
    return rows


def _with_method(rows: list[list[str]], document: dict[str, Any], setup: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in [rule, rows[0], rule, *rows[1:], rule]]
    return "\n".join(
        [
            *lines,
            "",
            f":Command: ``{document['command']}``",
            f":Machine: {listing(document['machine'])}; {setup}",
            f":Versions: {listing(document['versions'])}",
            "",
        ]
    )


def _chart(document: dict[str, Any], run: Run, means: Means) -> str:
    """Bars on a logarithmic axis, which start where cupool equals its best peer."""
    powers = [math.log2(speedup) for by_layout in means.values() for speedup in by_layout.values()]
    lowest, highest = math.floor(min(*powers, 0)), math.ceil(max(*powers, 1))
    bottom = _TOP + _ROW * len(means)

    def x_of(speedup: float) -> float:
        return round(_LABELS + (math.log2(speedup) - lowest) / (highest - lowest) * (_WIDTH - _LABELS - _MARGIN), 1)

    title = f"cupool's speed over the best peer: {document['machine']['processor']}, {_setup(run)}"
    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(_WIDTH / 2, 20, title, "middle")]
    for number, (layout, colour) in enumerate(_LAYOUTS.items()):
        left = _LABELS + 110.0 * number
        parts += [_bar(left, left + _BAR, 31, colour), _text(left + 16, 41, layout)]
    for tick in (2.0**power for power in range(lowest, highest + 1)):
        parts.append(f'<path d="M{x_of(tick)} {_TOP}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(_text(x_of(tick), bottom + 16, f"{tick:g}x", "middle"))
    for row, (family, by_layout) in enumerate(means.items()):
        parts.append(_text(_LABELS - 8, _TOP + _ROW * row + 18, family, "end"))
        for number, (layout, colour) in enumerate(_LAYOUTS.items()):
            if layout in by_layout:
                speedup, top = by_layout[layout], _TOP + _ROW * row + 3 + _BAR * number
                left, right = sorted([x_of(1), x_of(speedup)])
                parts += [_bar(left, right, top, colour), _text(right + 4, top + 10, figure(speedup))]
    size = f'width="{_WIDTH}" height="{bottom + 26}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>", ""])


def _setup(run: Run) -> str:
    threads = run.setup["threads"]
    return f"{run.setup['instruction_set'] or run.setup['backend']}, {threads} thread{'s' * (threads > 1)}"


def _bar(left: float, right: float, top: float, colour: str) -> str:
    return f'<rect x="{left}" y="{top}" width="{right - left:.1f}" height="{_BAR}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'
