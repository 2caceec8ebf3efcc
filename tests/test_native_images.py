"""Each instruction set's image kernels against the NumPy back end, on arrays that touch an unreadable page."""

import numpy as np
import pytest
from test_native_kernels import choose, instruction_set, random_view, restore_thread_count  # noqa: F401

import cupool
from cupool._backends import native

from photos import log_uniform, photo, random_box


@pytest.fixture(autouse=True)
def use_instruction_set(instruction_set, monkeypatch):  # noqa: F811
    monkeypatch.setattr(native, "_instruction_set", instruction_set)


def guarded_photo(rng, channels, largest):
    shape = log_uniform(rng, largest), log_uniform(rng, largest), channels
    view, _ = random_view(rng, shape, "uint8", is_plain=rng.random() < 0.6)
    view[...] = photo(rng, *shape)
    return view


def test_pillows_bytes():
    rng = np.random.default_rng(0)
    for _ in range(300):
        image = guarded_photo(rng, int(rng.integers(1, 5)), 300)
        size, box = [log_uniform(rng, 300) for _ in range(2)], random_box(rng, *image.shape[1::-1])
        arguments = image, size, choose(rng, list(cupool.pil.Resampling)), box
        with cupool.cpu_backend("numpy"):
            expected = cupool.pil.resize(*arguments)
        np.testing.assert_array_equal(cupool.pil.resize(*arguments), expected)


def test_batches():
    rng = np.random.default_rng(1)
    for _ in range(150):
        channels, size = int(rng.integers(1, 5)), [log_uniform(rng, 150) for _ in range(2)]
        images = [guarded_photo(rng, channels, 200) for _ in range(2)]
        dtype, pillow = choose(rng, ["float32", "float16"]), rng.random() < 0.5
        options = {"size": size, "flip": [True, False], "filter": "cubic", "dtype": dtype, "pillow": pillow}
        order = choose(rng, [(0, 1, 2, 3), (0, 2, 3, 1)])
        stored, _ = random_view(rng, [(2, channels, *size)[axis] for axis in order], dtype, is_plain=True)
        out = cupool.preprocess(images, **options, out=stored.transpose(np.argsort(order)))
        with cupool.cpu_backend("numpy"):
            expected = cupool.preprocess(images, **options)
        tolerance = 0 if pillow else 2e-6 if dtype == "float32" else 2**-10
        np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("pillow", [False, True])
def test_every_thread_count_gives_the_same_bits(pillow):
    rng = np.random.default_rng(2)
    images = [photo(rng, *size, 4) for size in [(300, 500), (700, 200), (90, 100)]]
    results = set()
    for threads in (1, 2, 7):
        native.set_num_threads(threads)
        results.add(cupool.preprocess(images, size=(203, 150), filter="lanczos3", pillow=pillow).tobytes())
    assert len(results) == 1
