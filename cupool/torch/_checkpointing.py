"""Keep activation checkpointing right when only one of its two runs is on cupool.

A checkpoint runs its code once in the forward and again in the backward, and pairs the tensors that the two runs save
by their order alone. Either run may be outside a converted model or a `patch` block. So while saved-tensor hooks are
set, as they are in both runs, a call is taken only if it saves exactly what torch's operator saves, in the same order.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch._C._autograd import _top_saved_tensors_default_hooks

from ._takeover import Function, take

#: The thread's innermost pair of saved-tensor hooks, or None.
current_hooks = partial(_top_saved_tensors_default_hooks, False)


def take_saving_as_torch(function: Function, input: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`take`, for a call of one of torch's operators under saved-tensor hooks."""
    if torch._C._len_torch_dispatch_stack():
        return "a selective checkpoint expects the same operators in both of its runs"
    if not (function.torch_saves_input and input.requires_grad and torch.is_grad_enabled()):
        return take(function, input, args, kwargs)
    if function.name.startswith("adaptive_avg") and all(size == 1 for size in args[0]):
        return take(function, input, args, kwargs)  # torch computes a mean, which saves nothing.
    if function.rank == 1 or (function.rank == 3 and input.is_cpu and torch.is_autocast_enabled("cpu")):
        return "a checkpoint expects the reshaped or widened input that torch would save"

    pack, unpack = current_hooks()
    unsaved = [input.detach()]  # The graph keeps the hook below, which must not keep the input.

    def pack_after_input(indices: torch.Tensor) -> Any:
        pack(unsaved.pop())
        return pack(indices)

    if not function.has_indices:
        result = take(function, input, args, kwargs)
        if not isinstance(result, str):
            pack(unsaved.pop())
        return result
    # When they are returned, the indices that cupool saves are the same as torch's.
    with torch.autograd.graph.saved_tensors_hooks(pack_after_input, unpack):
        result = take(function, input, args, {"return_indices": True})
    return result if kwargs.get("return_indices") or isinstance(result, str) else result[0]
