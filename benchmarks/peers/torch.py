"""torch, eager and compiled, on the very memory that cupool reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.dlpack import from_dlpack

from ..problem import Array, Call, Problem
from ..workloads import Workload
from .shapes import has_too_many_taps, letterbox

Function = Callable[..., Any]

_MODES = {"floor": "nearest", "nearest": "nearest-exact", "sharp cubic": "bicubic", "cubic": "bicubic"}


def functional(workload: Workload) -> Function:
    """The workload's forward, as a torch user writes it."""
    rank, window, sampling = workload.rank, workload.window, workload.sampling
    if workload.op == "global_max_pool" and workload.backward:  # amax would share the gradient among equal maxima
        return partial(getattr(F, f"adaptive_max_pool{rank}d"), output_size=1)
    if workload.op.startswith("global"):
        return partial(torch.amax if "max" in workload.op else torch.mean, dim=tuple(range(2, 2 + rank)), keepdim=True)
    if window and workload.op in ("avg_pool", "max_pool"):
        options = (
            {"dilation": window.dilation} if "max" in workload.op else {"count_include_pad": window.counts_padding}
        )
        geometry = dict(zip(("kernel_size", "stride", "padding"), window[:3], strict=True))
        return partial(getattr(F, f"{workload.op}{rank}d"), **geometry, **options)
    if not sampling or (workload.op == "interpolate" and rank == 2):
        return partial(getattr(F, workload.op), **workload.arguments)
    # Its filters other than the plain linear one are 2-D, and only its antialiased cubic has a = -0.5.
    size, antialias = workload.output_shape[2:], sampling.antialias or sampling.filter in ("cubic", "lanczos3")
    linear = "trilinear" if rank == 3 else "bilinear" if rank == 2 or antialias else "linear"
    mode = (_MODES | {"linear": linear, "lanczos3": "lanczos"})[sampling.filter]
    run = partial(F.interpolate, mode=mode, antialias=antialias, align_corners=sampling.align_corners or None)
    return (lambda x: run(x[:, :, None], (1, *size))[:, :, 0]) if rank == 1 and antialias else partial(run, size=size)


