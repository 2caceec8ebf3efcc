"""cupool.preprocess against Pillow in every bit, and against float64 without it."""

import cupy
import ml_dtypes
import numpy as np
import pytest
import torch

import cupool
from cupool._engine.cache import cache

import layouts
from photos import photo, pillows_resize, to_pillow
from seeding import log_uniform

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
PILLOWS = {"nearest": 0, "linear": 2, "cubic": 3, "lanczos3": 1, cupool.pil.BOX: 4, cupool.pil.HAMMING: 5}
FILTERS = ["nearest", "linear", "cubic", "lanczos3", "lanczos5", "area"]
# The largest sum of an output's absolute weights over both axes: a bound for any filter, and 1 without negative lobes.
GAIN = {"nearest": 1, "linear": 1, "area": 1, "cubic": 1.6, "lanczos3": 2.4, "lanczos5": 3.2}


def expected_pixels(image, resize, box=None, flip=False, size=None, shorter_side=None, crop=None):
    if box is not None:
        image = image[box[0] : box[0] + box[2], box[1] : box[1] + box[3]]
    if shorter_side:
        size = [shorter_side * side // min(image.shape[:2]) for side in image.shape[:2]]
    image = resize(image, size or image.shape[:2])
    if crop:
        top, left = (round((side - kept) / 2) for side, kept in zip(image.shape, crop, strict=False))
        image = image[top : top + crop[0], left : left + crop[1]]
    return (image[:, ::-1] if flip else image).transpose(2, 0, 1)


def random_call(random, channels, largest):
    images, boxes = [], []
    for _ in range(random.integers(1, 5)):
        height = log_uniform(random, largest)
        width = max(int(height * random.uniform(0.4, 2.5)), 1)
        images.append(layouts.ALL[random.integers(len(layouts.ALL))](photo(random, height, width, channels), random))
        extents = [int(random.integers((side + 1) // 2, side + 1)) for side in (height, width)]
        boxes.append((random.integers(height - extents[0] + 1), random.integers(width - extents[1] + 1), *extents))
    sides = [log_uniform(random, largest // 2) for _ in range(2)]
    crop = [int(random.integers(1, min(sides) + 1)) for _ in range(2)]
    sizing = [{"size": sides}, {"size": sides, "crop": crop}, {"shorter_side": sides[0], "crop": crop}]
    options = {
        "boxes": boxes if random.random() < 0.5 else None,
        "flip": random.random(len(images)) < 0.5,
        "mean": random.uniform(0, 1, channels),
        "std": random.uniform(0.1, 1, channels),
        "channels_last": random.random() < 0.5,
    }
    return images, sizing[random.integers(3)], options


def run_and_expect(backend, images, sizing, options, resize):
    result = backend.get(cupool.preprocess([backend.put(image) for image in images], **sizing, **options))
    assert layouts.is_dense_in(result, (0, 2, 3, 1) if options["channels_last"] else (0, 1, 2, 3))
    each = zip(images, options["boxes"] or [None] * len(images), options["flip"], strict=True)
    return result, np.stack([expected_pixels(image, resize, box, flip, **sizing) for image, box, flip in each])


def check_with_pillow(backend, images, sizing, options, filter, dtype):
    options = {**options, "filter": filter, "dtype": dtype, "pillow": True}
    result, pixels = run_and_expect(
        backend, images, sizing, options, lambda image, size: pillows_resize(image, tuple(size[::-1]), PILLOWS[filter])
    )
    mean, std = (np.float32(options[name]).reshape(-1, 1, 1) for name in ("mean", "std"))
    expected = ((pixels.astype(np.float32) / 255 - mean) / std).astype(DTYPES[dtype])
    assert result.dtype == expected.dtype
    assert result.tobytes() == expected.tobytes(), (sizing, options)


def check_with_float64(backend, images, sizing, options, filter, dtype):
    def resize(image, size):
        with cupool.cpu_backend("numpy"):
            return cupool.resize(image.astype(np.float64), size, axes=(0, 1), filter=filter)

    result, pixels = run_and_expect(backend, images, sizing, {**options, "filter": filter, "dtype": dtype}, resize)
    mean, std = (np.reshape(options[name], (-1, 1, 1)) for name in ("mean", "std"))
    expected = (pixels / 255 - mean) / std
    last_place = 0 if dtype == "float32" else float(ml_dtypes.finfo(DTYPES[dtype]).eps)
    tolerance = 2e-6 * GAIN.get(filter, 1) / std + last_place * np.abs(expected)
    assert result.dtype == DTYPES[dtype]
    assert (np.abs(result.astype(np.float64) - expected) <= tolerance).all(), (sizing, options, filter)


# Each pair of these is a kernel to compile.
QUICK = [(3, "float32"), (4, "bfloat16"), (1, "float16")]
VARIANTS = [
    pytest.param(channels, dtype, *((20, 120) if is_quick else (40, 600)), marks=[] if is_quick else [pytest.mark.slow])
    for channels in (1, 2, 3, 4)
    for dtype in DTYPES
    for is_quick in {False, (channels, dtype) in QUICK}
]


@pytest.mark.parametrize(("channels", "dtype", "count", "largest"), VARIANTS)
@pytest.mark.parametrize(("check", "filters"), [(check_with_pillow, list(PILLOWS)), (check_with_float64, FILTERS)])
def test_random_batches(backend, check, filters, channels, dtype, count, largest):
    random = np.random.default_rng([channels, count])
    for number in range(count):
        check(backend, *random_call(random, channels, largest), filters[number % len(filters)], dtype)


PLAIN = {"boxes": None, "mean": 0.5, "std": 0.25, "channels_last": False}


def ramp(random, height, width, channels):
    return np.linspace(0, 255, height * width * channels).astype(np.uint8).reshape(height, width, channels)


@pytest.mark.parametrize(
    ("check", "filter", "make"),
    [(check_with_pillow, "linear", photo), (check_with_float64, "linear", ramp), (check_with_float64, "area", photo)],
)
def test_extreme_ratios_beside_ordinary_ones(backend, check, filter, make):
    random = np.random.default_rng(0)
    images = [make(random, *size, 3) for size in [(2, 30_000), (20, 20), (30_000, 2), (1, 1), (2, 3)]]
    check(backend, images, {"size": (2, 3)}, {**PLAIN, "flip": [True] * 5}, filter, "float32")


def stripes(random, height, width, channels):
    """Black and white in turns of a few pixels, which no rounding of the weights can average out."""
    periods = random.integers(1, 4, channels)
    return (np.indices((height, width)).sum(axis=0)[..., None] // periods % 2 * 255).astype(np.uint8)


def white(random, height, width, channels):
    return np.full((height, width, channels), 255, np.uint8)


@pytest.mark.parametrize("make", [photo, stripes, white])
@pytest.mark.parametrize(("filter", "support"), [("area", 0.5), ("linear", 1), ("lanczos5", 5)])
def test_runs_of_any_length_meet_the_tolerance(backend, filter, support, make):
    random = np.random.default_rng(0)
    sides = [int(taps * 12 / (2 * support)) for taps in (33, 101, 253, 259, 701)]
    for size in [(12, 1), (1, 12)]:
        images = [make(random, *((side, 2) if size[0] > 1 else (2, side)), 3) for side in sides]
        check_with_float64(backend, images, {"size": size}, {**PLAIN, "flip": [False] * 5}, filter, "float32")


def test_a_users_filter(backend):
    random = np.random.default_rng(0)
    images = [photo(random, *size, 3) for size in [(40, 30), (9, 11)]]
    gaussian = cupool.Filter(lambda distance: np.exp(-2 * distance**2), 1.7)
    check_with_float64(backend, images, {"size": (16, 12)}, {**PLAIN, "flip": [False, True]}, gaussian, "float32")


def test_a_filter_whose_weights_are_large(backend):
    images = [photo(np.random.default_rng(0), *size, 3) for size in [(40, 30), (9, 11)]]
    sharp = cupool.Filter(lambda distance: np.where(np.abs(distance) <= 0.5, 9.0, -3.0), 1.5)
    result = cupool.preprocess([backend.put(image) for image in images], size=(16, 12), filter=sharp, std=1 / 255)
    expected = [cupool.resize(image.astype(float), (16, 12), axes=(0, 1), filter=sharp) for image in images]
    assert np.abs(expected).max() > 1000
    np.testing.assert_allclose(backend.get(result).transpose(0, 2, 3, 1), expected, rtol=0, atol=2e-6 * 255 * 25)


def test_a_users_filter_is_evaluated_once_for_each_table(backend):
    calls = []
    counted = cupool.Filter(lambda distance: calls.append(1) or np.exp(-(distance**2)), 2)
    for count in (1, 2, 3, 3):
        cupool.preprocess([backend.put(np.zeros((9, 11, 3), np.uint8))] * count, size=4, filter=counted)
    assert len(calls) == 2


@pytest.mark.parametrize("dtype", ["f4", np.float32, np.dtype("float32"), torch.float32, "single"])
def test_every_spelling_of_a_dtype(dtype):
    assert cupool.preprocess([np.zeros((3, 3, 3), np.uint8)], dtype=dtype).dtype == np.float32


IMAGE_CALLS = {
    "list": lambda x: cupool.preprocess([x, x[:9]], size=4),
    "array": lambda x: cupool.preprocess(x[None], size=4),
    "pil": lambda x: cupool.pil.resize(x, (4, 5), cupool.pil.LANCZOS),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_a_trace_is_refused(name):
    x = torch.from_numpy(photo(np.random.default_rng(0), 12, 10, 3))
    IMAGE_CALLS[name](x)  # a repeated call must notice the tracer too
    with pytest.raises(TypeError, match="cannot be traced"):
        torch.jit.trace(IMAGE_CALLS[name], x)


@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_a_compiled_function_breaks_its_graph(name):
    compiled = torch.compile(lambda x: IMAGE_CALLS[name](x // 2) + 1, backend="eager")
    for height in (12, 13, 14):
        x = torch.from_numpy(photo(np.random.default_rng(height), height, 10, 3))
        assert torch.equal(compiled(x), IMAGE_CALLS[name](x // 2) + 1)


def test_a_tensor_whose_storage_was_freed_is_named():
    images = [torch.zeros(8, 8, 3, dtype=torch.uint8) for _ in range(2)]
    images[1].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"images\[1\] .* beyond its storage"):
        cupool.preprocess(images, size=4)


def test_repeated_calls_read_their_own_photos(backend):
    random = np.random.default_rng(0)
    for _ in range(4):
        batch = photo(random, 2 * 9, 11, 3).reshape(2, 9, 11, 3)
        expected = [pillows_resize(each, (4, 4), 2).transpose(2, 0, 1) / np.float32(255) for each in batch]
        for images in (backend.put(batch), [backend.put(each) for each in batch]):
            np.testing.assert_array_equal(backend.get(cupool.preprocess(images, size=4, pillow=True)), expected)


def test_batches_that_never_repeat_leave_no_tables_in_the_cache(cold_cache):
    for width in range(300, 310):
        cupool.preprocess([np.zeros((300, width, 1), np.uint8)] * 2, size=2000, crop=(1, 2000))
    assert cache.nbytes < 10 * 5000  # a table of 2000 outputs has 32,000 bytes


@pytest.mark.parametrize(("margin", "offset"), [(1, 0), (2, 1), (3, 2), (5, 2), (7, 4)])
def test_a_crops_odd_margin_goes_to_the_even_offset(margin, offset):
    ramp = np.arange(4 + margin, dtype=np.uint8).reshape(1, -1, 1)
    assert cupool.preprocess([ramp], crop=(1, 4), std=1 / 255).round().ravel().tolist() == [*range(offset, offset + 4)]


def test_the_longer_side_rounds_down():
    assert cupool.preprocess([np.zeros((333, 500, 3), np.uint8)], shorter_side=255).shape == (1, 3, 255, 382)


@pytest.mark.parametrize("pillow", [False, True])
@pytest.mark.parametrize("layout", layouts.WRITABLE)
def test_out_in_any_layout(backend, layout, pillow):
    random = np.random.default_rng(0)
    images = [backend.put(photo(random, 30 + n, 40, 3)) for n in range(2)]
    options = {"size": (17, 19), "flip": [True, False], "pillow": pillow}
    out = backend.put(layout(np.zeros((2, 3, 17, 19), np.float32), random))
    assert cupool.preprocess(images, **options, out=out) is out
    np.testing.assert_array_equal(backend.get(out), backend.get(cupool.preprocess(images, **options)))


def test_every_kind_of_input_gives_the_same():
    jnp = pytest.importorskip("jax.numpy")
    batch = photo(np.random.default_rng(0), 2 * 20, 30, 3).reshape(2, 20, 30, 3)
    options = {"size": 9, "boxes": torch.tensor([[1, 2, 10, 12]] * 2), "flip": torch.tensor([True, False])}
    expected = cupool.preprocess(list(batch), **options)
    for images, kind in [
        (batch, np.ndarray),
        (tuple(map(to_pillow, batch)), np.ndarray),
        (torch.from_numpy(batch), torch.Tensor),
        ([torch.from_numpy(batch[0]), batch[1]], torch.Tensor),
        (list(jnp.asarray(batch)), type(jnp.zeros(1))),
    ]:
        result = cupool.preprocess(images, **options)
        assert type(result) is kind
        np.testing.assert_array_equal(result, expected)


def test_an_empty_batch(backend):
    assert cupool.preprocess([], shorter_side=8, crop=(4, 5)).shape == (0, 3, 4, 5)
    assert cupool.preprocess([], size=4, mean=[0.5], boxes=[], flip=[]).shape == (0, 1, 4, 4)
    nothing = backend.put(np.zeros((0, 7, 7, 2), np.uint8))
    assert backend.get(cupool.preprocess(nothing, size=4)).shape == (0, 2, 4, 4)


@pytest.mark.parametrize("count", [1, 12])
def test_one_upload_and_one_launch_for_any_batch(record, count):
    images = [cupy.zeros((30 + n, 50 - n, 3), np.uint8) for n in range(count)]
    with cupy.cuda.Stream() as stream, record() as log:
        cupool.preprocess(images, shorter_side=20, crop=16)
    assert [launch.stream for launch in log.launches] == [stream.ptr]
    assert len(log.copies) == 1
    assert not log.synchronisations


def test_a_graph_replays_a_call_on_a_list(gpu):
    random = np.random.default_rng(0)
    images = [cupy.zeros((9 + n, 11, 3), np.uint8) for n in range(2)]
    out = cupool.preprocess(images, size=4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupool.preprocess(images, size=4, out=out)
        graph = stream.end_capture()
        for image in images:
            image.set(photo(random, *image.shape))
        graph.launch(stream)
        np.testing.assert_array_equal(gpu.get(out), gpu.get(cupool.preprocess(images, size=4)))


def test_only_the_pixels_under_the_crop_are_read(record):
    with record(costs=True) as log:
        cupool.preprocess([cupy.zeros((1000, 1000, 3), np.uint8)], size=500, crop=16)
    assert sum(launch.costs.sectors_loaded for launch in log.launches) * 32 < 100_000  # of the photo's 3 MB


def test_the_result_is_on_the_images_device(record):
    with cupy.cuda.Device(1):
        image = cupy.zeros((8, 8, 3), np.uint8)
    assert cupool.preprocess([image], size=4).device.id == cupool.pil.resize(image, (4, 4)).device.id == 1
    with pytest.raises(ValueError, match=r"images\[1\] is on device cuda:0, but must be on cuda:1"):
        cupool.preprocess([image, cupy.zeros((8, 8, 3), np.uint8)], size=4)


GOOD = np.zeros((8, 12, 3), np.uint8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"images": [GOOD, GOOD[0, 0]]}, ValueError, r"images\[1\] has shape \(3,\), but must be \(H, W, C\)"),
        ({"images": [GOOD, GOOD[:0]]}, ValueError, r"images\[1\] has shape .* at least 1"),
        ({"images": [GOOD, GOOD / 2]}, TypeError, r"images\[1\] has dtype float64"),
        ({"images": [GOOD, None]}, TypeError, r"images\[1\] is a NoneType"),
        ({"images": GOOD}, ValueError, r"must be \(N, H, W, C\) or a list"),
        ({"images": iter([GOOD])}, TypeError, "must be a list, a tuple or an array"),
        ({"images": [GOOD, GOOD[:3]], "size": None, "crop": 4}, ValueError, r"images\[1\] .* smaller than crop"),
        ({"images": [GOOD, GOOD[:4]], "size": None, "shorter_side": 4}, ValueError, r"images\[1\] .* give a crop"),
        ({"images": [], "size": None}, ValueError, "images is empty, so size or crop"),
        ({"shorter_side": 4}, ValueError, "cannot both be given"),
        ({"size": (4, 0)}, ValueError, "size .* at least 1"),
        ({"crop": 2.5}, TypeError, "crop 2.5 must be made of integers"),
        ({"boxes": [(0, 0, 4, 4)]}, ValueError, "boxes has 1 entries, but there are 2 images"),
        ({"boxes": [(0, 0, 4, 4), (5, 0, 4, 4)]}, ValueError, r"boxes\[1\] .* inside images\[1\]"),
        ({"boxes": [(0, 0, 4, 4), (0, 0, 4)]}, ValueError, r"boxes\[1\] .* \(top, left, height, width\)"),
        ({"boxes": [(0, 0, 4, 4), (0.5, 0, 4, 4)]}, TypeError, r"boxes\[1\] .* integers"),
        ({"flip": True}, TypeError, "flip True must be a sequence"),
        ({"flip": [True, 0.5]}, TypeError, r"flip\[1\] 0.5 must be True or False"),
        ({"filter": "box"}, ValueError, "filter 'box' is not one of"),
        ({"filter": "area", "pillow": True}, ValueError, "with pillow=True, filter 'area'"),
        ({"filter": cupool.Filter(np.zeros_like, 2)}, ValueError, "weights whose sum is 0"),
        ({"filter": cupool.Filter(lambda distance: distance * np.inf, 2)}, ValueError, "weights must be finite"),
        ({"filter": cupool.Filter(lambda distance: distance[1:], 2)}, ValueError, "gave weights of shape"),
        ({"filter": cupool.Filter(lambda distance: distance + 0j, 2)}, TypeError, "must give real numbers"),
        ({"mean": (0.5, 0.5)}, ValueError, "mean .* has 2 entries, but the result has 3 channels"),
        ({"mean": np.nan}, ValueError, "mean nan must be finite"),
        ({"std": (1, 0, 1)}, ValueError, "std .* must not be 0"),
        ({"dtype": "float64"}, TypeError, "dtype 'float64' is not one of"),
        ({"dtype": np.float16}, TypeError, "out has dtype float32, but must have float16"),
        ({"size": 5}, ValueError, r"out has shape \(2, 3, 4, 4\), but must have \(2, 3, 5, 5\)"),
    ],
)
def test_bad_arguments_write_nothing(changes, error, message):
    out = np.full((2, 3, 4, 4), 7, np.float32)
    with pytest.raises(error, match=f"^preprocess: .*{message}"):
        cupool.preprocess(**{"images": [GOOD, GOOD], "size": 4, "out": out, **changes})
    assert (out == 7).all()


def test_out_must_be_writable_and_apart_from_the_images():
    out = np.zeros((2, 3, 4, 4), np.float32)
    with pytest.raises(ValueError, match=r"out overlaps images\[1\]"):
        cupool.preprocess([GOOD, out.view(np.uint8).reshape(8, 16, 3)], size=4, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        cupool.preprocess([GOOD, GOOD], size=4, out=out)
