"""cupool.pil.resize against the installed Pillow, in every byte."""

import tracemalloc

import cupy
import numpy as np
import PIL
import pytest
import torch
from PIL import Image

import cupool
from cupool import pil
from cupool._engine.cache import cache

import layouts
from photos import MODES, WIDE_MODES, photo, picture, pillows_resize, random_box, to_pillow
from seeding import log_uniform

INSTALLED = tuple(map(int, PIL.__version__.split(".")[:2]))
VERSION = "13" if INSTALLED >= (13,) else "12.3" if INSTALLED >= (12, 2) else "11.3"
FILTERS = list(Image.Resampling)


def assert_as_pillow(backend, pixels, size, resample, box=None):
    result = backend.get(pil.resize(backend.put(pixels), size, resample, box, version=VERSION))
    case = f"{pixels.shape} with strides {pixels.strides} to {size}, {resample!r}, box {box}"
    np.testing.assert_array_equal(result, pillows_resize(pixels, size, resample, box), case, strict=True)


def check_random_cases(backend, seed, count, largest):
    random = np.random.default_rng(seed)
    for _ in range(count):
        height, width, *size = (log_uniform(random, largest) for _ in range(4))
        size = [old if random.random() < 0.1 else new for old, new in zip((width, height), size, strict=True)]
        layout = layouts.ALL[random.integers(len(layouts.ALL))] if random.random() < 0.4 else layouts.contiguous
        pixels = layout(photo(random, height, width, random.integers(1, 5)), random)
        assert_as_pillow(
            backend, pixels, size, FILTERS[random.integers(len(FILTERS))], random_box(random, width, height)
        )


def test_random_sizes_filters_boxes_and_strides(backend):
    check_random_cases(backend, seed=0, count=150 if backend.name == "cuda" else 500, largest=200)


@pytest.mark.slow
def test_many_larger_cases(backend):
    check_random_cases(backend, seed=1, count=500 if backend.name == "cuda" else 4000, largest=900)


@pytest.mark.parametrize("resample", FILTERS)
def test_ratios_whose_weights_fall_on_ties(backend, resample):
    pixels = photo(np.random.default_rng(0), 24, 48, 1)
    for size in [(24, 12), (16, 8), (32, 16), (96, 72), (3, 1536)]:
        assert_as_pillow(backend, pixels, size, resample)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((3, 9000, 3), (2, 5)),
        ((9000, 3, 3), (5, 2)),
        ((1, 1, 3), (300, 200)),
        ((700, 5, 3), (9, 33)),
        ((250, 290, 3), (1, 1)),
    ],
)
def test_extreme_ratios(backend, shape, size):
    assert_as_pillow(backend, photo(np.random.default_rng(0), *shape), size, pil.LANCZOS)


@pytest.mark.parametrize("resample", FILTERS)
def test_boxes_that_change_nothing_crop_or_are_empty(backend, resample):
    pixels = photo(np.random.default_rng(0), 9, 12, 4)
    for size, box in [
        ((12, 9), None),
        ((12, 9), (0, 0, 12.0, 9.0)),
        ((12, 9), (0, 0, 12 - 1e-9, 9)),
        ((5, 4), (2, 3, 7, 7)),
        ((5, 6), (2, 3, 7, 7)),
        ((12, 4), (0, 3, 12, 7)),
        ((3, 2), (4, 4, 4, 4)),
        ((3, 2), (12, 0, 12, 9)),
        ((3, 2), (0, 9, 12, 9)),
    ]:
        assert_as_pillow(backend, pixels, size, resample, box)
        for image in (to_pillow(pixels), to_pillow(pixels[..., :3])):
            assert pil.resize(image, size, resample, box, version=VERSION) == image.resize(size, resample, box)


@pytest.mark.parametrize("channels", [2, 4])
def test_every_value_under_every_alpha(backend, channels):
    alpha, value = np.indices((256, 256), np.uint8)
    pixels = np.stack([value] * (channels - 1) + [alpha], axis=-1)
    assert_as_pillow(backend, pixels, (255, 256), pil.BICUBIC, (1, 0, 256, 256))
    assert_as_pillow(backend, pixels, (200, 256), pil.BICUBIC)


