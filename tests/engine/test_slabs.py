"""On the CPU, passes with large temporaries go through their result in slabs."""

import math
from functools import partial

import numpy as np
import pytest

import cupool
from cupool._backends import native
from cupool._engine.cache import cache
from cupool._engine.lower import maxima, slabs
from cupool._tables.periods import least_phase
from cupool._tables.pooling import adaptive_windows
from cupool._tables.spec import TableSpec

import layouts
from seeding import seeded

SHAPE, VOLUME = (2, 3, 37, 41, 50), {"axes": (2, 3, 4)}
CALLS = {
    "mean": partial(cupool.avg_pool3d, kernel_size=3, stride=(1, 2, 1), padding=1, count_include_pad=False),
    "sparse": partial(cupool.avg_pool, window=2, stride=(5, 9, 2), padding=(30, 1, 0), **VOLUME),
    "dilated": partial(cupool.avg_pool, window=2, stride=1, padding=1, dilation=2, **VOLUME),
    "adaptive": partial(cupool.adaptive_avg_pool3d, output_size=(11, 50, 7)),
    "linear": partial(cupool.interpolate, size=(75, 30, 51), mode="trilinear"),
    "box": partial(cupool.resize, size=(20, 50, 31), filter="cubic", box=((9.5, 30), (0, 41), (1, 20)), **VOLUME),
    "border": partial(cupool.resize, size=(20, 50, 31), border=["wrap", "constant", "reflect"], fill=2, **VOLUME),
    "lp": partial(cupool.lp_pool3d, norm_type=3, kernel_size=3, stride=2, ceil_mode=True),
    "lp with gaps": partial(cupool.lp_pool3d, norm_type=1.5, kernel_size=(2, 3, 2), stride=(5, 1, 3)),
    "largest magnitude": partial(cupool.lp_pool3d, norm_type=math.inf, kernel_size=2),
    "nodata": partial(cupool.avg_pool, window=3, stride=2, nodata=3, **VOLUME),
    "max with nodata": partial(cupool.max_pool, window=2, nodata=9, **VOLUME),
    "dilated max": partial(cupool.max_pool, window=3, stride=(1, 2, 3), dilation=2, padding=9, nodata=9, **VOLUME),
    "nodata with a border": partial(
        cupool.avg_pool, window=3, stride=1, padding=1, border="reflect", nodata=3, **VOLUME
    ),
    "resized nodata": partial(cupool.resize, size=(20, 50, 31), nodata=3, **VOLUME),
}


def results(call, x, layout):
    if x.dtype.kind != "f":
        return [call(layout(x))]
    y, pullback = cupool.vjp(call, layout(x))
    return [y, pullback(layout(seeded("gradient").uniform(1, 2, y.shape)))]


@pytest.mark.parametrize("backend_name", ["native", "numpy"])
@pytest.mark.parametrize("name", CALLS)
def test_slabs_give_what_the_whole_does(name, backend_name, monkeypatch, cold_cache):
    random = seeded("slabs", name, backend_name)
    dtypes = ["float64", "uint8"] if name in ("mean", "dilated", "adaptive") else ["float64"]
    cases = [(random.integers(1, 10, SHAPE).astype(dtype), layout) for dtype in dtypes for layout in layouts.DENSE]
    with cupool.cpu_backend(backend_name):
        expected = [results(CALLS[name], *case) for case in cases]
        cache.clear()
        cut, make = [], slabs._slabs
        monkeypatch.setattr(slabs, "_slabs", lambda *given: cut.append(given[2]) or make(*given))
        for constant, value in [("LARGEST_WHOLE", 0), ("LARGEST_SLAB", 30_000), ("WINDOWS_IN_SLAB", 2)]:
            monkeypatch.setattr(slabs, f"_{constant}", value)
        for case, wanted in zip(cases, expected, strict=True):
            for result, right in zip(results(CALLS[name], *case), wanted, strict=True):
                np.testing.assert_allclose(result, right, 1e-12, 1e-12, strict=True)
    assert any(lengths[0] == 1 for lengths in cut)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *[(name, (1, 1, 400, 400, 400)) for name in ("mean", "dilated", "lp", "nodata", "max with nodata")],
        *[(name, (4, 8, 128, 128, 128)) for name in ("lp", "nodata", "max with nodata")],
    ],
)
def test_the_workspace_does_not_grow_with_the_arrays(name, shape):
    assert cupool.plan(CALLS[name], np.empty(shape, np.float32)).workspace_size < 50 * 2**20


