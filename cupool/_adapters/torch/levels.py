"""Rules at the dispatcher's autograd key, which each serve one level of `torch.func`, or plain autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad


def below_autograd(keys: Any) -> Callable[..., Any]:
    """A function that passes an overload and its arguments on to the keys after autograd's, in the present modes.

    A Function's forward runs with both modes off, but outer levels of torch.func have yet to see the call.
    """
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def call(overload: Any, *flat: Any) -> Any:
        with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):  # noqa: SIM117
            with torch._C._AutoDispatchBelowAutograd():
                return overload.redispatch(keys & torch._C._after_autograd_keyset, *flat)

    return call


def apply_at_level(function: Any, *arguments: Any) -> Any:
    with enable_single_level_autograd_function():
        return function.apply(*arguments)


def primals(saved: Sequence[torch.Tensor | None]) -> list[Any]:
    """Without the tangents of this level, for a forward-mode rule that lets outer levels see its work."""
    return [forward_ad.unpack_dual(t).primal if t is not None and t.is_floating_point() else t for t in saved]
