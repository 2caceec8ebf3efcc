"""torch's own sample and error inputs for these ops, on every back end."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cupool

NAMES = [name for name in cupool.__all__ if hasattr(F, name) and name != "interpolate"]


@pytest.fixture(scope="module")
def op_infos():
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    torch.backends.__allow_nonbracketed_mutation_flag = True  # that import freezes torch's flags for other tests
    return lambda name: [info for info in op_db if info.name == f"nn.functional.{name}"]


def on(backend, value):
    return backend.put(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def compare(backend, name, sample):
    expected = getattr(F, name)(sample.input, *sample.args, **sample.kwargs)
    values = expected[0] if isinstance(expected, tuple) else expected
    args, kwargs = (
        [on(backend, each) for each in sample.args],
        {key: on(backend, each) for key, each in sample.kwargs.items()},
    )
    result, pullback = cupool.vjp(getattr(cupool, name), on(backend, sample.input), *args, **kwargs)
    if isinstance(expected, tuple):
        np.testing.assert_array_equal(backend.get(result[1]), expected[1].numpy(), strict=True)
        result = result[0]
    np.testing.assert_allclose(backend.get(result), values.detach().numpy(), rtol=1e-10, atol=1e-10, strict=True)

    grad_y = torch.rand(values.shape, dtype=values.dtype, generator=torch.Generator().manual_seed(0))
    (grad_x,) = torch.autograd.grad(values, sample.input, grad_y)
    np.testing.assert_allclose(
        backend.get(pullback(on(backend, grad_y))), grad_x.numpy(), rtol=1e-10, atol=1e-10, strict=True
    )


@pytest.mark.parametrize("share", ["some", pytest.param("all", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("lp")] + ["interpolate"])
def test_samples(backend, op_infos, name, share):
    samples = [each for info in op_infos(name) for each in info.sample_inputs("cpu", torch.float64, requires_grad=True)]
    if share != "all" and len(samples) > 300:
        samples = samples[::11]
    assert samples
    for sample in samples:
        compare(backend, name, sample)


def test_error_inputs(op_infos):
    infos = [(name, info) for name in NAMES for info in op_infos(name) if info.error_inputs_func]
    samples = [(name, error.sample_input) for name, info in infos for error in info.error_inputs("cpu")]
    assert len(samples) > 50
    for name, sample in samples:
        with pytest.raises((TypeError, ValueError), match=f"^{name}"):
            getattr(cupool, name)(sample.input, *sample.args, **sample.kwargs)
