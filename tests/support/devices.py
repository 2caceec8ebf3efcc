"""Move test data to where a back end wants it, keeping its strides and the memory around it."""

import cupy
import numpy as np


def base_of(view):
    while isinstance(view.base, np.ndarray):
        view = view.base
    return view


class Cpu:
    xp = np

    def __init__(self, name):
        self.name = name

    def put(self, view):
        return view

    def get(self, array):
        assert type(array) is np.ndarray
        return array


class Cuda:
    name = "cuda"
    xp = cupy

    def put(self, view):
        if view.size == 0:
            return cupy.empty(view.shape, view.dtype)
        base = base_of(view)
        memory = cupy.asarray(base.ravel("K").view(np.uint8))
        return cupy.ndarray(view.shape, view.dtype, memory.data + (view.ctypes.data - base.ctypes.data), view.strides)

    def get(self, array):
        """Without a kernel of CuPy's, each of which costs a compilation."""
        assert type(array) is cupy.ndarray
        if array.size == 0:
            return np.empty(array.shape, array.dtype)
        reach = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(min(offset, 0) for offset in reach)
        span = sum(map(abs, reach)) + array.itemsize
        memory = cupy.ndarray((span,), np.uint8, array.data - before).get()
        return np.ndarray(array.shape, array.dtype, memory, before, array.strides)
