"""Time a forward and a training step of each network, on torch and converted, in turns."""

from __future__ import annotations

import argparse
import copy
import sys
from functools import partial

import torch
from torch import Tensor, nn

import cupool

from ..allocator import keep_freed_memory
from ..machine import describe_machine
from ..report import listing
from ..timing import host_timer, interleave
from .zoo import NETWORKS


def forward(model: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad():
        y: Tensor = model(x)
    return y


def training_step(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss: Tensor = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def compare(name: str, original: nn.Module, thread_counts: list[int], seconds: float) -> None:
    # Both use the same parameters: where those happen to lie in memory would otherwise change the times by percents.
    shared = {id(tensor): tensor for tensor in (*original.parameters(), *original.buffers())}
    models = original, cupool.torch.convert(copy.deepcopy(original, shared))
    optimizer = torch.optim.SGD(original.parameters(), lr=0)  # all the work of a step, and the same at every step
    x = torch.randn(NETWORKS[name].input_shape)
    for threads in thread_counts:
        torch.set_num_threads(threads)
        for is_training in (False, True):
            calls = [
                partial(training_step, model, optimizer, x) if is_training else partial(forward, model, x)
                for model in (model.train(is_training) for model in models)
            ]
            torch.testing.assert_close(calls[1](), calls[0](), rtol=1e-4, atol=1e-4)
            before, after = interleave([host_timer(call) for call in calls], seconds)
            work = "training step" if is_training else "forward"
            print(
                f"{name:24}{work:15}{threads:7}{before * 1e3:12.2f}{after * 1e3:12.2f}{before / after:8.2f}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NETWORKS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=5.0, help="time spent on each row (default: 5)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NETWORKS):
        parser.error(f"there is no network {', '.join(sorted(unknown))}")

    keep_freed_memory()
    thread_counts = sorted({1, torch.get_num_threads()})
    print(listing(describe_machine()), f"torch {torch.__version__}", sep="\n")
    print(f"{'network':24}{'work':15}{'threads':>7}{'before ms':>12}{'after ms':>12}{'speed':>8}")
    for name in options.names or NETWORKS:
        torch.manual_seed(0)
        try:
            original = NETWORKS[name].build()
        except (ImportError, OSError) as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
        else:
            compare(name, original, thread_counts, options.seconds)


if __name__ == "__main__":
    main()
