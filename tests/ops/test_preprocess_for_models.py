"""Padding, offsets, mixed pictures, bytes and patches, each against the same steps taken one at a time."""

import cupy
import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image

import cupool

import layouts
from photos import EIGHT_BIT_MODES, MODES, photo, picture, pillows_resize, to_pillow
from seeding import log_uniform

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "uint8": np.uint8}
PILLOWS = {"nearest": 0, "bilinear": 2, "bicubic": 3, "lanczos": 1}
OURS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic", "lanczos": "lanczos3", "area": "area"}


def resized(image, size, channels, filter, antialias, pillow):
    """(H, W, C) in float64."""
    image = np.atleast_3d(np.asarray(to_pillow(image).convert(MODES[channels])))
    if pillow:
        return pillows_resize(image, size[::-1], PILLOWS[filter]).astype(float)
    with cupool.cpu_backend("numpy"):
        return cupool.resize(image.astype(float), size, axes=(0, 1), filter=OURS[filter], antialias=antialias)


def new_size(shape, size=None, shorter_side=None, longer_side=None):
    if size is not None:
        return tuple(size)
    if shorter_side is None:
        return tuple(max(round(n * (longer_side / max(shape))), 1) for n in shape)
    size = [shorter_side * n // min(shape) for n in shape]
    return tuple(max(longer_side * n // max(size), 1) for n in size) if max(size) > longer_side else tuple(size)


def assert_normalised(result, pixels, options):
    """`pixels` has its channels on axis 1."""
    dtype, shape = DTYPES[options["dtype"]], (-1,) + (1,) * (pixels.ndim - 2)
    assert result.dtype == dtype
    assert result.shape == pixels.shape
    if dtype == np.uint8:
        np.testing.assert_allclose(
            result, pixels.clip(0, 255), 0, 0 if options["pillow"] else 0.502, err_msg=str(options)
        )
        return
    mean, std = (np.float32(options[name]).reshape(shape) for name in ("mean", "std"))
    if options["pillow"]:
        assert result.tobytes() == ((pixels.astype(np.float32) / 255 - mean) / std).astype(dtype).tobytes(), options
    else:
        expected = (pixels / 255 - mean) / std
        last_place = 0 if dtype == np.float32 else float(ml_dtypes.finfo(dtype).eps)
        assert (np.abs(result.astype(float) - expected) <= 5e-6 / std + last_place * np.abs(expected)).all(), options


def random_photos(random, backend, largest):
    """As they are meant, and as the call gets them, with its `channel_axis`."""
    channel_axis, meant, given = int(random.choice([-1, 0])), [], []
    for _ in range(random.integers(1, 4)):
        meant.append(photo(random, log_uniform(random, largest), log_uniform(random, largest), random.integers(1, 5)))
        array = meant[-1].transpose(2, 0, 1) if channel_axis == 0 else meant[-1]
        array = meant[-1][..., 0] if meant[-1].shape[2] == 1 and random.random() < 0.5 else array
        layout = (
            layouts.WRITABLE[random.integers(len(layouts.WRITABLE))] if random.random() < 0.4 else layouts.contiguous
        )
        is_picture = backend.name != "cuda" and random.random() < 0.25
        given.append(to_pillow(meant[-1]) if is_picture else backend.put(layout(array, random)))
    return meant, given, channel_axis


def random_options(random, channels, dtype, pillow):
    filtering = {
        "channels": channels,
        "filter": str(random.choice(list(PILLOWS if pillow else OURS))),
        "antialias": pillow or random.random() < 0.5,
        "pillow": pillow,
    }
    moments = {"mean": random.uniform(0, 1, channels), "std": random.uniform(0.1, 1, channels)}
    return filtering, {**filtering, "dtype": dtype, **({} if dtype == "uint8" else moments)}


def variants(*quick):
    """Each is a kernel to compile."""
    slow = [
        (3, "float16", True),
        (4, "float32", False),
        (2, "uint8", False),
        (1, "bfloat16", False),
        (2, "uint8", True),
    ]
    return [
        *((*each, 25, 60) for each in quick),
        *(pytest.param(*each, 25, 200, marks=pytest.mark.slow) for each in slow),
    ]


@pytest.mark.parametrize(
    ("channels", "dtype", "pillow", "count", "largest"),
    variants((3, "float32", False), (4, "bfloat16", True), (1, "uint8", False), (3, "uint8", True)),
)
def test_random_geometry(backend, channels, dtype, pillow, count, largest):
    random = np.random.default_rng([channels, count])
    for _ in range(count):
        meant, given, channel_axis = random_photos(random, backend, largest)
        filtering, options = random_options(random, channels, dtype, pillow)
        sides, each = [log_uniform(random, largest) for _ in range(4)], random.integers(1, largest, (len(meant), 2))
        sizing = [{"size": each}, {"longer_side": sides[0]}, {"shorter_side": sides[1], "longer_side": sides[0]}]
        sizing = sizing[random.integers(3)]
        boxes = [(0, image.shape[1] // 3, image.shape[0], image.shape[1] - image.shape[1] // 3) for image in meant]
        meant = [image[:, box[1] :] for image, box in zip(meant, boxes, strict=True)]
        sizes = [tuple(size) for size in each.tolist()]
        sizes = sizes if "size" in sizing else [new_size(image.shape[:2], **sizing) for image in meant]
        pad = "largest" if random.random() < 0.4 else sides[2:]
        least = np.max(sizes, axis=0) if pad == "largest" else pad
        crop = None if pad == "largest" and random.random() < 0.5 else [int(random.integers(1, n + 1)) for n in least]
        shape, fill, flip = crop or least, random.integers(0, 256, channels), random.random(len(meant)) < 0.5
        offsets = [random.integers(1 - np.array(size), shape) for size in sizes] if random.random() < 0.4 else None

        expected, places = [], []
        for n, (image, size) in enumerate(zip(meant, sizes, strict=True)):
            padded = np.maximum(size, least)
            top, left = offsets[n] if offsets else (padded - size) // 2 - np.round((padded - shape) / 2).astype(int)
            margin = int(max(*padded, *shape))
            canvas = np.tile(fill.astype(float), (size[0] + 2 * margin, size[1] + 2 * margin, 1))
            canvas[margin:-margin, margin:-margin] = resized(image, size, **filtering)
            canvas = canvas[margin - top :, margin - left :][: shape[0], : shape[1]]
            expected.append((canvas[:, ::-1] if flip[n] else canvas).transpose(2, 0, 1))
            places.append([top, shape[1] - left - size[1] if flip[n] else left, *size])

        options |= {**sizing, "boxes": boxes, "pad": pad, "fill": fill, "crop": crop, "offsets": offsets, "flip": flip}
        options |= {"channel_axis": channel_axis, "channels_last": random.random() < 0.5}
        result, placements = cupool.preprocess(given, **options, return_placements=True)
        assert placements.tolist() == places
        assert_normalised(backend.get(result), np.array(expected), options)


@pytest.mark.parametrize(
    ("channels", "dtype", "pillow", "count", "largest"), variants((3, "float32", False), (3, "float32", True))
)
def test_random_patches(backend, channels, dtype, pillow, count, largest):
    random = np.random.default_rng([channels, count])
    for number in range(count):
        meant, given, channel_axis = random_photos(random, backend, largest)
        filtering, options = random_options(random, channels, dtype, pillow)
        patch, merge, repeat = log_uniform(random, 16), *random.integers(1, 4, 2).tolist()
        sizes = random.integers(1, 4, (len(meant), 2)) * patch * merge
        if number == 0:  # a ratio too large for a tile
            meant, channel_axis, patch, sizes = [photo(random, 3, 30_000, 3)], -1, 2, np.array([[4, 2]]) * merge
            given = [backend.put(meant[0])]
        rows = []
        for image, size in zip(meant, sizes.tolist(), strict=True):
            pixels, side = resized(image, tuple(size), **filtering).transpose(2, 0, 1), patch * merge
            for down, across, *within in np.ndindex(size[0] // side, size[1] // side, merge, merge):
                top, left = down * side + within[0] * patch, across * side + within[1] * patch
                rows.append(np.stack([pixels[:, top : top + patch, left : left + patch]] * repeat, axis=1))
        expected = np.array(rows)
        if number % 3 == 1:
            layout = layouts.WRITABLE[random.integers(len(layouts.WRITABLE))]
            options["out"] = backend.put(layout(np.zeros((len(rows), rows[0].size), DTYPES[dtype]), random))
        result = cupool.preprocess_patches(
            given, sizes, patch, merge=merge, repeat=repeat, channel_axis=channel_axis, **options
        )
        assert result.shape == (len(rows), rows[0].size)
        assert_normalised(backend.get(result).reshape(expected.shape), expected, options)


@pytest.mark.parametrize("channels", MODES)
def test_pictures_of_every_mode_are_converted_as_pillow_converts_them(channels):
    random = np.random.default_rng(0)
    pictures = [picture(random, mode, 9, 12) for mode in EIGHT_BIT_MODES]
    pictures[EIGHT_BIT_MODES.index("P")].info["transparency"] = 3
    steps = [{"La": "LA", "LAB": "RGB"}.get(each.mode) for each in pictures]
    converted = [
        (each.convert(step) if step else each).convert(MODES[channels])
        for each, step in zip(pictures, steps, strict=True)
    ]
    result = cupool.preprocess(pictures, size=(5, 7), channels=channels, dtype="uint8", pillow=True)
    expected = [np.atleast_3d(np.asarray(each.resize((7, 5), 2))).transpose(2, 0, 1) for each in converted]
    np.testing.assert_array_equal(result, expected)


GREY, RGB, RGBA = (np.zeros((8, 12, channels), np.uint8) for channels in (1, 3, 4))


@pytest.mark.parametrize(
    ("images", "options", "channels"),
    [
        ([GREY, GREY[..., 0], Image.new("1", (12, 8))], {}, 1),
        ([RGBA, Image.new("RGBa", (12, 8))], {}, 4),
        ([Image.new("CMYK", (12, 8))], {}, 3),
        ([Image.new("P", (12, 8))], {}, 3),
        ([GREY, RGBA], {}, 3),
        ([GREY], {"mean": (0.5, 0.5, 0.5)}, 3),
        ([RGBA], {"std": (1, 1, 1)}, 3),
        ([RGB], {"mean": [0.5]}, 3),
        ([RGB], {"out": np.empty((1, 1, 8, 12), np.float32)}, 1),
        ([RGB], {"channels": 2}, 2),
    ],
)
def test_the_results_channels(images, options, channels):
    assert cupool.preprocess(images, **options).shape[1] == channels


@pytest.mark.parametrize(("channel_axis", "axes"), [(-1, (0, 1, 2, 3)), (0, (0, 3, 1, 2)), (1, (0, 3, 1, 2))])
def test_a_clip_is_its_frames(backend, channel_axis, axes):
    clip = photo(np.random.default_rng(0), 3 * 10, 14, 3).reshape(3, 10, 14, 3)
    options = {"longer_side": 9, "pad": 9, "fill": 114, "flip": [True, False, True]}
    expected = backend.get(cupool.preprocess([backend.put(frame) for frame in clip], **options))
    result = cupool.preprocess(backend.put(clip.transpose(axes).copy()), channel_axis=channel_axis, **options)
    np.testing.assert_array_equal(backend.get(result), expected)


def test_a_centred_crop_may_hold_only_padding(backend):
    result = cupool.preprocess([backend.put(RGB[:1, :1])], pad=4, crop=1, fill=255)
    assert backend.get(result).ravel().tolist() == [1, 1, 1]


@pytest.mark.parametrize("resample", Image.Resampling)
def test_pillows_constants_without_its_rounding(backend, resample):
    pixels = photo(np.random.default_rng(0), 20, 30, 3)
    planes = [
        Image.fromarray(plane.astype(np.float32)).resize((12, 8), resample) for plane in pixels.transpose(2, 0, 1)
    ]
    result = cupool.preprocess([backend.put(pixels)], size=(8, 12), filter=resample, std=1 / 255)
    np.testing.assert_allclose(backend.get(result)[0], np.array(planes), rtol=0, atol=5e-6 * 255)


def test_a_picture_is_copied_only_as_far_as_it_is_read(copied_pixels):
    pixels = photo(np.random.default_rng(0), 600, 6000, 3)
    for options in ({"crop": 20}, {"size": 20, "boxes": [(50, 70, 90, 80)]}, {"size": 6, "filter": "nearest"}):
        copied_pixels.clear()
        np.testing.assert_array_equal(*(cupool.preprocess([each], **options) for each in (to_pillow(pixels), pixels)))
        assert 0 < sum(copied_pixels) <= 600 * 6000 / 100


@pytest.mark.parametrize("count", [2, 12])
def test_a_letterbox_writes_each_byte_once_in_two_launches(record, count):
    """The margins and the photos start at multiples of a sector, so that no sector is shared."""
    images = [cupy.zeros((32 + 16 * (n % 2), 64, 3), np.uint8) for n in range(count)]
    with record(costs=True) as log:
        result = cupool.preprocess(images, longer_side=32, pad=(32, 48))
    assert len(log.launches) == 2
    assert sum(launch.costs.sectors_stored for launch in log.launches) * 32 == result.nbytes


def test_empty_batches():
    batch, placements = cupool.preprocess([], longer_side=8, pad=8, offsets=[], return_placements=True)
    assert (batch.shape, placements.shape) == ((0, 3, 8, 8), (0, 4))
    assert cupool.preprocess_patches([], [], 14, repeat=2).shape == (0, 1176)


def test_placements_come_with_a_repeated_call_on_tensors():
    clip = torch.zeros(2, 4, 8, 3, dtype=torch.uint8)
    for _ in range(3):
        batch, placements = cupool.preprocess(clip, pad=8, return_placements=True)
        assert (type(batch), placements.tolist()) == (torch.Tensor, [[2, 0, 4, 8]] * 2)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"images": [RGB, RGB.transpose(2, 0, 1)]}, ValueError, r"images\[1\] has shape \(3, 8, 12\).*channel_axis=0"),
        ({"channel_axis": 0}, ValueError, r"images\[0\] .* 1 to 4 channels on its first axis"),
        ({"channel_axis": 1}, ValueError, "channel_axis 1 must be -1 for"),
        (
            {"images": [RGB, Image.new("I;16", (4, 4))]},
            ValueError,
            r"images\[1\] has mode 'I;16', which is not an 8-bit",
        ),
        ({"images": [RGB, Image.new("L", (0, 4))]}, ValueError, r"images\[1\] .* at least 1"),
        ({"size": [(4, 4)]}, ValueError, "size has 1 entries, but there are 2 images"),
        ({"size": [(4, 4), (4, 0)]}, ValueError, r"size\[1\] \(4, 0\) must be at least 1"),
        ({"size": [(4, 4), (4, 4, 4)]}, ValueError, r"size\[1\] .* must be a pair"),
        ({"size": [(4, 4), (4, 5)]}, ValueError, r"images\[1\] comes to size \(4, 5\), but images\[0\] to \(4, 4\)"),
        ({"longer_side": 4}, ValueError, "size 4 and longer_side 4 cannot both be given"),
        (
            {"size": 2, "pad": 3, "crop": 4},
            ValueError,
            r"images\[0\] comes to size \(3, 3\), which is smaller than crop",
        ),
        ({"pad": "max"}, ValueError, "pad 'max' must be 'largest'"),
        ({"fill": 256}, ValueError, "fill 256 must be a pixel"),
        ({"fill": (1, 2)}, ValueError, "fill .* has 2 entries"),
        ({"offsets": [(0, 0), (0, 0.5)]}, TypeError, r"offsets\[1\] .* integers"),
        ({"offsets": [(0, 0), (0, -4)], "pad": 4}, ValueError, r"offsets\[1\] \(0, -4\), images\[1\] .* lies outside"),
        ({"offsets": [(0, 0), (1, 0)]}, ValueError, r"offsets\[1\] \(1, 0\), images\[1\] .* give a pad"),
        ({"channels": 5}, ValueError, "channels 5 must be 1 to 4"),
        ({"dtype": "uint8", "mean": 0.5}, ValueError, "dtype uint8 .* takes no mean"),
        ({"antialias": False, "pillow": True}, ValueError, "antialias False cannot go with pillow=True"),
        ({"filter": 9}, ValueError, "filter 9 is not one of"),
    ],
)
def test_bad_arguments_write_nothing(changes, error, message):
    out = np.full((2, 3, 4, 4), 7, np.float32)
    with pytest.raises(error, match=f"^preprocess: .*{message}"):
        cupool.preprocess(**{"images": [RGB, RGB], "size": 4, "out": out, **changes})
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sizes": [(4, 4), (4, 6)]}, r"sizes\[1\] \(4, 6\) must be multiples of patch \* merge, which is 4"),
        ({"sizes": [(4, 4)]}, "sizes has 1 entries, but there are 2 images"),
        ({"sizes": 8}, r"out has shape \(8, 12\), but must have \(32, 12\)"),
        ({"patch": 0}, "patch 0 must be at least 1"),
        ({"repeat": 0}, "repeat 0 must be at least 1"),
        ({"images": [RGB, RGB[:0]]}, r"images\[1\] .* at least 1"),
    ],
)
def test_bad_patches_write_nothing(changes, message):
    out = np.full((8, 12), 7, np.float32)
    with pytest.raises(ValueError, match=f"^preprocess_patches: .*{message}"):
        cupool.preprocess_patches(**{"images": [RGB, RGB], "sizes": 4, "patch": 2, "merge": 2, "out": out, **changes})
    assert (out == 7).all()
