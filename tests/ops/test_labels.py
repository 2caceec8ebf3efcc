"""`resize_labels` and `resize_argmax`, against resizing each label's mask or each class's scores in float64."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest

import cupool
from cupool._engine.lower import slabs

import layouts
import simulated_gpu
from axes_reference import resize_matrix, resizing
from reference import COPIED, FLOATS, NUMBERS
from seeding import ROUNDS, naming, pick, seeded
from threads import using_threads

LABEL_TYPES = [dtype for dtype in COPIED if dtype not in FLOATS]
DEPTHS = [pytest.param(1, id="few"), pytest.param(8, id="many", marks=pytest.mark.slow)]


def rounds(backend, depth):
    """On CUDA nearly every random case compiles a kernel."""
    return range(ROUNDS * depth * (4 if backend.name == "cuda" else 60))


def resized(x, size, axes, filter="linear", antialias=True, align_corners=False, box=None):
    x = x.astype(np.float64)
    for at, axis in enumerate(axes):
        matrix = resize_matrix(x.shape[axis], size[at], filter, antialias, align_corners, box and box[at])
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def voted(labels, size, axes, **options):
    present = np.unique(labels)
    masks = np.equal.outer(labels, present)
    weights = resized(masks, size, [axis % labels.ndim for axis in axes], **options)
    return present[(weights >= weights.max(axis=-1, keepdims=True) - 1e-6).argmax(axis=-1)]


def random_labels(random, shape, dtype, count):
    """In patches or as noise. The labels include the ends of the type's range, and neighbours at its top."""
    if dtype == np.bool_:
        values = np.array([False, True])
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = np.array([high, low, high - 1, 0, *random.integers(low, high, count, dtype)], dtype)[:count]
    patch = pick(random, [1, 1, 3, 8])
    labels = random.choice(values, [-(-size // patch) for size in shape])
    return labels[np.ix_(*[np.arange(size) // patch for size in shape])]


def assert_votes(backend, labels, size, axes, **options):
    y = cupool.resize_labels(backend.put(labels), size, axes=axes, **options)
    np.testing.assert_array_equal(backend.get(y), voted(labels, size, axes, **options), strict=True)
    return y


@pytest.mark.parametrize("depth", DEPTHS)
def test_votes_agree_with_the_reference(backend, depth):
    random = seeded("votes", depth)
    for _ in rounds(backend, depth):
        case, dtype = resizing(random, ["linear"] * 4 + ["area"] * 2 + ["nearest"]), pick(random, LABEL_TYPES)
        layout = pick(random, layouts.for_rank(len(case.shape)))
        labels = layout(random_labels(random, case.shape, dtype, pick(random, [2, 3, 40])), random)
        with naming(case, dtype, layout):
            layouts.assert_dense_like(assert_votes(backend, labels, **case.options), labels)


@pytest.mark.parametrize(
    ("shape", "size", "axes", "options"),
    [
        ((3, 2500), (1900,), (1,), {}),  # several segments of a line
        ((2, 3000), (12,), (1,), {"antialias": False}),  # gaps between the windows
        ((2, 3000), (2,), (1,), {}),  # windows longer than a segment
        ((70, 70, 17), (1, 1), (0, 1), {"filter": "area"}),  # more rows than are listed
        ((5, 2100), (3,), (0,), {}),  # long lines without a table
        ((12, 20, 20, 3), (6, 10, 10), (0, 1, 2), {}),  # a warp's table, and short lines of channels
    ],
)
def test_long_lines_and_large_windows(backend, shape, size, axes, options):
    assert_votes(backend, random_labels(seeded(shape), shape, np.int16, 5), size, axes, **options)


@pytest.mark.parametrize("spread", [1, 2**48], ids=["dense", "sparse"])
def test_a_window_may_hold_any_number_of_labels(backend, spread):
    """In each row the heaviest label lies elsewhere in the range, and in the last two of them tie."""
    rows = [np.append(np.arange(-3000, 3000), more) for more in ([2999] * 2, [5, 5], [-3000] * 2, [2000, -2000])]
    labels = seeded("crowded").permuted(np.array(rows) * spread, axis=1)
    y = cupool.resize_labels(backend.put(labels), 1, axes=1, filter="area")
    assert backend.get(y).ravel().tolist() == [2999 * spread, 5 * spread, -3000 * spread, -2000 * spread]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_wide_labels_may_lie_anywhere_in_their_range(backend, dtype):
    """Each row draws from labels that are close together, or 2**32 apart, or at both ends of the range."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    groups = [[low, low + 1], [high - 2**31, high], [5, 5 + 2**32], [low, high], [2**40 - 2**31 - 1, 2**40]]
    random = seeded("wide")
    labels = np.array([random.choice(np.array(group, dtype), 20) for group in groups for _ in range(6)])
    assert_votes(backend, labels, (33,), (1,))


@pytest.mark.parametrize("border", ["edge", "reflect", "symmetric"])
def test_a_border_is_that_of_numpy_pad(backend, border):
    labels = random_labels(seeded("border"), (5, 12), np.uint8, 4)
    y = cupool.resize_labels(backend.put(labels), (11, 9), box=[(-7, 6.5), (2, 15)], border=border)
    expected = voted(np.pad(labels, 10, border), (11, 9), (0, 1), box=[(3, 16.5), (12, 25)])
    np.testing.assert_array_equal(backend.get(y), expected)


def test_each_axis_may_have_its_own_filter(backend):
    labels = random_labels(seeded("anisotropic"), (4, 9, 12), np.uint8, 4)
    y = cupool.resize_labels(backend.put(labels), (10, 13, 17), filter=["nearest", "linear", "linear"])
    expected = voted(voted(labels, (10,), (0,), filter="nearest"), (13, 17), (1, 2))
    np.testing.assert_array_equal(backend.get(y), expected)


def test_area_with_a_whole_ratio_is_the_mode_of_each_block(backend):
    labels = seeded("mode").integers(0, 4, (8, 12, 18), np.uint8)
    blocks = labels.reshape(4, 2, 6, 2, 6, 3).transpose(0, 2, 4, 1, 3, 5).reshape(4, 6, 6, -1)
    expected = np.apply_along_axis(lambda block: np.bincount(block).argmax(), -1, blocks)
    assert (backend.get(cupool.resize_labels(backend.put(labels), (4, 6, 6), filter="area")) == expected).all()


@pytest.mark.parametrize("half", [1, 20, 200], ids="{} taps of each".format)
@pytest.mark.parametrize(("lead", "winner"), [(0, -5), (0.9e-6, -5), (1.1e-6, 9), (-1.1e-6, -5)])
def test_weights_within_a_millionth_tie_and_the_smallest_label_wins(backend, half, lead, winner):
    """The box leaves out just enough of the smaller label's first element to give the larger that lead."""
    labels = np.repeat(np.int16([-5, 9]), half)
    cut = 2 * half * abs(lead) / (1 + abs(lead))
    box = [(cut, 2 * half) if lead > 0 else (0, 2 * half - cut)]
    assert backend.get(cupool.resize_labels(backend.put(labels), 1, filter="area", box=box)).tolist() == [winner]


@pytest.mark.parametrize("backend", ["native"], indirect=True)
def test_threads_change_no_vote(backend):
    labels = random_labels(seeded("threads"), (40, 50, 60), np.int32, 9)
    for count in (1, 5):
        with using_threads(count):
            assert_votes(backend, labels, (50, 31, 77), (0, 1, 2))


@pytest.fixture
def tiny_slabs(monkeypatch, cold_cache):
    monkeypatch.setattr(slabs, "_LARGEST_SLAB", 2000)
    monkeypatch.setattr(slabs, "_MOST_KEPT_TABLES", 10_000)


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("is_cut", [False, True], ids=["one slab", "many slabs"])
def test_argmax_agrees_with_the_reference(backend, is_cut, depth, request):
    if is_cut:
        request.getfixturevalue("tiny_slabs")
    random = seeded("argmax", is_cut, depth)
    for _ in rounds(backend, depth)[::2]:
        case, classes = resizing(random), pick(random, [1, 2, 5, 11])
        rank, at = len(case.shape), int(random.integers(len(case.shape) + 1))
        options = case.options | {"axes": [axis % rank + (axis % rank >= at) for axis in case.options["axes"]]}
        layout, dtype = pick(random, layouts.for_rank(rank + 1)), pick(random, ["float32", "float32", "float64"])
        scores = layout(random.normal(size=(*case.shape[:at], classes, *case.shape[at:])).astype(dtype), random)
        result_type = pick(random, ["int64", "int64", "uint8", "int16", "uint32"])
        with naming(case, at, classes, layout):
            class_axis = at - pick(random, [0, rank + 1])
            y = cupool.resize_argmax(backend.put(scores), class_axis=class_axis, dtype=result_type, **options)
            expected = resized(scores, **options)
            assert (y.shape, y.dtype) == (expected.argmax(at).shape, result_type)
            chosen = np.take_along_axis(expected, np.expand_dims(backend.get(y).astype(int), at), at)
            assert (chosen >= expected.max(at, keepdims=True) - 1e-5).all()
            if classes > 1:
                layouts.assert_dense_like(y, scores[(slice(None),) * at + (0,)])


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_argmax_is_that_of_the_rounded_scores(backend, dtype):
    """Doubling whole numbers gives sixteenths, so every sum is exact before it is rounded, and many are equal."""
    scores = backend.put(seeded("rounded").integers(200, 204, (6, 5, 7)).astype(dtype))
    expected = backend.get(cupool.resize(scores, (10, 14), axes=(1, 2))).astype(float).argmax(0)
    assert (backend.get(cupool.resize_argmax(scores, (10, 14), axes=(1, 2), class_axis=0)) == expected).all()


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@pytest.mark.parametrize("class_axis", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_first_of_equal_scores_or_of_nans_wins(backend, dtype, class_axis):
    if dtype in FLOATS:
        values = np.array([-np.inf, -2, -1, -0.0, 0.0, 1, np.inf, np.nan, -np.nan]).astype(dtype)
    else:
        values = np.array([np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max - 1, np.iinfo(dtype).max], dtype)
    random = seeded("equal")
    scores = values[random.integers(0, random.integers(1, len(values) + 1, 600), (19, 600))]
    expected = (scores.astype(float) if dtype in FLOATS else scores).argmax(0)
    scores = backend.put(np.moveaxis(scores, 0, class_axis).copy())
    y = cupool.resize_argmax(scores, 600, axes=1 - class_axis, class_axis=class_axis, filter="nearest")
    np.testing.assert_array_equal(backend.get(y), expected)


def test_equal_classes_stay_equal_in_every_slab(backend, tiny_slabs):
    plane = seeded("twins").normal(size=(9, 11)).astype(np.float32)
    scores = backend.put(np.stack([plane - 1, plane, plane, plane]))
    assert (backend.get(cupool.resize_argmax(scores, (20, 25), axes=(1, 2), class_axis=0, filter="cubic")) == 1).all()


@pytest.mark.parametrize("backend", ["numpy", "native", pytest.param("cuda", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.parametrize("border", ["drop", "edge", "reflect", "symmetric", "wrap", "constant", ("wrap", "edge")])
def test_argmax_takes_every_filter_and_border(backend, border, tiny_slabs):
    gaussian = cupool.Filter(lambda distance: np.exp(-2 * distance**2), 2)
    scores = seeded("borders").normal(size=(4, 30, 9))
    box = None if border == "drop" else [(-9.5, 33), (1, 14.25)]
    filters = [gaussian, "spline3", "nearest", "area", ("nearest", "spline5"), ("cubic", gaussian)]
    for filter in filters[1:2] if backend.name == "cuda" else filters:
        options = {"axes": (1, 2), "filter": filter, "border": border, "box": box}
        y = cupool.resize_argmax(backend.put(scores), (17, 40), class_axis=0, **options)
        expected = backend.get(cupool.resize(backend.put(scores), (17, 40), **options))
        with naming(filter):
            assert (np.take_along_axis(expected, backend.get(y)[None], 0) >= expected.max(0) - 1e-12).all()


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
def test_argmax_of_other_integers(dtype, tiny_slabs):
    scores = seeded("integers").integers(0, 5, (6, 15, 17)).astype(dtype)
    expected = cupool.resize(scores, (30, 34), axes=(1, 2), border="edge").argmax(0)
    assert (cupool.resize_argmax(scores, (30, 34), axes=(1, 2), class_axis=0, border="edge") == expected).all()


@pytest.mark.parametrize("backend", ["native", pytest.param("numpy", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.parametrize("class_axis", [0, 3])
def test_argmax_never_holds_the_resized_scores(backend, class_axis, cold_cache):
    """They would take 480 MB."""
    scores = np.moveaxis(seeded("memory").normal(size=(40, 30, 40, 40)).astype(np.float32), 0, class_axis).copy()
    axes = [axis for axis in range(4) if axis != class_axis]
    tracemalloc.start()
    y = cupool.resize_argmax(scores, (100, 150, 200), axes=axes, class_axis=class_axis, dtype="uint8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - y.nbytes < 64e6
    part = cupool.resize(scores, (10, 150, 200), axes=axes, box=[(12, 15), (0, 40), (0, 40)])
    assert (y[40:50] != part.argmax(class_axis)).mean() < 1e-5


@pytest.mark.parametrize(
    ("shape", "size", "filter"),
    [
        ((8, 600, 600, 600), (20, 20, 2000), "lanczos5"),
        ((32, 200, 200, 200), (499, 433, 377), "linear"),
        ((20_000, 40, 40, 1), (70, 70, 1), "cubic"),
    ],
)
def test_the_workspace_and_the_tables_of_an_argmax_are_bounded(shape, size, filter):
    scores = np.broadcast_to(np.float64(0), shape)
    plan = cupool.plan(cupool.resize_argmax, scores, size, axes=(1, 2, 3), class_axis=0, filter=filter)
    assert plan.output_shape == size
    assert plan.workspace_size + plan._forward.nbytes < 64e6


CALLS = {
    "labels": (cupool.resize_labels, np.arange(120).reshape(2, 6, 10) % 7, {"size": (9, 4), "axes": (1, 2)}),
    "argmax": (
        cupool.resize_argmax,
        np.sin(np.arange(240.0)).reshape(2, 6, 4, 5),
        {"size": (9, 4), "axes": (1, 3), "class_axis": 2},
    ),
}


@pytest.mark.parametrize(("op", "x", "options"), CALLS.values(), ids=CALLS)
def test_out_and_plans(backend, op, x, options):
    with cupool.cpu_backend("numpy"):
        expected = op(x, **options)
    x = backend.put(x)
    plan = pickle.loads(pickle.dumps(cupool.plan(op, x, **options)))
    assert plan.output_shape == expected.shape
    workspace = backend.xp.empty(plan.workspace_size, np.uint8)
    for layout in (layouts.contiguous, layouts.stepped, layouts.reversed_):
        for call in (lambda out: op(x, out=out, **options), lambda out: plan(x, out=out, workspace=workspace)):
            out = backend.put(layout(np.full_like(expected, -1), seeded("out")))
            assert call(out) is out
            np.testing.assert_array_equal(backend.get(out), expected)
    assert op(x[:0], **options).shape == (0, 9, 4)
    with pytest.raises(TypeError, match="only floats have a gradient"):
        cupool.vjp(op, x, **options)


def test_the_argmax_of_one_axis_more_than_is_resized_is_one_dimensional():
    assert cupool.resize_argmax([[0.0, 2.0], [1.0, 1.0]], 2, axes=1, class_axis=0).tolist() == [1, 0]


LABELS, SCORES = np.zeros((4, 6), np.int32), np.zeros((300, 4, 6), np.float32)


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        (LABELS.astype("f4"), {}, TypeError, "labels has dtype float32, but must have an integer type or bool; conv"),
        (LABELS, {"filter": "cubic"}, ValueError, "filter 'cubic' is not one of linear, area, nearest"),
        (LABELS, {"filter": "bilinear"}, ValueError, "filter 'bilinear' is not one of linear, area, nearest"),
        (LABELS, {"filter": cupool.Filter(np.cos, 1)}, ValueError, "is not one of linear, area, nearest"),
        (LABELS, {"filter": ["area", "spline3"]}, ValueError, "filter 'spline3' is not one of linear, area, nearest"),
        (LABELS, {"border": "wrap"}, ValueError, "border 'wrap' is not one of drop, edge, reflect, symmetric"),
        (LABELS, {"border": ["edge"] * 3}, ValueError, "has 3 entries, but must have one for each of 2 axes"),
        (LABELS, {"size": 2}, ValueError, "axes is None"),
        (LABELS, {"box": [(0, 5), (0, 6)]}, ValueError, "box"),
        (LABELS, {"out": np.zeros((2, 3), np.int64)}, TypeError, "out has dtype int64, but must have int32"),
    ],
)
def test_errors_of_resize_labels(labels, options, error, message):
    with pytest.raises(error, match=f"^resize_labels: .*{re.escape(message)}"):
        cupool.resize_labels(labels, **{"size": (2, 3)} | options)


@pytest.mark.parametrize(
    ("scores", "options", "error", "message"),
    [
        (SCORES, {"class_axis": -2}, ValueError, "class_axis -2 is among axes (1, 2); name only the axes to resize"),
        (SCORES, {"class_axis": 3}, ValueError, "class_axis 3 must be from -3 to 2"),
        (SCORES, {"class_axis": 0.0}, TypeError, "class_axis 0.0 must be made of integers"),
        (SCORES, {"dtype": "uint8"}, ValueError, "dtype uint8 cannot number 300 classes; pass a wider"),
        (SCORES, {"dtype": "float32"}, TypeError, "dtype 'float32' is not one of uint8, "),
        (SCORES, {"dtype": "label"}, TypeError, "dtype 'label' is not one of uint8, "),
        (SCORES[:0], {}, ValueError, "class_axis has 0 elements"),
        (SCORES.astype(bool), {}, TypeError, "scores has dtype bool"),
        (SCORES.astype(complex), {}, TypeError, "scores has dtype complex128"),
        (SCORES, {"out": np.zeros((1, 2, 3), np.int64)}, ValueError, "out has shape (1, 2, 3), but must have (2, 3)"),
    ],
)
def test_errors_of_resize_argmax(scores, options, error, message):
    with pytest.raises(error, match=f"^resize_argmax: {re.escape(message)}"):
        cupool.resize_argmax(scores, (2, 3), **{"axes": (1, 2), "class_axis": 0} | options)


@pytest.mark.parametrize("size", [(24, 24, 24), (6, 6, 6)], ids=["in registers", "in a table"])
def test_the_instructions_of_a_vote_do_not_depend_on_the_number_of_labels(gpu, record, size):
    counts = []
    for count in (50, 10**6):
        labels = gpu.put(seeded(count).integers(0, count, (12, 12, 12), np.int32))
        with record() as log:
            cupool.resize_labels(labels, size)
        counts.append(sum(launch.instructions for launch in log.launches))
    assert len(log.launches) == 1
    assert counts[1] < 1.2 * counts[0]


def test_a_warp_tallies_only_the_mixed_windows_of_a_large_map(gpu, record):
    labels = random_labels(seeded("large"), (2, 3, 4), np.uint8, 5).repeat(41, 0).repeat(31, 1).repeat(21, 2)
    with record() as log:
        y = cupool.resize_labels(gpu.put(labels), (41, 46, 42))
    (launch,) = log.launches
    assert launch.grid[0] == -(-y.size // 32)
    np.testing.assert_array_equal(gpu.get(y), cupool.resize_labels(labels, y.shape))


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "options"),
    [
        (cupool.resize_labels, (128, 128, 128), "uint8", {"size": (192, 192, 192)}),
        (cupool.resize_labels, (256, 256, 256), "int32", {"size": (100, 100, 100)}),
        (cupool.resize_labels, (1024, 1024), "int64", {"size": (32, 32), "filter": "area"}),
        (cupool.resize_argmax, (32, 64, 64, 64), "float32", {"size": 128, "axes": (1, 2, 3), "class_axis": 0}),
    ],
)
def test_launches_fill_the_card(gpu, record, op, shape, dtype, options):
    x = gpu.xp.zeros(shape, dtype)
    with record() as log, simulated_gpu.only_blocks(lambda count: []):
        op(x, **options)
    assert min(launch.grid[0] for launch in log.launches) >= 3.5 * x.device.attributes["MultiProcessorCount"]
