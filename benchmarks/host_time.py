"""The host's time for a CUDA call, as a ratio to torch's own, on a stand-in for CUDA where a launch costs nothing.

It needs a checkout and a CUDA 13 build of torch, but no GPU. A real driver adds its own time, to both sides, for each
launch, copy, cudaMalloc and wait, so those are counted.
"""

from __future__ import annotations

import argparse
import cProfile
import itertools
import pstats
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import cupool

from .timing import host_timer, interleave

_CHECKOUT = Path(__file__).resolve().parents[1]
_SHAPE = (8, 64, 56, 56)
# As in a network, many ops share one entry into a model, a stream's context or the autograd engine.
_OPS_IN_MODEL = 10
_OPS_IN_BACKWARD = 20
# Photos have sides between these, and are shrunk to the side of the usual classifier.
_PHOTO_SIDES = (300, 1500)
_BATCH_SIDES = (300, 640)
_CROP, _SHORTER_SIDE = 224, 256
_BATCH = 32
_PROFILED_CALLS = 300
# Turns of a tenth of this are short enough that some run without a pause, even on a busy machine.
_BURST_SECONDS = 0.003


class Comparison(NamedTuple):
    name: str
    ours: Callable[[], Any]
    torchs: Callable[[], Any]
    ops: int = 1  # in one run of either


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="python -m benchmarks host-time", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the calls whose names have all of these")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each call")
    parser.add_argument("--profile", action="store_true", help="print where cupool's time goes")
    options = parser.parse_args(arguments)

    sys.path.append(str(_CHECKOUT / "tests"))
    standin = import_module("cuda_standin")
    if not standin.is_loaded():
        if not torch.version.cuda:
            parser.error(f"this needs a CUDA build of torch, not {torch.__version__}")
        command = [sys.executable, "-m", "benchmarks", "host-time", *arguments]
        return subprocess.run(command, cwd=_CHECKOUT, env=standin.environment()).returncode
    counting = import_module("cuda_standin.counting")
    counting.install()

    every = itertools.chain(_repeated_calls(), _converted_models(), _new_sizes(), _photos())
    chosen = (each for each in every if all(word in each.name for word in options.words))
    if options.profile:
        _print_profiles(chosen)
    else:
        _print_times(chosen, options.seconds, counting.counts)
    return 0


def _print_times(comparisons: Iterator[Comparison], seconds: float, counts: Callable[[], Sequence[int]]) -> None:
    print(f"Host time on a stand-in for CUDA, with torch {torch.__version__}: the least µs for one op, and its calls")
    print(f"{'':36}{'cupool':>8}{'torch':>8}{'ratio':>7}{'launches':>10}{'mallocs':>9}{'copies':>8}{'waits':>7}")
    for name, ours, torchs, ops in comparisons:
        ours()
        timers, deadline = [host_timer(ours), host_timer(torchs)], time.perf_counter() + seconds
        bursts = [interleave(timers, _BURST_SECONDS, min)]
        while time.perf_counter() < deadline:
            bursts.append(interleave(timers, _BURST_SECONDS, min))
        our_time, their_time = 1e6 * np.min(bursts, axis=0) / ops
        before = counts()
        for _ in range(_PROFILED_CALLS):
            ours()
        calls = (np.array(counts()) - before) / (_PROFILED_CALLS * ops)
        times = f"{our_time:8.1f}{their_time:8.1f}{our_time / their_time:7.2f}"
        print(f"{name:36}{times}" + "{:10.3g}{:9.2g}{:8.2g}{:7.2g}".format(*calls), flush=True)


def _print_profiles(comparisons: Iterator[Comparison]) -> None:
    torch.autograd.set_multithreading_enabled(False)  # cProfile sees only its own thread
    for name, ours, _, ops in comparisons:
        ours()
        with cProfile.Profile() as profile:
            for _ in range(_PROFILED_CALLS):
                ours()
        print(f"{name}: {_PROFILED_CALLS * ops} ops")
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(40)


