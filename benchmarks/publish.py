"""Turn the JSON of a run into the docs' tables and chart: ``python -m benchmarks.publish FILE``."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from . import cuda_table
from .report import figure, listing

_LAYOUTS = {"contiguous": "#2b6cb0", "channels_last": "#dd8a2e"}
# The chart, in pixels.
_WIDTH, _LABELS, _MARGIN, _TOP, _ROW, _BAR = 760, 270, 50, 52, 28, 11

Means = dict[str, dict[str, dict[str, Any]]]  # by family, then by layout


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description="Write the table and the chart.")
    parser.add_argument("file", type=Path, help="what python -m benchmarks --json wrote")
    parser.add_argument("--into", type=Path, default=Path("docs"), metavar="FOLDER", help="default: docs")
    options = parser.parse_args(argv)
    try:
        document = json.loads(options.file.read_text())
        runs = [run for run in document.get("runs", []) if run["over_best_peer"]]
        if not runs:
            parser.error(f"{options.file} holds no timed run")
        for run in runs:
            if run["device"] == "cuda":
                setup = f"{run['gpu']}, driver {run['driver']}"
                (options.into / "cuda-table.rst").write_text(_with_method(cuda_table.rows_of(run), document, setup))
                continue
            means: Means = {}
            for mean in run["over_best_peer"]:
                means.setdefault(f"{mean['family']}, {mean['dtype']}, {mean['direction']}", {})[mean["layout"]] = mean
            (options.into / "cpu-table.rst").write_text(_table(document, run, means))
            (options.into / "cpu-speed.svg").write_text(_chart(document, run, means))
    except (OSError, json.JSONDecodeError) as error:
        parser.error(str(error))


def _table(document: dict[str, Any], run: dict[str, Any], means: Means) -> str:
    rows = [["Family", "Contiguous", "Target", "channels_last", "Target"]]
    for family, by_layout in means.items():
        rows.append([family])
        for mean in (by_layout.get(layout, {}) for layout in _LAYOUTS):
            verdict = "" if mean.get("target") is None else ", held" if mean["holds"] else ", missed"
            rows[-1] += [figure(mean.get("speedup")), figure(mean.get("target")) + verdict]
    legend = (
        "Speed over each case's best peer, as the geometric mean of its family. Towards the target, a case that\n"
        "takes at most 1.25 times as long as moving its bytes counts as at least the target.\n"
    )
    return f"{legend}\n{_with_method(rows, document, _setup(run))}"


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


def _chart(document: dict[str, Any], run: dict[str, Any], means: Means) -> str:
    """Bars on a logarithmic axis, which start where cupool equals its best peer."""
    powers = [math.log2(mean["speedup"]) for by_layout in means.values() for mean in by_layout.values()]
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
                speedup, top = by_layout[layout]["speedup"], _TOP + _ROW * row + 3 + _BAR * number
                left, right = sorted([x_of(1), x_of(speedup)])
                parts += [_bar(left, right, top, colour), _text(right + 4, top + 10, figure(speedup))]
    size = f'width="{_WIDTH}" height="{bottom + 26}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>", ""])


def _setup(run: dict[str, Any]) -> str:
    return f"{run['instruction_set'] or run['backend']}, {run['threads']} thread{'s' * (run['threads'] > 1)}"


def _bar(left: float, right: float, top: float, colour: str) -> str:
    return f'<rect x="{left}" y="{top}" width="{right - left:.1f}" height="{_BAR}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'


if __name__ == "__main__":
    main()
