"""A user's program under ``mypy --strict``. A line that must be refused has an ignore, which mypy flags if unused."""

import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from cupool._ops import photos, types, zoom
from cupool._specs import interpolate, resize
from cupool._tables import borders
from cupool._tables import zoom as zoom_tables

PROGRAM = """
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from typing_extensions import assert_type

import cupool

x, a, picture = torch.ones(1, 3, 8, 8), np.zeros((8, 8, 3), np.uint8), PIL.Image.new("L", (8, 8))
assert_type(cupool.avg_pool2d(x, 2), torch.Tensor)
assert_type(cupool.interpolate(x, 4, mode="bicubic", antialias=True), torch.Tensor)
assert_type(cupool.max_pool2d(x, 2), torch.Tensor)
assert_type(cupool.max_pool2d(x, 2, return_indices=True), tuple[torch.Tensor, torch.Tensor])
assert_type(cupool.resize(a, 4, axes=(0, 1), filter=["spline3", "area"], dtype="float32"), NDArray[Any])
assert_type(cupool.avg_pool([1.0, 2.0], 2, padding="same"), NDArray[Any])
assert_type(cupool.scipy.zoom(x, 2, mode="grid-wrap"), torch.Tensor)
assert_type(cupool.pil.resize(picture, (4, 4)), PIL.Image.Image)
assert_type(cupool.preprocess([x[0]], size=4, channel_axis=0), torch.Tensor)
assert_type(cupool.preprocess([picture], size=4), NDArray[Any])
assert_type(cupool.torch.convert(torch.nn.MaxPool2d(2)), torch.nn.MaxPool2d)
cupool.avg_pool2d(input=x, kernel_size=2)
cupool.plan(cupool.avg_pool2d, x, 2)

cupool.interpolate(x, 4, mode="bicubik")  # type: ignore[call-overload]
cupool.resize(a, 4, axes=0, border="mirror")  # type: ignore[arg-type]
cupool.avg_pool2d(x, 2, strides=2)  # type: ignore[call-overload]
cupool.avg_pool4d  # type: ignore[attr-defined]
"""


@pytest.mark.slow
def test_a_users_program_is_checked(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("literal", "names"),
    [
        (types.InterpolationMode, interpolate.MODES),
        (types.FilterName, resize._NAMES),
        (types.PhotoFilterName, photos._NAMES),
        (types.BorderName, borders.MODES),
        (types.ScipyMode, zoom_tables.BORDERS),
        (types.SkimageMode, zoom._SCIPY_MODES),
    ],
)
def test_a_literal_has_the_names_that_are_taken(literal, names):
    assert set(get_args(literal)) == set(names)