def _average(library: Any, x: Any) -> Callable[[], Any]:
    op = library.avg_pool2d
    return lambda: op(x, 3, 2, 1)


def _training(library: Any, x: torch.Tensor) -> Callable[[], Any]:
    op, inputs = library.avg_pool2d, [torch.empty_like(x, requires_grad=True) for _ in range(_OPS_IN_BACKWARD)]
    gradients = [op(x, 3, 2, 1)] * _OPS_IN_BACKWARD
    return lambda: torch.autograd.grad([op(each, 3, 2, 1) for each in inputs], inputs, gradients)


def _inside(context: Callable[[], Any], call: Callable[[], Any], repeats: int) -> Callable[[], None]:
    def run() -> None:
        with context():
            for _ in range(repeats):
                call()

    return run


def _repeated_calls() -> Iterator[Comparison]:
    def both(make: Callable[[Any, Any], Callable[[], Any]], x: torch.Tensor) -> tuple[Any, Any]:
        return make(cupool, x), make(functional, x)

    array, tensor = import_module("cupy").empty(_SHAPE, "float32"), torch.empty(_SHAPE, device="cuda")
    torchs = _average(functional, tensor)
    yield Comparison("CuPy array", _average(cupool, array), torchs)
    yield Comparison("tensor", *both(_average, tensor))
    yield Comparison("tensor, bfloat16", *both(_average, tensor.bfloat16()))
    side_stream = partial(torch.cuda.stream, torch.cuda.Stream())
    ours, theirs = (_inside(side_stream, call, _OPS_IN_BACKWARD) for call in both(_average, tensor))
    yield Comparison("tensor, side stream", ours, theirs, _OPS_IN_BACKWARD)
    for kind, x in ("CuPy array", array), ("tensor", tensor):
        plan, out = cupool.plan(cupool.avg_pool2d, x, 3, 2, 1), _average(cupool, x)()
        yield Comparison(f"plan, {kind}", lambda: plan(x), torchs)  # noqa: B023  (timed before the loop goes on)
        yield Comparison(f"plan with out, {kind}", lambda: plan(x, out=out), torchs)  # noqa: B023
    yield Comparison("tensor with grad, forward", *both(_average, tensor.clone().requires_grad_()))
    yield Comparison("tensor, forward and backward", *both(_training, tensor), _OPS_IN_BACKWARD)


