"""Lists of images on CUDA: tables that the device builds with the host's bits, and launches that batches share."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

import cupool
from cupool._backends.cuda.ragged import image_taps
from cupool._engine.cache import cache

import simulated_gpu
from photos import photo
from seeding import seeded

FILTERS = [*((name, False) for name in ("linear", "cubic", "lanczos3", "lanczos5")), ("linear", True), ("cubic", True)]


def builds_tables(log):
    return any("image_taps" in launch.name for launch in log.launches)


@pytest.mark.parametrize(("filter", "pillow"), FILTERS)
def test_the_result_has_the_same_bits(gpu, record, monkeypatch, cold_cache, filter, pillow):
    random = seeded(filter, pillow)
    # Whole ratios, an axis that stays, axes shorter than the filter, both orders of passes, and a ratio with no tile.
    sides = [(24, 48), (12, 70), (1, 2), (90, 17), (14, 28), (2, 5000), *random.integers(3, 60, (4, 2)).tolist()]
    images = [gpu.put(photo(random, *each, 3)) for each in sides]
    boxes, flip = [None] * 4 + [(1, 2, 11, 23)] + [None] * 5, random.random(len(sides)) < 0.5
    framings = [{"size": 12, "boxes": boxes, "flip": flip}, {"size": (30, 19), "crop": 9, "antialias": pillow}]
    for options in framings:
        results = []
        for fewest in 0, 2**30:
            monkeypatch.setattr(image_taps, "_FEWEST_WORDS", fewest)
            with record() as log:
                results.append(cupool.preprocess(images, filter=filter, pillow=pillow, **options))
            assert builds_tables(log) == (fewest == 0)
            cache.clear()
        np.testing.assert_array_equal(*map(gpu.get, results))


def test_a_long_list_uploads_no_weights(record):
    images = [cupy.empty((300 + n, 500 - n, 3), np.uint8) for n in range(32)]
    with simulated_gpu.only_blocks(lambda _: ()), cupy.cuda.Stream() as stream, record() as log:
        cupool.preprocess(images, shorter_side=256, crop=224)
    assert builds_tables(log) and [launch.stream for launch in log.launches] == [stream.ptr] * 2
    assert len(log.copies) == 1 and not log.synchronisations


def test_a_graph_builds_them_when_it_is_replayed(gpu, record, monkeypatch):
    monkeypatch.setattr(image_taps, "_FEWEST_WORDS", 0)
    random, graphs = np.random.default_rng(0), []
    images = [cupy.zeros((8, 8, 3), np.uint8) for _ in range(2)]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for options in {"filter": "linear"}, {"filter": "cubic", "antialias": False}:
            out = cupool.preprocess(images, size=4, **options)
            stream.begin_capture()
            cupool.preprocess(images, size=4, out=out, **options)
            graphs.append((stream.end_capture(), out, options))
        for image in images:
            image.set(photo(random, *image.shape))
        for graph, out, options in graphs:
            with record() as log:
                graph.launch(stream)
            assert builds_tables(log)
            np.testing.assert_array_equal(gpu.get(out), gpu.get(cupool.preprocess(images, size=4, **options)))


def test_batches_that_share_their_launches_keep_their_own_photos_and_options(gpu, monkeypatch):
    monkeypatch.setattr(image_taps, "_FEWEST_WORDS", 0)
    changes = [{}, {"mean": 0.5}, {"std": 0.5}, {"fill": 9}, {"channels_last": True}, {"filter": "cubic"}]

    def check(number):
        random = np.random.default_rng(number)
        images = [photo(random, *random.integers(20, 24, 2), 3) for _ in range(3)]
        options = {"size": (6, 8), "pad": 8, "pillow": True, **changes[number % len(changes)]}
        with cupy.cuda.Stream(non_blocking=True):
            result = gpu.get(cupool.preprocess([gpu.put(each) for each in images], **options))
        np.testing.assert_array_equal(result, cupool.preprocess(images, **options))

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, range(4 * len(changes))))