@pytest.mark.parametrize(
    ("version", "shape", "is_vertical_first"),
    [
        ("13", (39, 20), False),
        ("13", (40, 20), True),
        ("13", (8, 4), False),
        ("12.3", (400, 4), False),
        ("12.3", (401, 4), True),
        ("11.3", (401, 4), False),
    ],
)
def test_version_decides_the_order_of_the_passes(backend, version, shape, is_vertical_first):
    pixels = photo(np.random.default_rng(0), *shape, 3)
    halfway = [(shape[1], 19), (10, shape[0])]
    vertical, horizontal = (pillows_resize(pillows_resize(pixels, size, 3), (10, 19), 3) for size in halfway)
    assert (vertical != horizontal).any()
    result = backend.get(pil.resize(backend.put(pixels), (10, 19), version=version))
    np.testing.assert_array_equal(result, vertical if is_vertical_first else horizontal)
    np.testing.assert_array_equal(pil.resize(to_pillow(pixels), (10, 19), version=version), result)


@pytest.mark.parametrize("resample", [pil.NEAREST, pil.BICUBIC])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (2, 0, 3, 1)])
def test_a_batch_keeps_its_memory_order(backend, resample, order):
    batch = layouts.arranged(photo(np.random.default_rng(0), 3 * 40, 50, 3).reshape(3, 40, 50, 3), order)
    result = backend.get(pil.resize(backend.put(batch), (70, 33), resample, version=VERSION))
    np.testing.assert_array_equal(result, [pillows_resize(each, (70, 33), resample) for each in batch])
    assert layouts.is_dense_in(result, order)


def test_a_plane_and_an_empty_batch(backend):
    pixels = photo(np.random.default_rng(0), 20, 30, 1)
    result = backend.get(pil.resize(backend.put(pixels[..., 0]), (7, 9), None, version=VERSION))
    np.testing.assert_array_equal(result, pillows_resize(pixels, (7, 9), pil.BICUBIC)[..., 0], strict=True)
    assert pil.resize(backend.put(np.zeros((0, 4, 5, 3), np.uint8)), (7, 9)).shape == (0, 9, 7, 3)


@pytest.mark.parametrize("channels", MODES)
def test_a_pil_image_gives_a_pil_image(channels):
    image = to_pillow(photo(np.random.default_rng(0), 20, 30, channels))
    image.info["dpi"] = (72, 72)
    result = pil.resize(image, (11, 1), Image.Resampling.LANCZOS, version=VERSION)
    assert result == image.resize((11, 1), Image.Resampling.LANCZOS)
    assert not result.readonly


def assert_close_to_pillow(result, image, *arguments):
    """Pillow 13 filters I;16B and I;16N in the wrong byte order, so those are held to the same values as I;16."""
    original = np.asarray(image)
    expected = np.asarray(
        (Image.fromarray(original.astype("<u2")) if image.mode in ("I;16B", "I;16N") else image).resize(*arguments)
    )
    tolerance = 2e-6 * np.abs(original).max() if image.mode == "F" else int(image.mode in WIDE_MODES)
    assert (result.shape, result.dtype.name) == (expected.shape, expected.dtype.name)
    assert np.abs(result.astype(float) - expected).max() <= tolerance, (image, arguments)


def random_arguments(random, image, largest):
    size = log_uniform(random, largest), log_uniform(random, largest)
    return size, FILTERS[random.integers(len(FILTERS))], random_box(random, *image.size)


