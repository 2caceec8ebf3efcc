"""Put maxima back where they came from."""

from __future__ import annotations

from typing import Any

from .._arrays import Signature
from .._specs.arguments import Sizes, integers, is_sequence
from .._specs.pools import MaxUnpool
from .._specs.spec import Request
from .._specs.windows import pooled_sizes, window_arguments
from .dispatch import op_with_indices


@op_with_indices
def max_unpool1d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
    *,
    out: Any = None,
) -> Request:
    """Put an (N, C, L) or (C, L) array at its indices among zeros, as `max_unpool2d` does."""
    return _unpool("max_unpool1d", 1, input, indices, kernel_size, stride, padding, output_size)


@op_with_indices
def max_unpool2d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
    *,
    out: Any = None,
) -> Request:
    """Put the elements of an (N, C, H, W) or (C, H, W) array at their indices, among zeros.

    Parameters
    ----------
    input : array
        As for `max_pool2d`.
    indices : array
        int64, of the input's shape, as `max_pool2d` gives them. -1 is skipped. Of repeated indices the last wins, and
        each gets the gradient. Any other index out of range is a ``ValueError``; on CUDA that check waits for the
        device, so a plan skips such indices instead.
    kernel_size, stride, padding
        Those of the pooling, which give the output's size.
    output_size : sequence of int, optional
        The spatial size, or the whole shape, of the result; less than a stride from the default.
    out : array, optional
        Where to write the result.
    """
    return _unpool("max_unpool2d", 2, input, indices, kernel_size, stride, padding, output_size)


@op_with_indices
def max_unpool3d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
    *,
    out: Any = None,
) -> Request:
    """Put an (N, C, D, H, W) or (C, D, H, W) array at its indices among zeros, as `max_unpool2d` does."""
    return _unpool("max_unpool3d", 3, input, indices, kernel_size, stride, padding, output_size)


def _unpool(
    op: str, rank: int, x: Signature, indices: Any, kernel_size: Any, stride: Any, padding: Any, output_size: Any
) -> Request:
    kernel_size, stride, padding, _ = window_arguments(op, rank, kernel_size, stride, padding, 1)
    spec, in_sizes = MaxUnpool(kernel_size, stride, padding), pooled_sizes(op, x, rank)
    if output_size is None:
        out_sizes = spec.default_sizes(in_sizes)
    else:
        is_shape = is_sequence(output_size) and len(output_size) in (len(x.shape), rank + 2)
        out_sizes = integers(op, "output_size", output_size[-rank:] if is_shape else output_size, rank, lowest=1)
    return Request(op, spec, out_sizes, aux=indices)
