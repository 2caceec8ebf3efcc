"""The rules that keep the package in layers, for imports inside functions too."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import cupool

ROOT = Path(cupool.__file__).parents[1]
#: Each imports only from those after it. The front ends, which are all other modules, come before them.
LAYERS = ["_ops", "_adapters", "_engine", "_specs", "_arrays", "_backends", "_tables", "_base"]
BACK_ENDS = ("cupool._backends.numpy", "cupool._backends.native", "cupool._backends.cuda")
SOURCES = (".py", ".pyi", ".cpp", ".h", ".cu", ".cuh")


@pytest.fixture(scope="module")
def imports():
    """Pairs of an importer and what it imports. grimp takes the compiled extension for the package that holds it."""
    graph = grimp.build_graph("cupool", cache_dir=None)
    pairs = [(module, other) for module in graph.modules for other in graph.find_modules_directly_imported_by(module)]
    assert ("cupool._ops.dispatch", "cupool._adapters.torch") in pairs  # which is inside a function
    return [
        (module, other)
        for module, other in pairs
        if not all(
            "_extension" in each["line_contents"] for each in graph.get_import_details(importer=module, imported=other)
        )
    ]


def depth(module):
    name = [*module.split("."), ""][1]
    return LAYERS.index(name) if name in LAYERS else -1


def back_end(module):
    return next((name for name in BACK_ENDS if module.startswith(name)), None)


def test_imports_point_down(imports):
    assert [pair for pair in imports if depth(pair[0]) > depth(pair[1])] == []


def test_every_private_package_is_a_layer_or_the_command_line():
    assert {path.parent.name for path in (ROOT / "cupool").glob("_*/__init__.py")} == {*LAYERS, "_cli"}


def test_no_modules_form_a_circle(imports):
    sorter = TopologicalSorter()
    for module, other in imports:
        sorter.add(module, other)
    assert "cupool" in list(sorter.static_order())  # a circle raises an error that lists it


def test_only_the_chooser_and_the_command_line_name_a_back_end(imports):
    named = {module for module, other in imports if back_end(other) not in (None, back_end(module))}
    assert {module for module in named if not module.startswith("cupool._cli")} == {"cupool._backends"}


def test_no_folder_is_crowded():
    files = [path for top in ("cupool", "kernels_cu", "tests", "benchmarks") for path in (ROOT / top).rglob("*")]
    counts = Counter(path.parent for path in files if path.suffix in SOURCES)
    assert counts and {folder: count for folder, count in counts.items() if count > 30} == {}
