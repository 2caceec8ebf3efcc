"""What version 0.1.0 (commit c5bcc5f) saved still opens, and gives the same results. stored/make.py wrote the files."""

import copy
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cupool

torch = pytest.importorskip("torch")

import cupool.torch  # noqa: E402

STORED = Path(__file__).parent / "stored"
SCHEMAS = {line.partition("(")[0]: line for line in (STORED / "schemas.txt").read_text().splitlines()}


def load(name):
    return torch.load(STORED / name, weights_only=False)


@pytest.mark.parametrize("again", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_converted_model_still_runs_on_cupool(again):
    stored = load("converted_model.pt")
    model = again(stored["model"])
    once = {"max_pool2d": 1, "interpolate": 1, "adaptive_avg_pool2d": 1}
    assert cupool.torch.report(model).taken == once
    torch.testing.assert_close(model(stored["input"]), stored["result"])
    assert cupool.torch.report(model).taken == dict.fromkeys(once, 2)
    model[1](stored["input"])
    assert cupool.torch.report(model).taken["max_pool2d"] == 3


def test_a_converted_module_keeps_the_forward_that_it_was_given():
    stored = load("converted_model.pt")
    torch.testing.assert_close(stored["part"](stored["input"]), torch.nn.AdaptiveAvgPool2d(3)(stored["input"]))
    assert cupool.torch.report(stored["part"]).taken == {"adaptive_avg_pool2d": 1}


def test_a_converted_model_can_be_reverted():
    assert b"cupool" not in pickle.dumps(cupool.torch.revert(load("converted_model.pt")["model"]))


def test_a_report():
    report = load("converted_model.pt")["report"]
    assert report == cupool.torch.Report({"max_pool2d": 1, "interpolate": 1, "adaptive_avg_pool2d": 1}, {})
    assert report.reasons == {}


def test_every_module():
    stored = load("modules.pt")
    assert len(stored) == 19
    for name, (module, inputs, result) in stored.items():
        assert type(module) is getattr(cupool.torch, name)
        torch.testing.assert_close(module(*inputs), result)


def test_a_filter():
    stored = pickle.loads((STORED / "filter.pickle").read_bytes())
    assert type(stored["filter"]) is cupool.Filter
    result = cupool.resize(np.array(stored["input"]), 5, filter=stored["filter"])
    np.testing.assert_allclose(result, stored["result"], rtol=1e-13)


def test_an_export_that_holds_every_operator():
    program, stored = torch.export.load(STORED / "operators.pt2"), load("operators_results.pt")
    targets = [node.target for node in program.graph.nodes]
    assert {target.name() for target in targets if getattr(target, "namespace", "") == "cupool"} == set(SCHEMAS)
    torch.testing.assert_close(program.module()(stored["input"]), stored["results"])


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema_only_gains_arguments_with_defaults_at_its_end(name):
    def described(arguments):
        return [(each.name, str(each.real_type), each.kwarg_only, each.default_value) for each in arguments]

    old = torch._C.parse_schema(SCHEMAS[name])
    new = getattr(torch.ops.cupool, name.removeprefix("cupool::")).default._schema
    assert described(new.arguments[: len(old.arguments)]) == described(old.arguments)
    assert all(each.has_default_value() for each in new.arguments[len(old.arguments) :])
    assert described(new.returns) == described(old.returns)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.p[ti]*")), ids=lambda path: path.name)
def test_the_files_name_no_source_file_or_folder(path):
    contents = [path.read_bytes()]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            contents += [archive.read(name) for name in archive.namelist()]
    assert not any(re.search(rb"\w\.py\b|site-packages|/(tmp|home|usr)/", each) for each in contents)