@pytest.mark.parametrize(("count", "largest"), [(12, 80), pytest.param(60, 400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", Image.MODES)
def test_arrays_of_every_mode(backend, mode, count, largest):
    random = np.random.default_rng(list(mode.encode()))
    for _ in range(count):
        image = picture(random, mode, log_uniform(random, largest), log_uniform(random, largest))
        arguments, array = random_arguments(random, image, largest), np.asarray(image)
        array = layouts.WRITABLE[random.integers(len(layouts.WRITABLE))](array.astype(array.dtype.name), random)
        is_default = mode in ("1", "I", "I;16", "F", *MODES.values())
        result = pil.resize(backend.put(array), *arguments, mode=None if is_default else mode, version=VERSION)
        assert_close_to_pillow(backend.get(result), image, *arguments)


@pytest.fixture(params=["one block", "many blocks", "padded rows", "no memory"])
def storage(request, monkeypatch):
    """How Pillow keeps new images."""
    size, alignment = Image.core.get_block_size(), Image.core.get_alignment()
    if request.param == "no memory":
        request.getfixturevalue("copied_pixels")
    elif request.param != "one block":
        Image.core.set_block_size(4096)
        Image.core.set_alignment(64 if request.param == "padded rows" else 1)
    yield request.param
    Image.core.set_block_size(size)
    Image.core.set_alignment(alignment)


@pytest.mark.parametrize("mode", Image.MODES)
def test_pictures_of_every_mode(mode, storage):
    random = np.random.default_rng(list((mode + storage).encode()))
    for _ in range(60 if storage == "one block" else 12):
        image = picture(random, mode, log_uniform(random, 200), log_uniform(random, 200))
        arguments = random_arguments(random, image, 200)
        result = pil.resize(image, *arguments, version=VERSION)
        assert (result.mode, result.getpalette()) == (mode, image.getpalette())
        assert_close_to_pillow(np.asarray(result), image, *arguments)


@pytest.mark.parametrize("resample", [pil.NEAREST, pil.LANCZOS])
def test_a_repeated_call_reads_its_own_picture_and_gives_a_new_one(resample, storage):
    random = np.random.default_rng(0)
    pixels = photo(random, 90, 70, 4)
    images = [picture(random, "RGBA", 90, 70).resize((70, 90)) for _ in range(2)]
    # These lie in the array's memory, the second upside down, and so unlike the others.
    images += [Image.frombuffer("RGBA", (70, 90), pixels, "raw", "RGBA", 0, way) for way in (1, -1)]
    results = [pil.resize(image, (50, 41), resample, version=VERSION) for image in images]
    for image, result in zip(images, results, strict=True):
        assert result.tobytes() == image.resize((50, 41), resample).tobytes()


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "PPM"), ("RGB", "JPEG"), ("P", "BMP"), ("RGBA", "TIFF"), ("1", "PNG")]
)
def test_pictures_from_files(mode, kind, tmp_path):
    """They are lazy, and Pillow maps some of them read-only, a BMP upside down."""
    picture(np.random.default_rng(0), mode, 37, 50).save(path := tmp_path / "picture", kind)
    for _ in range(2):
        with Image.open(path) as image, Image.open(path) as same:
            result = pil.resize(image, (21, 60), version=VERSION)
            assert result == same.resize((21, 60), pil.BICUBIC)
        image.close()
        for call in (
            lambda each: pil.resize(each, (21, 60), version=VERSION),
            lambda each: cupool.preprocess([each], size=8),
        ):
            with pytest.raises(ValueError, match="closed"):
                call(image)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32"])
def test_nearest_takes_pillows_side_of_a_centre_that_lies_between_two_inputs(backend, dtype):
    """Pillow finds the centres of a 16-bit image by products, and all others by a running sum."""
    for width, new_width in [(2, 167), (2, 7), (4, 14), (6, 33), (10, 55)]:
        line = np.arange(width, dtype=dtype)[None]
        image, size = Image.fromarray(line), (new_width, 2)
        expected = image.resize(size, pil.NEAREST)
        np.testing.assert_array_equal(backend.get(pil.resize(backend.put(line), size, pil.NEAREST)), expected)
        assert pil.resize(image, size, pil.NEAREST) == expected


def test_rows_that_are_copied_one_by_one_are_those_that_pillow_picks(monkeypatch):
    monkeypatch.setattr("cupool._ops.images._FEWEST_SKIPPED_BYTES", 0)
    for height in range(30, 70, 2):
        image = Image.fromarray(np.arange(height, dtype=np.uint16)[:, None])
        with cupool.cpu_backend("numpy"):
            for size in ((1, new_height) for new_height in range(15, 30, 2)):
                assert pil.resize(image, size, pil.NEAREST) == image.resize(size, pil.NEAREST)


def test_a_picture_takes_numpys_numbers_and_keeps_its_own_pixels():
    image = picture(np.random.default_rng(0), "RGB", 9, 12)
    result = pil.resize(image, np.array([5, 4]), np.int8(2), np.float32([1.5, 0, 11, 8]), version=VERSION)
    assert result == image.resize((5, 4), 2, (1.5, 0, 11, 8))
    same = pil.resize(image, image.size)
    assert same == image
    same.paste(0, (0, 0, 12, 9))
    assert same != image


@pytest.mark.parametrize("size", [(0, 3), (3, 0), (0, 0)])
def test_an_empty_picture_is_refused(size):
    with pytest.raises(ValueError, match="height and width must be at least 1"):
        pil.resize(Image.new("RGB", size), (2, 2))


