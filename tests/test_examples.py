"""Every example in the README, the manual and the docstrings runs and prints what it says."""

import doctest
from pathlib import Path

import pytest

import cupool

ROOT = Path(__file__).parents[1]
PAGES = [path for path in (ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))) if ">>>" in path.read_text()]
DOCSTRINGS = [name for name in cupool.__all__ if ">>>" in (getattr(cupool, name).__doc__ or "")]


def assert_passes(text, name):
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, name, 0))
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_passes(page.read_text(), page.name)


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstring(name):
    assert_passes(getattr(cupool, name).__doc__, name)
