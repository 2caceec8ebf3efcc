"""Time a forward and a training step of a network, on torch and converted, in turns."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import cupool

from ..devices import Device
from ..results import Comparison
from ..timing import interleave
from .zoo import NETWORKS

# Convolutions on a GPU keep 11 bits, and amplify a difference in the last place of their input.
_TOLERANCES = {"cpu": 1e-4, "cuda": 1e-2}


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


def time_network(name: str, device: Device, seconds: float, shape: tuple[int, ...] = ()) -> Iterator[Comparison]:
    """`shape` replaces that of the network's usual input."""
    torch.manual_seed(0)
    original, shape = NETWORKS[name].build().to(device.name), shape or NETWORKS[name].input_shape
    # Both use the same parameters: where those happen to lie in memory would otherwise change the times by percents.
    shared = {id(tensor): tensor for tensor in (*original.parameters(), *original.buffers())}
    models = cupool.torch.convert(copy.deepcopy(original, shared)), original
    # A rate of 0 does all the work of a step, and the same at every step. The simulated GPU has no foreach kernels.
    optimizer = torch.optim.SGD(original.parameters(), lr=0, foreach=False)
    x, tolerance = torch.randn(shape).to(device.name), _TOLERANCES[device.name]
    for work in ("forward", "training step"):
        calls = [
            partial(forward, model.eval(), x)
            if work == "forward"
            else partial(training_step, model.train(), optimizer, x)
            for model in models
        ]
        torch.testing.assert_close(calls[0]().cpu(), calls[1]().cpu(), rtol=tolerance, atol=tolerance)
        after, before = interleave([device.host_timer(call, waits=True) for call in calls], seconds)
        yield Comparison(f"converted {name} {'x'.join(map(str, shape))}, {work}", after, "the model on torch", before)
