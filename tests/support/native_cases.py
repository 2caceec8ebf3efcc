"""Random arrays for the extension's steps, and the check of a step against the NumPy back end.

Every array touches an unreadable page, and has filler in its gaps that must be neither used nor changed. Without the
extension, importing this skips the test module.
"""

import ctypes
import dataclasses
import mmap
import os
from typing import NamedTuple

import numpy as np
import pytest

from cupool._backends import native
from cupool._backends import numpy as plain
from cupool._base.dtypes import FLOATS, STORAGE, decode, encode
from cupool._base.layout import AuxAxis, Axis, Geometry
from cupool._tables.taps import Taps

from seeding import log_uniform, pick

if not native.is_built() and not os.environ.get("CI"):
    pytest.skip("the C++ extension is not built", allow_module_level=True)

from cupool._backends.native import _extension

FILLER = 0xFF  # a NaN in every float type
PROT_NONE = 0
LAST_PLACE = {"float16": 2**-10, "bfloat16": 2**-7}
CHANNELS = [1, 1, 1, 1, 2, 3, 3, 4, 5, 8, 17, 20, 64, 70, 130]

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded_bytes(rng, size):
    """Filler that starts or ends at a page which cannot be touched."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inner):
        assert mprotect(pages.ctypes.data + offset, mmap.PAGESIZE, PROT_NONE) == 0
    start = mmap.PAGESIZE + pick(rng, [0, inner - size])
    memory = pages[start : start + size]
    memory[...] = FILLER
    return memory


def random_view(rng, shape, dtype, is_plain):
    """An array and its memory. Unless plain, it may be cropped, stepped, reversed, permuted or misaligned."""
    itemsize = STORAGE[dtype].itemsize
    order = rng.permutation(len(shape)) if not is_plain and rng.random() < 0.3 else range(len(shape))
    strides, stride = [0] * len(shape), itemsize
    for axis in reversed(order):
        step, margin = (1, 0) if is_plain else (pick(rng, [1, 1, 1, 1, -1, 2]), pick(rng, [0, 0, 1, 3]))
        strides[axis] = stride * step
        stride *= shape[axis] * abs(step) + margin
    reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    misalignment = 0 if is_plain else pick(rng, [0, 1])
    memory = guarded_bytes(rng, sum(map(abs, reach)) + itemsize + misalignment)
    start = misalignment - sum(min(offset, 0) for offset in reach)
    return np.ndarray(shape, STORAGE[dtype], memory, start, strides), memory


def random_values(rng, shape, dtype, with_nans):
    storage = STORAGE[dtype]
    if dtype not in FLOATS:
        return rng.integers(np.iinfo(storage).min, np.iinfo(storage).max, shape, storage, endpoint=True)
    values = rng.random(shape, np.float32 if dtype != "float64" else np.float64) * 200 - 50
    if with_nans:
        values.flat[rng.integers(values.size, size=4)] = [np.inf, -np.inf, np.inf, np.nan]
    return encode(values, dtype)


def geometry_of(source, target, source_dtype, target_dtype):
    strides = [[stride // array.itemsize for stride in array.strides] for array in (source, target)]
    *batch, rows, columns, channels = map(Axis, source.shape, target.shape, *strides)
    return Geometry(tuple(batch), rows, columns, channels, source_dtype, target_dtype)


def in_float64(primitive, values, target_shape, arguments):
    result = np.empty(target_shape)
    getattr(plain, primitive)(geometry_of(values, result, "float64", "float64"), *arguments).run(
        values, result, None, 0
    )
    return result


class Case(NamedTuple):
    primitive: str
    arguments: tuple
    source: np.ndarray
    target: np.ndarray
    target_memory: np.ndarray
    geometry: Geometry

    def run(self, instruction_set):
        """Returns the name of the method."""
        arguments = [native._arrays(value) if isinstance(value, Taps) else value for value in self.arguments]
        prepare = getattr(_extension, self.primitive)
        run, _, scratch_size, method = prepare(instruction_set, native._sized(self.geometry), *arguments)
        self.target_memory[...] = FILLER
        run(self.source, self.target, np.full(scratch_size, FILLER, np.uint8) if scratch_size else None, 0)
        return method

    def check(self, instruction_set):
        method = self.run(instruction_set)
        result = self.target.copy()
        label = f"{method}: {self.geometry}"
        self.target[...] = np.full(result.itemsize, FILLER, np.uint8).view(result.dtype)
        assert (self.target_memory == FILLER).all(), label
        if self.primitive == "gather":
            rows, columns = self.arguments
            assert np.array_equal(result, self.source[..., rows[:, None], columns, :]), label
        else:
            self.check_sums(decode(result, self.geometry.target_dtype).astype(np.float64), label)
        return method

    def check_sums(self, result, label):
        dtype = self.geometry.target_dtype
        values = decode(self.source, self.geometry.source_dtype).astype(np.float64)
        expected = in_float64(self.primitive, values, result.shape, self.arguments)
        absolute = [
            dataclasses.replace(value, weights=abs(value.weights)) if isinstance(value, Taps) else abs(value)
            for value in self.arguments
        ]
        largest = np.full((*values.shape[-3:-1], 1), np.abs(values[np.isfinite(values)]).max(initial=0))
        scale = in_float64(self.primitive, largest, (*result.shape[-3:-1], 1), absolute)
        tolerance = (1e-10 if dtype == "float64" else 2e-6) * scale
        if dtype not in FLOATS:
            expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            tolerance = 0.5 + np.maximum(0.1, tolerance)
        is_finite = np.isfinite(expected)
        assert np.array_equal(result[~is_finite], expected[~is_finite], equal_nan=True), label
        result, expected = np.where(is_finite, result, 0), np.where(is_finite, expected, 0)
        if dtype in LAST_PLACE:
            tolerance = tolerance + np.maximum(LAST_PLACE[dtype] * np.abs(expected), 2**-24)
        assert (np.abs(result - expected) <= tolerance).all(), label


def make_case(rng, primitive, arguments, source_shape, target_shape, dtypes):
    is_plain = rng.random() < 0.6
    source, _ = random_view(rng, source_shape, dtypes[0], is_plain or rng.random() < 0.3)
    with_nans = dtypes[1] in FLOATS and rng.random() < 0.4
    source[...] = random_values(rng, source_shape, dtypes[0], with_nans)
    if not is_plain and rng.random() < 0.2:
        source = np.broadcast_to(source[(slice(None),) * rng.integers(source.ndim) + (slice(1),)], source_shape)
    source.flags.writeable = False
    target, memory = random_view(rng, target_shape, dtypes[1], is_plain or rng.random() < 0.5)
    return Case(primitive, arguments, source, target, memory, geometry_of(source, target, *dtypes))


def random_batch(rng, room):
    batch = []
    for _ in range(rng.integers(3)):
        batch.append(log_uniform(rng, max(min(room, 40), 1)))
        room //= batch[-1]
    return batch


def case_of_tables(rng, batch, rows, columns, channels, dtypes):
    shapes = (*batch, rows.in_size, columns.in_size, channels), (*batch, rows.out_size, columns.out_size, channels)
    return make_case(rng, "apply_tables", (rows, columns), *shapes, dtypes)


each_instruction_set = pytest.mark.parametrize("instruction_set", _extension.instruction_sets())


def axes_of(source, target, aux):
    strides = [[stride // array.itemsize for stride in array.strides] for array in (source, target, aux)]
    return tuple(map(AuxAxis, source.shape, target.shape, *strides))


def filler_like(array):
    return np.full(array.itemsize, FILLER, np.uint8).view(array.dtype)


def as_float64(array, dtype):
    with np.errstate(invalid="ignore"):
        return decode(array, dtype).astype(np.float64)


def assert_close(result, expected, scale, dtype, label):
    result, is_finite = as_float64(result, dtype), np.isfinite(expected)
    assert np.array_equal(result[~is_finite], expected[~is_finite], equal_nan=True), label
    tolerance = (1e-10 if dtype == "float64" else 2e-6) * scale[is_finite]
    if dtype in LAST_PLACE:
        tolerance += np.maximum(LAST_PLACE[dtype] * np.abs(expected[is_finite]), 2**-24)
    assert (np.abs(result[is_finite] - expected[is_finite]) <= tolerance).all(), label