def test_a_long_dilated_line_needs_a_small_workspace():
    plan = cupool.plan(cupool.avg_pool, np.empty(50_000_000, np.float32), 5, axes=0, stride=1, dilation=3)
    assert plan.workspace_size < 50 * 2**20


LONG = 220_001
LONG_MAXIMA = {
    "overlapping": ((2, LONG), partial(cupool.max_pool1d, kernel_size=5, stride=2, padding=2, ceil_mode=True)),
    "gaps": ((2, LONG), partial(cupool.max_pool1d, kernel_size=2, stride=3)),
    "dilated": ((2, LONG), partial(cupool.max_pool1d, kernel_size=3, stride=1, padding=1, dilation=7)),
    "adaptive": ((2, LONG), partial(cupool.adaptive_max_pool1d, output_size=70_001)),
    "growing": ((1, 30_007), partial(cupool.adaptive_max_pool1d, output_size=70_001)),
    "rows": ((1, LONG, 3), partial(cupool.max_pool2d, kernel_size=(3, 2), stride=(3, 1), padding=(1, 0))),
    "columns": ((1, 3, LONG), partial(cupool.max_pool2d, kernel_size=(2, 4), stride=(1, 3))),
    # Only the window in the middle has 5 taps, so the positions of most slabs count in another base.
    "middle": ((1, 2, 3 * 70_001 + 2, 2), partial(cupool.adaptive_max_pool3d, output_size=(1, 70_001, 1))),
}


@pytest.mark.parametrize("backend_name", ["native", "numpy"])
@pytest.mark.parametrize("name", LONG_MAXIMA)
def test_maxima_of_a_long_axis_keep_their_indices(name, backend_name, monkeypatch, cold_cache):
    (shape, call), random = LONG_MAXIMA[name], seeded("long maxima", name)
    x = random.choice(layouts.DENSE)(random.integers(9, size=(1, *shape)).astype(np.float32))

    def everything():
        plan = cupool.plan(call, x, return_indices=True)
        y, indices = plan(x)
        grad_y = seeded("gradient").integers(1, 99, y.shape).astype(np.float32)
        return call(x), y, indices, plan.backward(grad_y, indices=indices), cupool.vjp(call, x)[1](grad_y)

    with cupool.cpu_backend(backend_name):
        expected = everything()
        cache.clear()
        cut, make = [], slabs._slabs
        monkeypatch.setattr(slabs, "_slabs", lambda *given: cut.append(given[2]) or make(*given))
        monkeypatch.setattr(maxima, "_MOST_WINDOWS", 1000)
        monkeypatch.setattr(slabs, "_LARGEST_SLAB", 300_000)
        for result, right in zip(everything(), expected, strict=True):
            np.testing.assert_array_equal(result, right, strict=True)
    assert len(cut) >= 4 and all(max(lengths) < 20_000 for lengths in cut)


@pytest.mark.parametrize(("inputs", "outputs"), [(3_000_000, 1_854_103), (1_500_001, 3_000_000)])
def test_adaptive_maxima_that_never_repeat_build_a_few_tables_once(inputs, outputs, monkeypatch, cold_cache):
    x, built, prepare = np.arange(inputs, dtype=np.float32)[None], [], native.window_max
    monkeypatch.setattr(native, "window_max", lambda *given: built.append(given[1][0].out_size) or prepare(*given))
    with cupool.cpu_backend("native"):
        for _ in range(2):
            y = cupool.adaptive_max_pool1d(x, outputs)
    np.testing.assert_array_equal(y[0], (np.arange(1, outputs + 1) * inputs - 1) // outputs)
    assert sum(built) < outputs / 2


def test_the_least_phase_is_found_without_going_through_the_outputs():
    for inputs, outputs, start, count in seeded("phases").integers(1, 300, (2000, 4)).tolist():
        phases = np.arange(start, start + count) * inputs % outputs
        found = least_phase(TableSpec(adaptive_windows, inputs, outputs), range(start, start + count))
        assert found == (phases.argmin(), phases.min() == 0)
    assert least_phase(TableSpec(adaptive_windows, 2**31 - 2, 2**31 - 1), range(1, 2**31 - 1)) == (2**31 - 3, False)