@pytest.mark.parametrize("storage", ["one block", "many blocks"], indirect=True)
def test_a_picture_is_read_and_written_in_place(storage, monkeypatch):
    image = picture(np.random.default_rng(0), "RGB", 60, 80)
    expected = image.resize((30, 20), pil.BICUBIC).tobytes()
    with monkeypatch.context() as patch:
        for copying in ("tobytes", "frombytes", "crop"):
            patch.delattr(Image.Image, copying)
        result = pil.resize(image, (30, 20), version=VERSION)
        cupool.preprocess([image], size=8)
    assert result.tobytes() == expected


@pytest.mark.parametrize("storage", ["many blocks"], indirect=True)
def test_a_picture_of_several_blocks_is_not_copied(storage):
    image = Image.new("RGB", (1000, 1500))
    for call in (lambda: pil.resize(image, (3, 2)), lambda: cupool.preprocess([image], size=8)):
        tracemalloc.start()
        try:
            call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 1000 * 1500 / 4


@pytest.mark.parametrize("storage", ["many blocks"], indirect=True)
@pytest.mark.parametrize(("mode", "resample"), [("L", pil.NEAREST), ("RGB", pil.NEAREST), ("F", pil.BICUBIC)])
def test_blocks_that_are_large_enough_for_the_kernels_of_arrays(mode, resample, storage):
    Image.core.set_block_size(2**16)
    image = picture(np.random.default_rng(0), mode, 1500, 70)
    for size in [(65, 1100), (90, 1700)]:
        assert_close_to_pillow(np.asarray(pil.resize(image, size, resample, version=VERSION)), image, size, resample)


@pytest.mark.parametrize(("mode", "resample"), [("L", pil.NEAREST), ("LA", pil.BILINEAR), ("F", pil.BILINEAR)])
@pytest.mark.parametrize("way", [1, -1], ids=["wide", "tall"])
def test_a_long_picture_goes_in_tiles(mode, resample, way):
    length = 600_001 if resample == pil.NEAREST else 150_001
    image, size = picture(np.random.default_rng(0), mode, *(2, 140_000)[::way]), (length, 3)[::way]
    assert_close_to_pillow(np.asarray(pil.resize(image, size, resample, version=VERSION)), image, size, resample)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
def test_a_narrow_picture_is_resampled_transposed_in_several_turns(mode, storage):
    image = Image.frombytes(mode, (3, 5000), np.random.default_rng(1).bytes(15_000 * len(mode)))
    for size in [(2, 3001), (7, 5000), (3, 40)]:
        assert_close_to_pillow(np.asarray(pil.resize(image, size, version=VERSION)), image, size, pil.BICUBIC)


def test_windows_too_large_for_the_ring_go_through_it_in_pieces():
    pixels = np.random.default_rng(0).integers(256, size=(1030, 2100, 4), dtype=np.uint8)
    pixels[..., 0] = np.linspace(0, 255, 2100)
    image, size = to_pillow(pixels), (2099, 2)
    assert pil.resize(image, size, version=VERSION) == image.resize(size, pil.BICUBIC)
    mirrored = pixels[:, ::-1]  # It goes through the ring, and its dense copy is read in place.
    np.testing.assert_array_equal(*(cupool.preprocess([each], size=(1, 500)) for each in (mirrored, mirrored.copy())))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("filter", ["nearest", "linear"])
def test_preprocess_reads_a_picture_as_its_array(mode, filter, storage):
    image = picture(np.random.default_rng(0), mode, 150, 170)
    options = {"size": 40, "crop": 30, "filter": filter}
    array = np.atleast_3d(image)
    np.testing.assert_array_equal(cupool.preprocess([image], **options), cupool.preprocess([array], **options))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_wide_channels_are_images_of_their_own(backend, dtype):
    batch = np.random.default_rng(0).integers(0, 60_000, (2, 9, 14, 2)).astype(dtype)
    for arguments in [((5, 11), pil.LANCZOS), ((3, 2), pil.NEAREST, (14, 0, 14, 9))]:
        result = backend.get(pil.resize(backend.put(batch), *arguments, version=VERSION))
        for n, c in np.ndindex(2, 2):
            assert_close_to_pillow(result[n, ..., c], Image.fromarray(batch[n, ..., c]), *arguments)


def test_an_overshoot_of_int32_is_clipped(backend):
    """Pillow's is undefined there."""
    step = np.repeat(np.array([[-(2**31), 2**31 - 1]], np.int32), 4, axis=1)
    result = backend.get(pil.resize(backend.put(step), (16, 1), pil.BICUBIC))[0]
    assert result[:7].tolist() == [-(2**31)] * 7
    assert result[9:].tolist() == [2**31 - 1] * 7


