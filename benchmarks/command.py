"""The command line. Nothing heavy is imported until the flags are known to be good."""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from . import report
from .devices import Device, Unavailable, open_device
from .devices.gpu import require_real_gpu
from .peers import CPU_PEERS, CUDA_PEERS
from .results import Comparison, Result, Run
from .workloads import MODES, SUITES, matching, select
from .workloads.random_calls import FEWEST_BYTES, random_call

_PROGRAM = "python -m benchmarks"
_PEERS = sorted({peer.name for peer in (*CPU_PEERS, *CUDA_PEERS)})
_MOST_THREADS = 1024  # torch starts them all at once, and ends the process if it cannot
_MOST_JOBS = 8  # each has a CUDA context, of about a gigabyte with torch's libraries

Outcomes = Iterable[tuple[str, Result | Sequence[Comparison] | str]]


class _UsageError(Exception):
    """The flags are each good, but not together."""


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, or 1 if a device is unavailable or a case failed. Bad flags exit with 2."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parsers = _parsers()
    name, flags = (argv[0], argv[1:]) if argv and argv[0] in parsers else ("run", argv)
    if name == "host-time":  # it has a parser of its own
        return _host_time(Namespace(flags=flags))
    options = parsers[name].parse_intermixed_args(flags, Namespace(command=f"{_PROGRAM} {shlex.join(argv)}"))
    try:
        return int(options.function(options))
    except _UsageError as error:
        parsers[name].error(str(error))
    except Unavailable as error:
        print(f"{_PROGRAM}: error: {error}", file=sys.stderr)
        return 1


def _run(options: Namespace) -> int:
    """Check cupool's results, then time it in turns with each library that computes the same."""
    size = tuple(options.size) if options.size else None
    choose = partial(select, words=options.words, suite=options.suite, backward=options.backward, mode=options.mode)
    chosen = {name: choose(name, size=size) for name in _device_names(options)}
    _check_chosen([each for workloads in chosen.values() for each in workloads], options.words)
    if options.list:
        print(*(f"{name}: {each.name}" for name, workloads in chosen.items() for each in workloads), sep="\n")
        return 0

    def outcomes(device: Device) -> Outcomes:
        from .runner import attempt
        from .twins import cpu_twins

        twins = cpu_twins if options.suite == "cliffs" else None
        return ((each.name, attempt(each, device, options.seconds, twins)) for each in chosen[device.name])

    return _measure(options, outcomes)


def _survey(options: Namespace) -> int:
    """Time seeded random calls against their best peer and their own twins, and list the worst first."""
    if options.megabytes * 1e6 < 2 * FEWEST_BYTES:
        raise _UsageError(f"--megabytes {options.megabytes} must be at least {2 * FEWEST_BYTES / 1e6}")
    calls = [random_call(options.seed, number, options.megabytes * 1e6) for number in range(options.count)]
    _check_chosen(calls := matching(calls, options.words), options.words)
    if options.list:
        print(*(each.name for each in calls), sep="\n")
        return 0

    def outcomes(device: Device) -> Outcomes:
        from .runner import attempt
        from .twins import cpu_twins

        return ((each.name, attempt(each, device, options.seconds, cpu_twins, in_a_hurry=True)) for each in calls)

    return _measure(options, outcomes, report.worst_first)


def _compare(options: Namespace) -> int:
    """Time this checkout of cupool and another, built one in turns, by family, on one CPU thread."""
    from .compare import compare

    if not list(options.checkout.glob("cupool/_backends/native/_extension*.so")):
        raise _UsageError(f"{options.checkout} is not a checkout of cupool with its extension built in place")
    suites = [options.suite] if options.suite else ["standard", "images"]
    workloads = [each for suite in suites for each in select("cpu", options.words, suite=suite, backward=True)]
    _check_chosen(workloads, options.words)
    return compare(options.checkout, workloads, options.seconds)


