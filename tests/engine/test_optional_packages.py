"""NumPy is all that cupool needs, and whatever else is missing is named with its remedy."""

import pytest

from processes import run


def test_importing_and_computing_load_nothing_optional():
    result = run(
        "cupool.avg_pool2d(np.ones((1, 2, 2)), 2)\n"
        "cupool.onnx.run('GlobalMaxPool', np.ones((1, 2, 2)))\n"
        "cupool.skimage.rescale(cupool.scipy.zoom(np.ones((4, 4)), 2), 0.5)\n"
        "print(sorted({'cupy', 'torch', 'scipy', 'skimage', 'PIL', 'ml_dtypes', 'dask', 'onnx'} & set(sys.modules)))"
    )
    assert result.stdout == "[]\n"


@pytest.mark.parametrize(
    ("module", "code", "package"),
    [
        ("scipy", "cupool.gradcheck(cupool.avg_pool2d, np.ones((1, 2, 2)), 2)", "scipy"),
        ("torch", "cupool.torch", "torch"),
        ("PIL", "from cupool._cli import main; sys.exit(main(['demo']))", "pillow"),
        ("cupy", "cupool._backends.backend_for(0)", "cupy-cuda13x"),
    ],
)
def test_a_missing_package_is_named_as_pip_knows_it(module, code, package):
    result = run(code, without=[module])
    assert result.returncode == 1 and f"pip install {package}" in result.stderr


def test_bfloat16_tensors_need_no_ml_dtypes():
    code = "import torch; print(cupool.avg_pool1d(torch.tensor([[1.0, 2.0]], dtype=torch.bfloat16), 2))"
    assert run(code, without=["ml_dtypes"]).stdout == "tensor([[1.5000]], dtype=torch.bfloat16)\n"


def test_a_bfloat16_batch_needs_no_ml_dtypes():
    code = (
        "import torch; white = torch.full((5, 5, 3), 255, dtype=torch.uint8)\n"
        "for pillow in (False, True):\n"
        "    batch = cupool.preprocess([white], size=2, dtype=torch.bfloat16, channels_last=True, pillow=pillow)\n"
        "    print(batch.unique())"
    )
    assert run(code, without=["ml_dtypes"]).stdout == 2 * "tensor([1.], dtype=torch.bfloat16)\n"


def test_the_pil_front_end_loads_on_first_use_and_without_pillow():
    code = "print('cupool.pil' in sys.modules, cupool.pil.resize(np.ones((4, 4), 'uint8'), (2, 2)).all())"
    assert run(code, without=["PIL"]).stdout == "False True\n"


def test_without_the_extension_numpy_serves_and_the_user_is_told_once():
    code = (
        "cupool._backends.native.is_built = lambda: False\n"
        "print([cupool.avg_pool1d(np.arange(4.0)[None], size).tolist() for size in (2, 4)])"
    )
    result = run(code)
    assert result.stdout == "[[[0.5, 2.5]], [[1.5]]]\n"
    assert result.stderr.count("extension is not built") == 1


def test_the_first_use_of_a_tensor_may_be_under_torch_compile():
    code = (
        "import torch; graphs = []\n"
        "pool = lambda x: cupool.max_pool2d(x, 2)\n"
        "backend = lambda graph, _: graphs.append(graph) or graph\n"
        "pool = torch.compile(pool, backend=backend, dynamic=True, fullgraph=True)\n"
        "print([pool(torch.ones(2, 3, n, 8)).shape[2] for n in (6, 10, 14)], len(graphs))"
    )
    result = run(code)
    assert result.stdout == "[3, 5, 7] 1\n", result.stderr
