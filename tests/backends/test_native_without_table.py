"""The middle of a long line, with weights that are computed as they are used, against the NumPy back end's tables."""

import numpy as np
import pytest

import cupool
from cupool._backends import native
from cupool._engine.cache import cache
from cupool._engine.lower import long_axes
from cupool._tables import borders

import layouts
from caches import clear_caches
from seeding import seeded

pytestmark = pytest.mark.skipif(not native.is_built(), reason="the C++ extension is not built")

ALONG = {"axes": -1}


def zoom(x, size, **options):
    return cupool.scipy.zoom(x, (1, 1, size / x.shape[-1]), **options)


def antialiased(x, size, **options):
    return cupool.skimage.resize(
        x, (*x.shape[:2], size), anti_aliasing=True, preserve_range=True, clip=False, **options
    )


UNTABLED = [
    *[(cupool.adaptive_avg_pool1d, {"output_size": size}) for size in (37, 1999, 5003)],
    *[(cupool.interpolate, {"size": size, "mode": "linear"}) for size in (41, 7001)],
    *[(cupool.interpolate, {"size": 1777, "mode": "nearest"}), (cupool.interpolate, {"size": 9001})],
    (cupool.interpolate, {"scale_factor": 0.70710678, "mode": "nearest-exact"}),
    (cupool.interpolate, {"scale_factor": 1.41421356, "mode": "linear"}),
    *[
        (cupool.resize, {"size": size, "filter": filter, **ALONG, **options})
        for filter in ("nearest", "area", "linear", "cubic", "lanczos3", "spline3")
        for size, options in [(911, {}), (1999, {"box": (-7.3, 2950.1), "border": "wrap"}), (4999, {})]
        if (filter, size) != ("nearest", 1999)
    ],
    (cupool.resize, {"size": 2252, "filter": "cubic", "align_corners": True, "antialias": False, **ALONG}),
    *[(zoom, {"size": 2252, "order": order, "mode": mode}) for order, mode in [(1, "constant"), (4, "nearest")]],
    *[(antialiased, {"size": size, "order": 1}) for size in (1801, 1013)],
    *[(antialiased, {"size": 1201, "order": order, "mode": "constant"}) for order in (2, 3)],
]


@pytest.fixture
def without_tables(monkeypatch):
    """A function after whose call no table is kept. It returns a list that gets the steps which need none."""

    def forbid():
        cache.clear()
        made, prepare = [], native.resample_without_table
        monkeypatch.setattr(native, "resample_without_table", lambda *given: made.append(prepare(*given)) or made[-1])
        monkeypatch.setattr(borders, "_LONGEST_FOLDED", 1000)
        monkeypatch.setattr(long_axes, "_MOST_KEPT_ENTRIES", 0)
        monkeypatch.setattr(long_axes, "_SHORTEST_REPEATED_AXIS", 1000)
        return made

    clear_caches()
    yield forbid
    clear_caches()


@pytest.mark.parametrize(
    ("dtype", "lines"),
    [
        *[("float32", lines) for lines in [(1, 2), (2, 3), (1, 19)]],
        *[("float64", (1, 5)), ("float16", (1, 7)), ("uint8", (2, 3)), ("uint16", (1, 2)), ("int16", (2, 4))],
    ],
)
def test_a_line_without_a_table_is_as_with_one(dtype, lines, without_tables, monkeypatch):
    random = seeded("no table", dtype, *lines)
    x = random.uniform(0, 255, (*lines, 3001)).astype(dtype)
    is_float, tolerance = x.dtype.kind == "f", {"float16": 2e-3, "float64": 1e-11}.get(dtype, 2e-6)
    if is_float:
        x[0, 0, [5, 1500, 2000]] = np.inf, np.nan, -np.inf
        x[0, 1] = np.finfo(dtype).min

    def results(backend, op, options, layout):
        with cupool.cpu_backend(backend):
            y = op(layout(x), **options)
            if not is_float or op in (zoom, antialiased):
                return [y]
            grad_y = seeded("gradient").uniform(0, 255, y.shape).astype(dtype)
            grad_y[0, 0, y.shape[-1] // 2] = np.inf
            return [y, cupool.vjp(op, layout(x), **options)[1](layout(grad_y))]

    expected = [results("numpy", *call, layouts.contiguous) for call in UNTABLED]
    made = without_tables()
    for (op, options), wanted in zip(UNTABLED, expected, strict=True):
        made.clear()
        monkeypatch.setattr(native, "_instruction_set", str(random.choice(native._extension.instruction_sets())))
        found = results("native", op, options, random.choice([*layouts.DENSE, layouts.reversed_]))
        assert any(made), options
        float_error = 1e-4 if dtype == "float32" else 255 * tolerance
        off_by = float_error if is_float else int(op is not cupool.adaptive_avg_pool1d)
        for result, y in zip(found, wanted, strict=True):
            np.testing.assert_allclose(result.astype(np.float64), y, tolerance, off_by, err_msg=str(options))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
def test_a_vote_without_a_table_is_as_with_one(dtype, without_tables):
    random = seeded("vote", dtype)
    labels = random.integers(-2, 2, (1, 3, 3001)).astype(dtype)
    calls = [
        {"size": size, "filter": filter, "border": border, **ALONG}
        for filter in ("linear", "area", "nearest")
        for size, border in [(41, "drop"), (1999, "reflect"), (4999, "edge")]
    ] + [{"size": 2001, "align_corners": True, "antialias": False, **ALONG}]
    with cupool.cpu_backend("numpy"):
        expected = [cupool.resize_labels(labels, **options) for options in calls]
    made = without_tables()
    for options, wanted in zip(calls, expected, strict=True):
        made.clear()
        layout = random.choice([*layouts.DENSE, layouts.reversed_])
        np.testing.assert_array_equal(cupool.resize_labels(layout(labels), **options), wanted, str(options))
        assert any(made), options
