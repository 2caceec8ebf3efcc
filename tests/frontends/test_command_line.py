"""cupool demo, check and info."""

import re

import numpy as np
import pytest
from PIL import Image

import cupool
from cupool._backends import numpy as numpy_backend
from cupool._backends.interface import Step
from cupool._cli import check, main
from cupool._cli.pictures import read_picture, write_side_by_side
from cupool._cli.processors import Processor


def test_the_demo_shows_what_antialiasing_removes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert "on cuda:0" in printed and printed.count(" ms") == 4 and "gradient ok" in printed
    sheet = np.asarray(Image.open("cupool-demo.png"))
    plain, antialiased = (half[180:260, 40:80] for half in np.split(sheet, 2, axis=1))
    assert plain.std() > 10 * antialiased.std()


@pytest.mark.parametrize(("mode", "colour"), [("L", 128), ("P", (128,) * 3), ("RGBA", (0, 0, 0, 127)), ("I;16", 32896)])
def test_pictures_of_any_kind_are_read_upright(tmp_path, mode, colour):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.new(mode, (5, 3), colour).save(tmp_path / "in.png", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "in.png"), np.full((5, 3, 3), 128))
    assert main(["demo", str(tmp_path / "in.png"), "-o", str(tmp_path / "out.png")]) == 0


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("uint16", [291, 392, 694], [0, 64, 255]),
        ("int32", [-1000, -750, 0], [0, 64, 255]),
        ("float32", [-8, -7, -4], [0, 64, 255]),
        ("float32", [np.nan, -np.inf, -3.4e38, 1, 2, 5, np.inf], [0, 0, 0, 0, 64, 255, 255]),
    ],
)
def test_a_deep_grey_picture_is_spread_from_black_to_white(tmp_path, dtype, values, expected):
    Image.fromarray(np.array([values], dtype)).save(tmp_path / "in.tif")
    assert read_picture(tmp_path / "in.tif")[0, :, 0].tolist() == expected


def test_a_rotated_grey_tiff_is_read_upright(tmp_path):
    grey, exif = np.arange(15, dtype=np.uint8).reshape(3, 5), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "in.tif", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "in.tif")[..., 0], np.rot90(grey, -1))


def test_the_demo_says_what_is_wrong_with_a_file(tmp_path, capsys):
    (tmp_path / "text.png").write_text("no picture")
    (tmp_path / "header.pgm").write_text("P5 wide high")
    unreadable = "cannot be read as a picture"
    for name, message in [("absent.png", "does not exist"), ("text.png", unreadable), ("header.pgm", unreadable)]:
        assert main(["demo", str(tmp_path / name)]) == 1
        assert f"{name} {message}" in capsys.readouterr().err
    for name in ("absent/out.png", "out.unknown", "out.psd"):
        with pytest.raises(OSError, match=f"--output .*{name} cannot be written"):
            write_side_by_side({"": np.zeros((1, 1, 3), np.uint8)}, tmp_path / name)


def test_check_passes_on_every_back_end(capsys):
    assert main(["check"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("cuda:0") and any(line.startswith("numpy") for line in lines)
    assert all("ok, 194 comparisons" in line for line in lines if not line.startswith("not available"))


def test_check_fails_on_a_back_end_that_is_slightly_off(cold_cache, monkeypatch, capsys):
    reduce = numpy_backend.reduce
    monkeypatch.setattr(numpy_backend, "reduce", lambda geometry, scale: reduce(geometry, scale * 1.0001))
    monkeypatch.setattr(check, "processors", lambda: ([Processor("numpy", "spoilt")], []))
    assert main(["check"]) == 1
    printed = capsys.readouterr().out
    assert "FAILED" in printed and "global_avg_pool {} of float32" in printed and "interpolate" not in printed


@pytest.mark.parametrize(
    ("primitive", "name"),
    [
        ("window_max", "global_max_pool"),
        ("max_pool_backward", "max_pool2d"),
        ("take", "max_unpool2d"),
        ("put", "max_unpool2d"),
        ("map_elements", "lp_pool2d"),
        ("vote", "resize_labels"),
        ("argmax", "resize_argmax"),
        ("convert_elements", "sum_pool"),
        ("resample_images", "pil.resize"),
        ("resample_images", "preprocess"),
    ],
)
def test_check_finds_a_primitive_that_writes_zeros(cold_cache, monkeypatch, capsys, primitive, name):
    def write_zeros(source, target, *_):
        if not isinstance(target, int):  # a temporary comes as an address, and is left as it is
            target.fill(0)

    monkeypatch.setattr(numpy_backend, primitive, lambda *_: Step(write_zeros))
    monkeypatch.setattr(check, "processors", lambda: ([Processor("numpy", "spoilt")], []))
    monkeypatch.setattr(check, "comparisons_of_sums", lambda _: [])
    assert main(["check"]) == 1
    assert re.search(f"^  {name} of .*, not ", capsys.readouterr().out, re.MULTILINE)


def test_info(capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    for fact in (f"cupool {cupool.__version__}", f"numpy {np.__version__}", "available: cuda:0", "native"):
        assert fact in printed
