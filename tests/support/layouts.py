"""The same values in the layouts that arrays come in. Memory that a view skips holds poison."""

import numpy as np


def poisoned(shape, dtype):
    dtype = np.dtype(dtype)
    return np.full(shape, 1 if dtype.kind == "b" else 113 if dtype.kind in "iu" else np.nan, dtype)


def arranged(values, order, margin=0, step=1):
    """In memory `order`, with `margin` more elements on each side of each axis, taking every `step`-th."""
    stored = values.transpose(order)
    base = poisoned([size * abs(step) + 2 * margin for size in stored.shape], values.dtype)
    view = base[tuple(slice(margin, size - margin) for size in base.shape)][(slice(None, None, step),) * base.ndim]
    view[...] = stored
    return view.transpose(np.argsort(order))


def last_order(rank):
    return (0, *range(2, rank), 1)


def contiguous(values, random=None):
    return arranged(values, range(values.ndim))


def channels_last(values, random=None):
    return arranged(values, last_order(values.ndim))


def cropped(values, random=None):
    return arranged(values, range(values.ndim), margin=1)


def cropped_channels_last(values, random=None):
    return arranged(values, last_order(values.ndim), margin=1)


def misaligned(values, random=None):
    view = poisoned(values.size + 1, values.dtype)[1:].reshape(values.shape)
    view[...] = values
    return view


def permuted(values, random):
    return arranged(values, random.permutation(values.ndim))


def stepped(values, random):
    return arranged(values, random.permutation(values.ndim), step=2)


def reversed_(values, random=None):
    return arranged(values, range(values.ndim), step=-1)


def broadcast(values, random):
    """Read-only, and the one layout that changes the values: they repeat along an axis."""
    return np.broadcast_to(values.take([0], random.integers(values.ndim)), values.shape)


DENSE = [contiguous, channels_last]
WRITABLE = [*DENSE, cropped, cropped_channels_last, misaligned, permuted, stepped, reversed_]
ALL = [*WRITABLE, broadcast]


def for_rank(rank, choices=ALL):
    """The `choices` from `misaligned` on, if one axis leaves no channels to put last."""
    return choices if rank > 1 else choices[choices.index(misaligned) :]


def is_dense_in(array, order):
    return array.transpose(tuple(order)).flags.c_contiguous


def assert_dense_like(result, model):
    """The result has no gaps, and the axes that show an order in the model are in that order."""
    assert is_dense_in(result, np.argsort(result.strides)[::-1].tolist())
    axes = [
        axis for axis in range(model.ndim) if min(model.shape[axis], result.shape[axis]) > 1 and model.strides[axis]
    ]
    assert sorted(axes, key=lambda axis: result.strides[axis]) == sorted(
        axes, key=lambda axis: abs(model.strides[axis])
    )