def _overheads(options: Namespace) -> int:
    """Time tiny calls, a new size at every call, and ten times the input."""

    def outcomes(device: Device) -> Outcomes:
        from . import overheads

        parts = {
            "small": overheads.small_calls(device, options.seconds),
            "new-sizes": overheads.new_sizes(device),
            "growth": overheads.growth(device, options.seconds) if device.name == "cpu" else (),
        }
        return ((name, list(part)) for name, part in parts.items() if options.only in (None, name))

    return _measure(options, outcomes)


def _networks(options: Namespace) -> int:
    """Time a forward and a training step of whole networks, on torch and converted."""

    def outcomes(device: Device) -> Iterator[tuple[str, list[Comparison]]]:
        from .networks.steps import time_network
        from .networks.zoo import NETWORKS

        if unknown := set(options.words) - set(NETWORKS):
            raise _UsageError(f"{', '.join(sorted(unknown))} is not one of {', '.join(NETWORKS)}")
        if not device.has_torch:
            raise Unavailable(device.skipped_peers["torch"])
        for name in options.words or NETWORKS:
            try:
                yield name, list(time_network(name, device, options.seconds))
            except (ImportError, OSError) as error:  # a pretrained one needs a package and a download
                print(f"{name} is left out: {error}", file=sys.stderr)

    return _measure(options, outcomes)


def _gpu(options: Namespace) -> int:
    """Measure all that matters on a GPU, most important first, within a time budget. Run it again to go on."""
    from .gpu_run import GpuRun
    from .gpu_steps import steps

    chosen = [step for step in steps(options.rehearse) if all(word in step.name for word in options.words)]
    _check_chosen(chosen, options.words)
    if options.list:
        print(*(step.name for step in chosen), sep="\n")
        return 0
    gpu_run = GpuRun(options.json, options.command, options.rehearse, options.without)
    gpu_run.go_on(chosen, 60 * options.minutes, options.jobs, options.seconds)
    if gpu_run.run:
        print(report.as_text(gpu_run.run))
    print(f"\n{sum(step.name in gpu_run.done for step in chosen)} of {len(chosen)} steps are in {options.json}.")
    return bool(gpu_run.run and gpu_run.run.failures)


def _host_time(options: Namespace) -> int:
    """Time the host's part of a CUDA call against torch's, on a stand-in for CUDA that needs no GPU."""
    from . import host_time

    return host_time.main(options.flags)


def _publish(options: Namespace) -> int:
    """Write the docs' tables and chart from the JSON of a run."""
    from .publish import publish

    try:
        publish(json.loads(options.file.read_text()), options.into)
    except (OSError, ValueError) as error:
        raise _UsageError(f"{options.file}: {error}") from error
    return 0


def _measure(
    options: Namespace, outcomes: Callable[[Device], Outcomes], as_text: Callable[[Run], str] = report.as_text
) -> int:
    """Collect the outcomes on each device that the flags name, and report them."""
    if "cuda" in (names := _device_names(options)):
        require_real_gpu()
    runs = []
    for device in [open_device(name, options.threads, options.backend, options.without) for name in names]:
        with device.active():
            runs.append(run := Run(device.name, device.describe(), device.skipped_peers))
            for name, outcome in outcomes(device):
                run.add(name, outcome)
    document = report.as_document(options.command, runs)
    if options.json:
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    print(report.listing(document["machine"]), report.listing(document["versions"]), sep="\n")
    print(*(f"\n{as_text(run)}" for run in runs), sep="\n")
    return any(run.failures for run in runs)


def _device_names(options: Namespace) -> list[str]:
    names = [name for name in ("cpu", "cuda") if getattr(options, name, False)] or ["cpu"]
    if options.backend and "cpu" not in names:
        raise _UsageError("--backend chooses among the CPU's back ends, so with --cuda it needs --cpu too")
    return names


def _check_chosen(workloads: Sequence[object], words: Sequence[str]) -> None:
    if not workloads:
        raise _UsageError(
            f"no workload's name contains {' and '.join(map(repr, words or ['anything']))}. "
            "--list prints the names; --suite, --backward and --cuda change them"
        )