def values_of(result: torch.Tensor | tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    return result[0] if isinstance(result, tuple) else result


def resized_photo(x: torch.Tensor, size: Sequence[int], arguments: dict[str, Any]) -> Any:
    mode = f"bi{arguments.get('filter', 'linear')}"
    return F.interpolate(x, size, mode=mode, antialias=arguments.get("antialias", True))


def framed(photo: torch.Tensor, arguments: dict[str, Any], resize: Function) -> Any:
    """A workload's geometry, from (H, W, C) to (C, H, W). `resize` takes a batch of one and its new size."""
    x, sizes = photo[None].permute(0, 3, 1, 2), photo.shape[:2]
    if "sizes" in arguments:
        return resize(x, arguments["sizes"])[0]
    if "pad" in arguments:
        size, (top, bottom, left, right) = letterbox(sizes, arguments)
        return F.pad(resize(x, size)[0], (left, right, top, bottom), value=arguments["fill"])
    crop, size = arguments["crop"], [int(arguments["shorter_side"] * n / min(sizes)) for n in sizes]
    top, left = (round((side - crop) / 2) for side in size)
    return resize(x, size)[0, :, top : top + crop, left : left + crop]


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    torch.set_num_threads(threads)
    workload = problem.workload
    if workload.takes_photos:
        yield _preprocessing(problem)
    elif _has_operation(workload):
        x, *indices = (_tensor(problem, array) for array in problem.inputs)
        function = _on_device(workload, x)
        yield _call(problem, _backward_alone(function, x) if workload.backward else function, *indices)


def compiled_forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload = problem.workload
    if not _has_operation(workload) or (workload.arguments.get("antialias") and "float" in workload.dtype):
        return  # the compiler has no code for antialiased floats, and calls the eager kernel
    torch.set_num_threads(threads)
    x = _tensor(problem, problem.x)
    function = _on_device(workload, x)

    def forward_or_backward(source: torch.Tensor) -> Any:
        # A linear op's backward needs no result of the forward, so the compiler drops that.
        return torch.func.vjp(function, x)[1](source)[0] if workload.backward else function(source)

    torch.compiler.reset()  # or the ninth workload would pass the limit on recompilations
    timed = _max_backward(workload, x) if workload.backward and workload.op == "max_pool2d" else forward_or_backward
    yield _call(problem, torch.compile(timed, dynamic=False, fullgraph=True))


def _has_operation(workload: Workload) -> bool:
    window, sampling = workload.window, workload.sampling
    if sampling and workload.op == "resize":
        is_wide = sampling.filter in ("cubic", "lanczos3")  # torch has these only with antialiasing
        if sampling.filter in ("area", "lanczos5") or (is_wide and workload.shrinks and not sampling.antialias):
            return False
    if window and workload.operation == "mean" and max(window.dilation) > 1:
        return False
    return workload.op != "pil.resize" and not workload.takes_photos and not has_too_many_taps(workload)


def _max_backward(workload: Workload, x: torch.Tensor) -> Function:
    """With the indices found beforehand, or the compiled call would hold the forward too."""
    assert workload.window
    window = [*map(list, workload.window[:4]), workload.window.ceil_mode]
    indices = torch.ops.aten.max_pool2d_with_indices(x, *window)[1]
    return lambda gradient: torch.ops.aten.max_pool2d_with_indices_backward(gradient, x, *window, indices)


def _on_device(workload: Workload, x: torch.Tensor) -> Function:
    """Where torch has no kernel for a dtype, its users go through float32."""
    function = functional(workload)

    def narrowed(y: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point() and workload.operation != "max":
            y = y.round_().clamp_(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        return y.to(x.dtype)

    def through_float32(x: torch.Tensor) -> Any:
        y = function(x.float())
        return (narrowed(y[0]), y[1]) if isinstance(y, tuple) else narrowed(y)

    if x.dtype not in (torch.float32, torch.float64) and workload.operation != "unpool":
        try:
            function(x[:1])
        except RuntimeError:
            return through_float32
    return function


def _preprocessing(problem: Problem) -> Call:
    """On the CPU the uint8 resize in channels_last, which is its fast one. Each crop is normalised in place."""
    workload, arguments, photos = problem.workload, problem.workload.arguments, list(map(from_dlpack, problem.x))
    device, layout = photos[0].device, torch.channels_last if workload.channels_last else torch.contiguous_format
    mean, std = (255 * torch.tensor(arguments[name], device=device).view(3, 1, 1) for name in ("mean", "std"))

    def resize(x: torch.Tensor, size: list[int]) -> Any:
        return resized_photo(x.float() if x.is_cuda else x, size, arguments)

    def run() -> torch.Tensor:
        batch = torch.empty(workload.shape, memory_format=layout, device=device)
        for target, photo in zip(batch, photos, strict=True):
            target.copy_(framed(photo, arguments, resize)).sub_(mean).div_(std)
        return batch.to(getattr(torch, workload.dtype))

    def run_to_patches() -> torch.Tensor:
        (count, channels, height, _), patch, merge = workload.shape, arguments["patch"], arguments["merge"]
        blocks = run().view(count, channels, 1, height // (patch * merge), merge, patch, -1, merge, patch)
        repeated = blocks.expand(-1, -1, arguments["repeat"], *blocks.shape[3:])
        return repeated.permute(0, 3, 6, 4, 7, 1, 2, 5, 8).flatten(5).flatten(0, 4)

    if workload.op == "preprocess_patches":
        return Call(run_to_patches, lambda rows: problem.from_patches(rows.cpu().numpy()), captured_by=None)
    return Call(run, lambda batch: batch.cpu().numpy(), captured_by=None)


def _backward_alone(function: Function, x: torch.Tensor) -> Function:
    """Call autograd's nodes directly: its engine would add tens of microseconds, and on CUDA another thread."""
    nodes = []
    y = values_of(function(x := x.detach().requires_grad_()))
    node: Any = y.grad_fn
    while node.next_functions:
        if sum(earlier is not None for earlier, _ in node.next_functions) > 1:  # no chain, as in an Lp pool
            return lambda gradient: torch.autograd.grad(y, x, gradient, retain_graph=True)[0]
        nodes.append(node)
        node = node.next_functions[0][0]

    def backward(gradient: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            for node in nodes:
                gradient = node(gradient)
        return gradient

    return backward


def _tensor(problem: Problem, array: Array) -> torch.Tensor:
    """torch has no negative strides, and NumPy does not export bfloat16."""
    array = problem.unreversed(array)
    if array.dtype.name == "bfloat16":
        return from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return from_dlpack(array)


def _call(problem: Problem, function: Function, *indices: torch.Tensor) -> Call:
    def to_array(result: Any) -> Array:
        if isinstance(result, tuple):
            return tuple(map(to_array, result))
        if result.dtype == torch.bfloat16:
            return to_array(result.view(torch.int16)).view(problem.x.dtype)
        return problem.unreversed(result.cpu().numpy())

    return Call(partial(function, _tensor(problem, problem.source), *indices), to_array, captured_by="torch")
