"""Every example in the README, the manual and the docstrings runs and prints what it says."""

import doctest
import re
import textwrap
from pathlib import Path

import pytest

import cupool

ROOT = Path(__file__).parents[2]
PAGES = [path for path in (ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))) if ">>>" in path.read_text()]
DOCSTRINGS = {
    f"{module.__name__}.{name}": text
    for module in (cupool, cupool.onnx, cupool.pil, cupool.scipy, cupool.skimage, cupool.torch)
    for name in module.__all__
    if ">>>" in (text := getattr(module, name).__doc__ or "")
}


def assert_passes(text, name):
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, name, 0))
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_passes(page.read_text(), page.name)


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstring(name):
    assert_passes(DOCSTRINGS[name], name)


@pytest.mark.usefixtures("record")
def test_the_script_for_the_simulated_gpu():
    block = re.search(r"code-block:: python\n((?:\n|    .*\n)+)", (ROOT / "docs/simulated-gpu.rst").read_text())[1]
    assert "assert " in block
    exec(textwrap.dedent(block), {})