def _parsers() -> dict[str, ArgumentParser]:
    parsers: dict[str, ArgumentParser] = {}

    def command(function: Callable[[Namespace], int], seconds: float | None = None) -> Callable[..., object]:
        name = function.__name__[1:].replace("_", "-")
        parser = parsers[name] = ArgumentParser(f"{_PROGRAM} {name}", description=function.__doc__)
        parser.set_defaults(function=function)
        if seconds:
            parser.add_argument(
                "--seconds", type=_positive, default=seconds, help="for each case (default: %(default)s)"
            )
        return parser.add_argument

    def add_filter(add: Callable[..., object]) -> None:
        add("words", nargs="*", metavar="FILTER", help="run only the workloads whose names contain all of these")

    def add_device(add: Callable[..., object], has_cuda: bool = True) -> None:
        if has_cuda:
            add("--cpu", action="store_true", help="time NumPy arrays (the default)")
            add("--cuda", action="store_true", help="time CuPy arrays on the current GPU; with --cpu, both")
        add("--threads", type=partial(_count, most=_MOST_THREADS), default=1, help="of every library (default: 1)")
        add("--without", action="append", default=[], choices=_PEERS, metavar="PEER", help="leave this peer out")
        add("--backend", choices=("native", "numpy"), help="cupool's CPU back end (default: native where it is built)")
        add("--json", type=_output_file, metavar="FILE", help="also write every figure to this file")

    add_filter(add := command(_run, 1))
    add("--suite", choices=SUITES, default="standard", help="the list of workloads (default: standard)")
    add("--backward", action="store_true", help="time the backward too; the filter 'backward' keeps only that")
    add("--mode", choices=MODES, help="the interpolation mode of the resize workloads")
    add("--size", nargs=2, type=_count, metavar=("H", "W"), help="the output size of the resize workloads")
    add("--list", action="store_true", help="print the names of the chosen workloads, and run nothing")
    add_device(add)

    add_filter(add := command(_survey, 0.2))
    add("--count", type=_count, default=500, help="calls to draw (default: 500); the filter '#7:' keeps the eighth")
    add("--seed", type=int, default=0)
    add("--megabytes", type=_positive, default=100, help="the most that an input or output has (default: 100)")
    add("--list", action="store_true", help="print the calls, and run nothing")
    add_device(add, has_cuda=False)

    (add := command(_compare, 0.6))("checkout", type=Path, metavar="CHECKOUT")
    add_filter(add)
    add("--suite", choices=SUITES, help="the list of workloads (default: standard and images)")

    add_device(add := command(_overheads, 2))
    add("--only", choices=("small", "new-sizes", "growth"))

    add_device(add := command(_networks, 5))
    add("words", nargs="*", metavar="NETWORK", help="default: all")

    add_filter(add := command(_gpu, 0.3))
    add("--minutes", type=_positive, default=8, help="the time budget (default: 8)")
    jobs = min(os.cpu_count() or 1, _MOST_JOBS)
    add("--jobs", type=_count, default=jobs, help="processes that prepare cases side by side (default: %(default)s)")
    add("--json", type=_output_file, default="gpu-run.json", metavar="FILE", help="default: %(default)s")
    add("--without", action="append", default=[], choices=_PEERS, metavar="PEER", help="leave this peer out")
    add("--rehearse", action="store_true", help="go through the steps with tiny arrays on the simulated GPU")
    add("--list", action="store_true", help="print the steps in their order, and run nothing")

    command(_host_time)

    (add := command(_publish))("file", type=Path, help="what --json wrote")
    add("--into", type=Path, default=Path("docs"), metavar="FOLDER", help="default: docs")

    others = "\n".join(f"  {name:11}{parser.description}" for name, parser in parsers.items() if name != "run")
    parsers["run"].epilog = f"run is the default command. The others, each with a --help of its own:\n{others}"
    parsers["run"].formatter_class = argparse.RawDescriptionHelpFormatter
    return parsers


def _count(text: str, most: int = 2**31 - 1) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")
    return int(text)


def _positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a positive number")
    return number


def _output_file(text: str) -> Path:
    """Refuse now what would otherwise lose the figures after minutes of timing."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentTypeError(f"{text!r} is not a file that can be written")
    return path
