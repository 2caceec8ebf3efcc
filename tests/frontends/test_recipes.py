"""The manual's recipes against the libraries whose inputs they make."""

import doctest
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from photos import photo


@pytest.fixture(scope="module")
def recipes():
    names = {}
    page = (Path(__file__).parents[2] / "docs" / "recipes.rst").read_text()
    for example in doctest.DocTestParser().get_examples(page):
        if example.source.startswith(("import", "def")) or example.source.split()[0].isupper():
            exec(example.source, names)
    return names


def random_batches(count):
    """Of any size, and then some whose sizes fall on halves or need no resize."""
    random = np.random.default_rng(0)
    sizes = [*random.integers(20, 1500, (count, 2, 2)), [(2048, 5), (224, 227)], [(800, 1000), (30, 25)]]
    return [
        [photo(random, max(height, width // 100), max(width, height // 100), 3) for height, width in each]
        for each in sizes
    ]


def assert_same_pixels(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6, strict=True)


def processed(name, photos):
    processor = getattr(pytest.importorskip("transformers"), name)()
    return processor([Image.fromarray(each) for each in photos], return_tensors="np")


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "processor"), [("clip", "CLIPImageProcessorPil"), ("sam", "SamImageProcessorPil")])
def test_clip_and_sam(recipes, recipe, processor):
    for photos in random_batches(5):
        assert_same_pixels(recipes[recipe](photos), processed(processor, photos)["pixel_values"])


@pytest.mark.slow
def test_detr(recipes):
    for photos in random_batches(5):
        (batch, mask), expected = recipes["detr"](photos), processed("DetrImageProcessorPil", photos)
        assert_same_pixels(batch, expected["pixel_values"])
        np.testing.assert_array_equal(mask, expected["pixel_mask"])


@pytest.mark.slow
def test_qwen2_vl(recipes):
    for photos in random_batches(5):
        (rows, grids), expected = recipes["qwen2_vl"](photos), processed("Qwen2VLImageProcessorPil", photos)
        assert_same_pixels(rows, expected["pixel_values"])
        np.testing.assert_array_equal(grids, expected["image_grid_thw"])


def test_the_letterbox_is_within_a_level_of_opencvs(recipes):
    cv2 = pytest.importorskip("cv2")
    for photos in random_batches(3):
        batch, placements = recipes["letterbox"](photos)
        for pixels, ours, placement in zip(photos, batch, placements, strict=True):
            height, width = (round(n * min(640 / each for each in pixels.shape[:2])) for n in pixels.shape[:2])
            margins = [round((640 - n) / 2 + nudge) for n in (height, width) for nudge in (-0.1, 0.1)]
            resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
            expected = cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)
            assert placement.tolist() == [margins[0], margins[2], height, width]
            np.testing.assert_allclose(ours.transpose(1, 2, 0) * 255, expected, rtol=0, atol=1)
