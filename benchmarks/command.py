"""The command line. Nothing heavy is imported until the flags are known to be good."""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from . import report
from .devices import Device, Unavailable
from .devices.gpu import require_real_gpu
from .machine import describe_machine, versions
from .model.neighbours import neighbours
from .neighbours import cpu_neighbours
from .peers import CPU_PEERS, CUDA_PEERS, TORCH
from .results import Run
from .workloads import MODES, Workload, select

_PROGRAM = "python -m benchmarks"
_PEERS = sorted({peer.name for peer in (*CPU_PEERS, *CUDA_PEERS)})
_NEIGHBOUR_SECONDS = 0.2  # they are many, and short
_MOST_THREADS = 1024  # torch starts them all at once, and ends the process if it cannot


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, or 1 if a device is unavailable or a case failed. Bad flags exit with 2."""
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["compare"]:
        from .compare import compare

        parser = argparse.ArgumentParser(prog=f"{_PROGRAM} compare")
        parser.add_argument("checkout", type=Path)
        parser.add_argument("words", nargs="*", metavar="FILTER")
        parser.add_argument("--seconds", type=_duration, default=0.6)
        options = parser.parse_intermixed_args(argv[1:])
        return compare(options.checkout, select("cpu", options.words, backward=True), options.seconds)
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    options.seconds = options.seconds or (_NEIGHBOUR_SECONDS if options.neighbours else 1.0)
    chosen = _chosen_workloads(parser, options)
    if options.list:
        for name, workloads in chosen.items():
            print(*(f"{name}: {workload.name}" for workload in workloads), sep="\n")
        return 0

    if options.model:
        from .model.command import run_model

        return run_model(chosen["cuda"], f"{_PROGRAM} {shlex.join(argv)}", options.json, options.baseline)
    try:
        devices = [_open_device(name, options) for name in chosen]
    except Unavailable as error:
        print(f"{_PROGRAM}: error: {error}", file=sys.stderr)
        return 1
    figures: dict[str, Any]
    if options.overheads:
        from .overheads import measure_overheads

        overheads = list(measure_overheads(devices[0], options.seconds))
        figures = {"overheads": [each._asdict() for each in overheads]}
        texts, failed = [report.overheads_as_text(overheads)], False
    else:
        runs = [_run(device, chosen[device.name], options) for device in devices]
        figures = {"runs": [report.as_json(run) for run in runs]}
        texts, failed = [report.as_text(run) for run in runs], any(run.failures for run in runs)

    if options.json:
        document = {
            "command": f"{_PROGRAM} {shlex.join(argv)}",
            "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "machine": describe_machine(),
            "versions": versions(),
            "seconds_per_case": options.seconds,
            **figures,
        }
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    print(report.listing(describe_machine()), report.listing(versions()), sep="\n")
    for text in texts:
        print(f"\n{text}")
    return 1 if failed else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        description="Check cupool's results, then time it in turns with each library that computes the same.",
        epilog=f"Example: {_PROGRAM} antialias uint8 --mode bicubic --size 224 224",
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="FILTER", help="run only the workloads whose names contain all of these")
    add("--cpu", action="store_true", help="time NumPy arrays (the default)")
    add("--cuda", action="store_true", help="time CuPy arrays on the current GPU; with --cpu, both")
    add("--model", action="store_true", help="time nothing: model the CUDA kernels' efficiency on the simulated GPU")
    add("--neighbours", action="store_true", help="nearby sizes, channels, windows and modes in the workloads' place")
    add("--overheads", action="store_true", help="time tiny calls, a new size at every call and ten times the input")
    add("--no-baseline", dest="baseline", action="store_false", help="with --model: leave out CuPy's own routines")
    add("--backward", action="store_true", help="time the backward too; the filter 'backward' keeps only that")
    add("--mode", choices=MODES, help="the interpolation mode of the resize workloads")
    add("--size", nargs=2, type=_count, metavar=("H", "W"), help="the output size of the resize workloads")
    add("--threads", type=_count, default=1, metavar="N", help="CPU threads of cupool and of every peer (default: 1)")
    add("--jobs", type=_count, default=1, metavar="N", help="processes that prepare cases; one times at once")
    add("--without", action="append", default=[], choices=_PEERS, metavar="PEER", help="leave this peer out")
    add("--backend", choices=("native", "numpy"), help="cupool's CPU back end (default: native where it is built)")
    add("--seconds", type=_duration, metavar="S", help="time for each case (default: 1, or 0.2 for a neighbour)")
    add("--json", type=_output_file, metavar="FILE", help="also write every figure to this file")
    add("--list", action="store_true", help="print the names of the chosen workloads, and run nothing")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2**31 - 1")
    return int(text)


def _duration(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def _output_file(text: str) -> Path:
    """Refuse now what would otherwise lose the figures after minutes of timing."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file that can be written")
    return path


