"""Each instruction set's image kernels against the NumPy back end, on arrays that touch an unreadable page."""

import numpy as np
import pytest
from PIL import Image

import cupool
from cupool._backends import native
from cupool._tables import filters
from cupool._tables.resampling import Grid

from filter_tables import antialiased_taps
from native_cases import _extension, case_of_tables, random_view
from photos import photo, picture, random_box
from seeding import log_uniform, pick, seeded
from threads import using_threads


@pytest.fixture(autouse=True, params=_extension.instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(native, "_instruction_set", request.param)
    return request.param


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
        arguments = image, size, pick(rng, list(cupool.pil.Resampling)), box
        with cupool.cpu_backend("numpy"):
            expected = cupool.pil.resize(*arguments)
        np.testing.assert_array_equal(cupool.pil.resize(*arguments), expected)


def test_pil_images():
    rng = np.random.default_rng(3)
    for _ in range(100):
        mode = pick(rng, ["L", "RGBA", "I;16", "I", "F"])
        image = picture(rng, mode, log_uniform(rng, 300), log_uniform(rng, 300))
        if mode not in ("I", "F"):  # Pillow maps the others' memory, either way up.
            memory, _ = random_view(rng, (len(image.tobytes()),), "uint8", is_plain=True)
            memory[...] = np.frombuffer(image.tobytes(), np.uint8)
            image = Image.frombuffer(mode, image.size, memory, "raw", mode, 0, pick(rng, [1, -1]))
        size, box = [log_uniform(rng, 300) for _ in range(2)], random_box(rng, *image.size)
        arguments = size, pick(rng, list(cupool.pil.Resampling)), box
        with cupool.cpu_backend("numpy"):
            expected = cupool.pil.resize(np.asarray(image), *arguments)
        tolerance = 2e-6 * np.abs(image).max() if mode == "F" else int(mode[0] == "I")
        np.testing.assert_allclose(cupool.pil.resize(image, *arguments), expected, rtol=0, atol=tolerance)


def test_batches():
    rng = np.random.default_rng(1)
    for _ in range(150):
        channels, size = int(rng.integers(1, 5)), [log_uniform(rng, 150) for _ in range(2)]
        images = [guarded_photo(rng, channels, 200) for _ in range(2)]
        dtype, pillow = pick(rng, ["float32", "float16"]), rng.random() < 0.5
        options = {"size": size, "flip": [True, False], "filter": "cubic", "dtype": dtype, "pillow": pillow}
        order = pick(rng, [(0, 1, 2, 3), (0, 2, 3, 1)])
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
        with using_threads(threads):
            results.add(cupool.preprocess(images, size=(203, 150), filter="lanczos3", pillow=pillow).tobytes())
    assert len(results) == 1


def test_photos_that_shrink_in_16_bits(instruction_set):
    methods = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        filter = pick(rng, list(filters.NAMED.values()))
        height, width = int(rng.integers(32, 50)), int(rng.integers(64, 150))
        sizes = [(int(height * rng.uniform(1.6, 6)), height), (int(width * np.exp(rng.uniform(-0.7, 2))), width)]
        rows, columns = (antialiased_taps(n, m, Grid.of_pixel_centres(n, m), filter) for n, m in sizes)
        case = case_of_tables(rng, pick(rng, [[], [2]]), rows, columns, int(rng.integers(1, 5)), ["uint8"] * 2)
        methods.append(case.check(instruction_set))
    assert methods.count("int16 fixed point") > 30 or instruction_set == "portable"


def test_photos_that_grow_in_16_bits(instruction_set):
    methods = []
    for seed in range(60):
        rng = seeded("grow", seed)
        filter = pick(rng, [filters.LINEAR, filters.NAMED["cubic"], filters.NAMED["lanczos3"]])
        height, width = int(rng.integers(20, 40)), int(rng.integers(64, 100))
        sizes = [(height, int(height * rng.uniform(1, 2))), (width, int(width * rng.uniform(2, 6)))]
        tables = (antialiased_taps(n, m, Grid.of_pixel_centres(n, m), filter) for n, m in sizes)
        methods.append(case_of_tables(rng, [2], *tables, seed % 4 + 1, ["uint8"] * 2).check(instruction_set))
    assert methods.count("int16 fixed point") > 10 or instruction_set == "portable"


@pytest.mark.parametrize("rows", range(2, 33))
def test_a_triangle_filter_is_summed_by_moments(instruction_set, rows):
    methods = set()
    for seed in range(8):
        rng = seeded("moments", rows, seed)
        height, width = int(rng.integers(32, 40)), int(rng.integers(64, 150))
        sizes = [(int(height * rng.uniform(rows - 0.3, rows)), height), (int(width * rng.uniform(0.3, 3)), width)]
        tables = (antialiased_taps(n, m, Grid.of_pixel_centres(n, m), filters.LINEAR) for n, m in sizes)
        case = case_of_tables(rng, pick(rng, [[], [2]]), *tables, seed % 4 + 1, ["uint8"] * 2)
        methods.add(case.check(instruction_set))
    assert ("int16 moments" in methods) == (rows < 32 and instruction_set != "portable")


@pytest.mark.parametrize(("channels", "inputs", "outputs"), [(3, 12_001, 2817), (4, 90, 8321), (1, 40_000, 1000)])
def test_wide_photos_go_in_panels(instruction_set, channels, inputs, outputs):
    sizes = (70, 33), (inputs, outputs)
    rows, columns = (antialiased_taps(n, m, Grid.of_pixel_centres(n, m), filters.LINEAR) for n, m in sizes)
    cases = (
        case_of_tables(np.random.default_rng(seed), [2], rows, columns, channels, ["uint8"] * 2) for seed in range(3)
    )
    assert "int16 moments" in {case.check(instruction_set) for case in cases} or instruction_set == "portable"


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("ratio", [1.7, 4.3, 11.1, 29.3])
def test_black_and_white_noise_shrinks_within_the_tolerance(mode, ratio):
    shape = 1, 2, int(32 * ratio), int(64 * ratio)
    x = np.random.default_rng(0).integers(0, 2, shape, np.uint8) * 255
    x[0, 1] = x[0, 0, :, :1]  # Stripes have the largest and smallest sums down the rows.
    arguments = {"size": (32, 64), "mode": mode, "antialias": True}
    with cupool.cpu_backend("numpy"):
        exact = cupool.interpolate(x.astype(np.float64), **arguments).clip(0, 255)
    np.testing.assert_allclose(cupool.interpolate(x, **arguments), exact, rtol=0, atol=0.6)