class _Repeated(torch.nn.Module):
    def __init__(self, op: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.op = op

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [self.op(x) for _ in range(_OPS_IN_MODEL)]


def _converted_models() -> Iterator[Comparison]:
    x, front_end = torch.empty(_SHAPE, device="cuda"), import_module("cupool.torch")
    ops = {
        "avg_pool2d": lambda x: functional.avg_pool2d(x, 3, 2, 1),
        "max_pool2d": lambda x: functional.max_pool2d(x, 3, 2, 1),
        "bilinear": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    }
    for name, op in ops.items():
        converted = front_end.convert(_Repeated(op))
        yield Comparison(f"converted, {name}", partial(converted, x), partial(_Repeated(op), x), _OPS_IN_MODEL)
        if passed := front_end.report(converted).passed:
            raise RuntimeError(f"the converted model left calls to torch: {passed}")
    step = _training(functional, x)
    yield Comparison("patched, forward and backward", _inside(front_end.patch, step, 1), step, _OPS_IN_BACKWARD)


class _Once(torch.nn.Module):
    def __init__(self, op: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.op = op

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.op(x)


def _on_new_sizes(op: Callable[[torch.Tensor], Any], is_photo: bool = False) -> Callable[[], Any]:
    """Both sides pay for the view. No height or width comes again until all the others have, and no pair does."""
    memory = torch.empty(3 * _PHOTO_SIDES[1] ** 2, dtype=torch.uint8 if is_photo else torch.float32, device="cuda")
    sides = np.random.default_rng(0).permutation(np.arange(*_PHOTO_SIDES)).tolist()
    sizes = zip(itertools.cycle(sides), itertools.cycle(sides[:0:-1]), strict=False)
    if is_photo:
        views = (memory.as_strided((h, w, 3), (3 * w, 3, 1)) for h, w in sizes)
    else:
        views = (memory.as_strided((1, 3, h, w), (3 * h * w, h * w, w, 1)) for h, w in sizes)
    return lambda: op(next(views))


def _new_sizes() -> Iterator[Comparison]:
    def resize(library: Any, mode: str, antialias: bool = True) -> Callable[[torch.Tensor], Any]:
        op = library.interpolate
        return lambda x: op(x, (_CROP, _CROP), mode=mode, antialias=antialias)

    torchs, convert = resize(functional, "bilinear"), import_module("cupool.torch").convert
    pairs: dict[str, tuple[Any, Any]] = {
        "antialiased": (resize(cupool, "bilinear"), torchs),
        "antialiased cubic": (resize(cupool, "bicubic"), resize(functional, "bicubic")),
        "Lanczos": (resize(cupool, "lanczos"), resize(functional, "bicubic")),  # torch has none for CUDA.
        "converted, antialiased": (convert(_Once(torchs)), _Once(torchs)),
        "plain bilinear": (resize(cupool, "bilinear", False), resize(functional, "bilinear", False)),
        "avg_pool2d": (lambda x: cupool.avg_pool2d(x, 3, 2, 1), lambda x: functional.avg_pool2d(x, 3, 2, 1)),
        "max_pool2d": (lambda x: cupool.max_pool2d(x, 3, 2, 1), lambda x: functional.max_pool2d(x, 3, 2, 1)),
    }
    for name, (ours, theirs) in pairs.items():
        yield Comparison(f"new size, {name}", _on_new_sizes(ours), _on_new_sizes(theirs))


def _photos() -> Iterator[Comparison]:
    """torch cannot resize uint8 on CUDA. Its side goes through float32, one photo at a time, as torchvision does."""
    memory = torch.empty(3 * _BATCH_SIDES[1] ** 2, dtype=torch.uint8, device="cuda")

    def photo(height: int, width: int) -> torch.Tensor:
        return memory[: 3 * height * width].view(height, width, 3)

    def as_floats(photo: torch.Tensor, size: Sequence[int], mode: str) -> torch.Tensor:
        return functional.interpolate(photo.permute(2, 0, 1)[None].float(), size, mode=mode, antialias=True)

    one, resize = photo(375, 500), import_module("cupool.pil").resize

    def ours(photo: torch.Tensor) -> Any:
        return resize(photo, (_CROP, _CROP))

    def torchs(photo: torch.Tensor) -> Any:
        return as_floats(photo, (_CROP, _CROP), "bicubic").round_().clamp_(0, 255).byte()

    yield Comparison("pil.resize, tensor", partial(ours, one), partial(torchs, one))
    yield Comparison("new size, pil.resize", _on_new_sizes(ours, is_photo=True), _on_new_sizes(torchs, is_photo=True))

    def center_crop(photo: torch.Tensor) -> torch.Tensor:
        height, width = (_SHORTER_SIDE * side // min(photo.shape[:2]) for side in photo.shape[:2])
        resized = as_floats(photo, (height, width), "bilinear")
        return resized.narrow(2, (height - _CROP) // 2, _CROP).narrow(3, (width - _CROP) // 2, _CROP)

    # As in a data loader, no batch comes twice. Drawing one from photos that exist takes a few microseconds.
    photos = [photo(*size) for size in np.random.default_rng(0).integers(*_BATCH_SIDES, (2000, 2)).tolist()]
    batches = (
        photos[start : start + step * _BATCH : step] for step in itertools.cycle(range(1, 30)) for start in range(1000)
    )
    yield Comparison(
        f"preprocess, {_BATCH} tensors",
        lambda: cupool.preprocess(next(batches), shorter_side=_SHORTER_SIDE, crop=_CROP, mean=0.5, std=0.25),
        lambda: torch.cat([center_crop(each) for each in next(batches)]).sub_(127.5).div_(63.75),
    )
