"""Each row of the manual's table of calls to port, as it is written there."""

import re
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
import scipy.ndimage
import skimage
import torch
import xarray
from PIL import Image

import cupool

PAGE = (Path(__file__).parents[2] / "docs/choosing.rst").read_text()
ROWS = re.findall(r"\* - ``(.+)``\n +- ``(.+)``\n +- (.+)", PAGE)


def test_every_row_is_read():
    assert len(ROWS) == PAGE.count("* - ") - 1 > 0


@pytest.mark.parametrize(("theirs", "ours", "bound"), ROWS, ids=[row[0].partition("(")[0] for row in ROWS])
def test_a_ported_call_is_as_close_as_the_manual_says(theirs, ours, bound):
    random = np.random.default_rng(0)
    a, photo = random.random((48, 60)), random.integers(256, size=(48, 60, 3), dtype=np.uint8)
    names = {"cupool": cupool, "cv2": cv2, "jax": jax, "np": np, "scipy": scipy, "skimage": skimage, "Image": Image}
    names |= {"F": torch.nn.functional, "x": torch.tensor(random.random((2, 3, 48, 60), np.float32))}
    names |= {"a": a, "photo": photo, "picture": Image.fromarray(photo)}
    names |= {"field": xarray.DataArray(np.where(a < 0.2, np.nan, a), dims=("y", "x"))}
    actual, expected = (np.asarray(eval(code, names)).astype(np.float64) for code in (ours, theirs))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=float(bound), strict=True)