def _chosen_workloads(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict[str, list[Workload]]:
    devices = [name for name in ("cpu", "cuda") if getattr(options, name)] or ["cpu"]
    if options.model:
        if options.cpu or options.cuda or options.backend:
            parser.error("--model runs on the simulated GPU, so it goes with none of --cpu, --cuda and --backend")
        devices = ["cuda"]
    elif not options.baseline:
        parser.error("--no-baseline needs --model")
    elif options.neighbours and (options.cuda or options.mode or options.size):
        parser.error("without --model, --neighbours goes with none of --cuda, --mode and --size")
    choices = options.words, options.neighbours, options.backward, options.mode, options.size, options.list
    if options.overheads and (devices != ["cpu"] or any(choices)):
        parser.error("--overheads has cases of its own, on the CPU, so it goes with no flag that chooses workloads")
    if options.backend and "cpu" not in devices:
        parser.error("--backend chooses among the CPU's back ends, so with --cuda it needs --cpu too")
    if options.threads > _MOST_THREADS:
        parser.error(f"argument --threads: {options.threads} is more than {_MOST_THREADS}")
    size = tuple(options.size) if options.size else None
    if options.neighbours and not options.model:
        chosen = {"cpu": cpu_neighbours(options.words, backward=options.backward)}
    else:
        select_for = partial(select, words=options.words, backward=options.backward, mode=options.mode, size=size)
        chosen = {device: select_for(device) for device in devices}
    chosen = {device: workloads for device, workloads in chosen.items() if workloads}
    if not chosen:
        parser.error(
            f"no workload's name contains {' and '.join(map(repr, options.words))}. "
            "--list prints the names; --backward and --cuda add to them"
        )
    return {"cuda": neighbours(chosen["cuda"])} if options.neighbours and options.model else chosen


def _open_device(name: str, options: argparse.Namespace) -> Device:
    if name == "cuda":
        require_real_gpu()
    if reason := TORCH.why_missing():
        raise Unavailable(f"results are checked against torch, but {reason}")
    device: Device
    if name == "cuda":
        from .devices.cuda import Cuda

        device = Cuda(options.threads)
    else:
        from .devices.cpu import Cpu

        device = Cpu(options.threads, options.backend)
    device.skipped_peers |= {peer.name: "--without names it" for peer in device.peers if peer.name in options.without}
    device.peers = [peer for peer in device.peers if peer.name not in options.without]
    return device


def _run(device: Device, workloads: Sequence[Workload], options: argparse.Namespace) -> Run:
    from .runner import attempt
    from .turns import attempt_in_turns

    with device.active():
        run = Run(device.name, device.describe(), [peer.name for peer in device.peers], device.skipped_peers)
        if device.threads == 1 and not (options.neighbours or options.mode or options.size):
            run.targets_for = run.setup.get("instruction_set")
        if options.jobs > 1:
            open_device = partial(_open_device, device.name, options)
            outcomes = attempt_in_turns(workloads, open_device, options.seconds, options.jobs)
        else:
            outcomes = [attempt(workload, device, options.seconds) for workload in workloads]
    for workload, outcome in zip(workloads, outcomes, strict=True):
        if isinstance(outcome, str):
            run.failures[workload.name] = outcome
        else:
            run.results.append(outcome)
    return run