@pytest.mark.parametrize("mode", ["RGB", "F", "I;16", "1"])
def test_a_picture_is_copied_only_as_far_as_it_is_read(copied_pixels, mode):
    image = picture(np.random.default_rng(0), mode, 700, 2000)
    for arguments in [((9, 9), pil.LANCZOS, (900.5, 300, 930, 340)), ((40, 7), pil.NEAREST)]:
        copied_pixels.clear()
        result = pil.resize(image, *arguments, version=VERSION)
        assert 0 < sum(copied_pixels) <= 700 * 2000 / 100
        assert_close_to_pillow(np.asarray(result), image, *arguments)


def test_tensors_and_other_dlpack_arrays_keep_their_kind():
    jnp = pytest.importorskip("jax.numpy")
    pixels = photo(np.random.default_rng(0), 20, 30, 3)
    for given in (torch.from_numpy(pixels), jnp.asarray(pixels)):
        result = pil.resize(given, (11, 12), version=VERSION)
        assert type(result) is type(given)
        np.testing.assert_array_equal(result, pillows_resize(pixels, (11, 12), pil.BICUBIC))


def test_the_constants_are_pillows():
    assert all(getattr(pil, each.name) == each for each in FILTERS)


def test_new_sizes_do_not_grow_the_cache_for_ever(monkeypatch):
    monkeypatch.setattr(cache, "_capacity", 100_000)
    for width in range(1, 60):
        pil.resize(np.zeros((3, width), np.uint8), (200, 2))
    assert 0 < cache.nbytes <= 100_000


def test_a_repeated_call_only_launches(record, cold_cache):
    pixels = photo(np.random.default_rng(0), 20, 30, 3)
    pil.resize(cupy.zeros(pixels.shape, np.uint8), (11, 12), version=VERSION)
    image = cupy.asarray(pixels)
    with record() as log:
        result = pil.resize(image, (11, 12), version=VERSION)
    assert (len(log.launches), len(log.copies), len(log.synchronisations)) == (1, 0, 0)
    np.testing.assert_array_equal(result.get(), pillows_resize(pixels, (11, 12), pil.BICUBIC))


GOOD = np.zeros((4, 6, 3), np.uint8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"image": GOOD.astype(np.float64)}, TypeError, "image has dtype float64, but must have uint8"),
        ({"image": GOOD[0, 0]}, ValueError, r"image has shape \(3,\)"),
        ({"image": GOOD.transpose(2, 0, 1)}, ValueError, "last axis must be 1 to 4 channels"),
        ({"image": GOOD[:0]}, ValueError, "height and width must be at least 1"),
        ({"image": Image.new("P", (4, 4)), "mode": "L"}, ValueError, "image has mode 'P', not mode 'L'"),
        ({"mode": "CMYK"}, ValueError, "mode 'CMYK' has 4 channels of uint8, but image has 3 of uint8"),
        ({"mode": "BGR"}, ValueError, "mode 'BGR' is not one of"),
        ({"image": "photo.jpg"}, TypeError, "image is a str"),
        ({"size": 3}, TypeError, r"size 3 must be \(width, height\)"),
        ({"size": (3, 0)}, ValueError, "must be at least 1"),
        ({"size": (3, 2.0)}, TypeError, "must be made of integers"),
        ({"resample": 8}, ValueError, "resample 8 is not one of"),
        ({"resample": "bicubic"}, TypeError, "resample 'bicubic' is not one of"),
        ({"resample": pil.MKS2021, "version": "12.3"}, ValueError, "came with Pillow 13"),
        ({"version": 13}, ValueError, "version 13 is not one of '13', '12.3', '11.3'"),
        ({"box": (0, 0, 6)}, ValueError, r"must be \(left, upper, right, lower\)"),
        ({"box": (0, 0, 7, 4)}, ValueError, "right <= 6"),
        ({"box": (-1, 0, 6, 4)}, ValueError, "0 <= left"),
        ({"box": (0, 3, 6, 2)}, ValueError, "upper <= lower"),
        ({"box": (0, 0, np.nan, 1e300)}, ValueError, "left <= right"),
    ],
)
def test_bad_arguments(changes, error, message):
    for image in [GOOD] if "mode" in changes else [GOOD, to_pillow(GOOD)]:
        with pytest.raises(error, match=f"^pil.resize: .*{message}"):
            pil.resize(**{"image": image, "size": (3, 2), **changes})
