"""Whole networks give the same results after convert."""

import copy
import os

import pytest
import torch

from benchmarks.networks.zoo import NETWORKS
from cupool.torch import convert, report


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("u-net", {"max_pool2d": 2, "interpolate": 2}),
        ("pyramid-decoder", {"interpolate": 4}),
        ("squeeze-and-excitation", {"adaptive_avg_pool2d": 4, "avg_pool2d": 3}),
    ],
)
def test_the_same_gradients(name, calls, memory_format):
    """In float64, where no rounding tips a ReLU or a maximum the other way."""
    torch.manual_seed(0)
    original = NETWORKS[name].build().to(torch.float64, memory_format=memory_format)
    converted = convert(copy.deepcopy(original))
    x = torch.randn(2, 3, 37, 42, dtype=torch.float64).contiguous(memory_format=memory_format)
    gradients = [torch.autograd.grad(each(x).square().sum(), list(each.parameters())) for each in (converted, original)]
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-12)
    assert (report(converted).taken, report(converted).passed) == (calls, {})


@pytest.mark.skipif(
    not os.environ.get("CUPOOL_TEST_PRETRAINED"), reason="downloads a model: set CUPOOL_TEST_PRETRAINED"
)
def test_a_pretrained_resnet_gives_the_same_logits():
    model = NETWORKS["resnet-50"].build().eval()
    x = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = model(x)
        torch.testing.assert_close(convert(model)(x), expected, rtol=0, atol=1e-4)
    assert report(model).taken == {"max_pool2d": 1, "adaptive_avg_pool2d": 1}
