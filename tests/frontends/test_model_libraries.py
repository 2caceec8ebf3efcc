"""Models of timm, MONAI and torchvision give the same results after convert. Each test needs its library."""

import copy
import pickle

import pytest
import torch

from cupool.torch import convert, report, revert

pytestmark = pytest.mark.slow


def check(original, x, calls, output=lambda y: y):
    """In float64, where no rounding tips a ReLU or a maximum the other way. Returns the converted model's output."""
    original, x = original.double(), x.double()
    model, outcomes = convert(copy.deepcopy(original)), []
    for each in (model, original):
        torch.manual_seed(0)
        y = output(each(x))
        y.square().mean().backward()
        outcomes.append((y, [weight.grad for weight in each.parameters()]))
    torch.testing.assert_close(*outcomes, rtol=1e-7, atol=1e-9)
    assert (set(report(model).taken), report(model).passed) == (calls, {})
    assert b"cupool" not in pickle.dumps(revert(model))
    return outcomes[0][0]


def sample(*shape):
    torch.manual_seed(0)
    return torch.randn(shape)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_timm(checkpointing):
    x = sample(2, 3, 64, 64)
    model = pytest.importorskip("timm").create_model("resnet10t", num_classes=5)
    model.set_grad_checkpointing(checkpointing)
    check(model, x, {"max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"})


def test_torchvision():
    x, models = sample(2, 3, 65, 65), pytest.importorskip("torchvision.models.segmentation")
    model = models.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    check(model, x, {"interpolate", "adaptive_avg_pool2d"}, lambda y: y["out"])


def test_monai_with_its_own_tensors():
    monai = pytest.importorskip("monai")
    scan = monai.data.MetaTensor(sample(1, 1, 32, 32, 32), affine=2 * torch.eye(4), meta={"name": "scan"})
    model = monai.networks.nets.BasicUNet(features=[2] * 6, upsample="nontrainable")
    y = check(model, scan, {"max_pool3d", "interpolate"})
    assert type(y) is monai.data.MetaTensor and y.meta["name"] == "scan" and torch.equal(y.affine, scan.affine)
