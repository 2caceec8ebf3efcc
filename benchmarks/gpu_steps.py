"""What the run on a GPU measures, in order of importance, and how a worker process does it."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from .checkout import ROOT
from .devices import Device, open_device
from .devices.gpu import require_real_gpu
from .machine import versions
from .results import Comparison, Result
from .workloads import Shape, Workload, select

#: Does the timing, for about so many seconds.
Measure = Callable[[float], Result | list[Comparison]]

_NETWORKS = [("u-net", (8, 3, 512, 512)), ("pyramid-decoder", (8, 3, 512, 512))]
_NETWORKS += [(name, (1, *shape[1:])) for name, shape in _NETWORKS] + [("squeeze-and-excitation", (64, 3, 224, 224))]
# A generous bound on what one of those holds while it trains.
_NETWORK_BYTES = 10**10
# A step of a network is long, and so is the host's noise, beside a kernel's time.
_LONGER = 4
# A rehearsal has axes up to this long, since the simulated GPU is slow.
_REHEARSED_SIDE = 16


class Step(NamedTuple):
    name: str
    ready: Callable[[Device], Measure]  # compiles and checks, which may happen while other workers do so
    nbytes: int = 0  # of the card's memory


def steps(is_rehearsal: bool) -> Iterator[Step]:
    """First each family's largest float32 workload, and KernelBench's; then the host and networks; then the rest."""
    workloads = [*select("cuda", backward=True), *select("cuda", suite="images")]
    workloads.sort(key=lambda each: (each.dtype != "float32", each.channels_last, -each.nbytes))
    # Each pass takes one more workload of every family and direction, and prefers a dtype or layout that is new to it.
    of_kind: Counter[object] = Counter()
    of_family: Counter[object] = Counter()
    workloads.sort(key=lambda each: _next(of_kind, (each.family, each.direction, each.dtype, each.layout)))
    passes = {each.name: _next(of_family, (each.family, each.direction)) for each in workloads}
    workloads.sort(key=lambda each: (passes[each.name], each.backward))
    first_pass = sum(number == 0 for number in passes.values())

    def of_workload(workload: Workload) -> Step:
        from .runner import needed_bytes

        timed = _miniature(workload) if is_rehearsal else workload
        return Step(workload.name, partial(_workload, timed), needed_bytes(timed))

    yield from map(of_workload, [*workloads[:first_pass], *select("cuda", suite="kernelbench")])
    yield Step("host: small calls", _small_calls)
    yield Step("host: new sizes", partial(_new_sizes, [(_REHEARSED_SIDE,) * 2] if is_rehearsal else None))
    for name, shape in _NETWORKS:
        timed = (1, 3, 2 * _REHEARSED_SIDE, 2 * _REHEARSED_SIDE) if is_rehearsal else shape
        yield Step(f"network: {name}, batch {shape[0]}", partial(_network, name, timed), _NETWORK_BYTES)
    yield from map(of_workload, workloads[first_pass:])


def _next(counts: Counter[object], key: object) -> int:
    counts[key] += 1
    return counts[key] - 1


def _miniature(workload: Workload) -> Workload:
    """The same op, dtype and layout, at about the same ratio."""
    sizes = list(zip(workload.shape[2:], workload.output_shape[2:], strict=True))
    shrunk = [[max(side * min(max(n, m), _REHEARSED_SIDE) // max(n, m), 1) for side in (n, m)] for n, m in sizes]
    inputs, outputs = zip(*shrunk, strict=True)
    arguments = {**workload.arguments}
    if workload.takes_photos:
        side = arguments["patch"] * arguments["merge"] if "patch" in arguments else _REHEARSED_SIDE
        inputs = side, side
        frame = {"shorter_side": side + 2, "crop": side, "longer_side": side, "pad": side, "sizes": inputs}
        arguments |= {name: value for name, value in frame.items() if name in arguments}
    elif given := arguments.keys() & {"size", "output_size"}:
        arguments[given.pop()] = outputs[::-1] if workload.op == "pil.resize" else outputs
    else:
        inputs = (_REHEARSED_SIDE if workload.rank > 1 else _REHEARSED_SIDE**2,) * workload.rank
    shape = (min(workload.shape[0], 2), min(workload.shape[1], 4), *inputs)
    return replace(workload, shape=shape, arguments=arguments)


def _workload(workload: Workload, device: Device) -> Measure:
    from .runner import ready
    from .twins import cuda_candidates

    return ready(workload, device, cuda_candidates)


def _small_calls(device: Device) -> Measure:
    from .overheads import small_calls

    return lambda seconds: list(small_calls(device, _LONGER * seconds))


def _new_sizes(sizes: Sequence[Shape] | None, device: Device) -> Measure:
    from .overheads import new_sizes

    return lambda seconds: list(new_sizes(device, sizes))


def _network(name: str, shape: Shape, device: Device) -> Measure:
    from .networks.steps import time_network

    return lambda seconds: list(time_network(name, device, _LONGER * seconds, shape)) if device.has_torch else []


class _State:
    """Of a worker process."""

    contexts = ExitStack()
    device: Device
    pending: list[Measure]


def start(is_rehearsal: bool, without: Sequence[str]) -> tuple[dict[str, Any], dict[str, str], int | None]:
    """Open the GPU. Returns its description, the peers that are skipped, and its memory."""
    if is_rehearsal:
        _simulate()
    else:
        require_real_gpu()
    device = _State.device = open_device("cuda", without=without)
    _State.contexts.enter_context(device.active())
    setup = device.describe() | {"versions": versions(), "rehearsal": is_rehearsal or None}
    return setup, device.skipped_peers, device.memory_bytes()


def prepare(step: Step) -> None:
    _State.pending = [step.ready(_State.device)]


def measure(seconds: float) -> Result | list[Comparison]:
    try:
        return _State.pending.pop()(seconds)
    finally:  # the next round may need all of the card in another worker
        gc.collect()
        _State.device.release_caches()


def _simulate() -> None:
    """torch's tensors join in where this process runs on the tests' stand-in for CUDA."""
    sys.path.append(str(ROOT / "tests"))
    if import_module("cuda_standin").is_loaded():
        import_module("cuda_standin.bridge").install()
        import_module("torch").compiler.set_stance(force_backend="aot_eager")  # Triton's machine code cannot run
    else:
        import_module("simulated_gpu").install(hide_real_gpu=True)
