"""States of torch in which reading a tensor's memory directly would crash, hang or record the wrong thing."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._dynamo import compiled_autograd
from torch.fx.experimental.proxy_tensor import make_fx

import cupool
import cupool.torch

import processes

READERS = {
    "op": lambda x: cupool.avg_pool2d(x, 2),
    "new size": lambda x: cupool.interpolate(x, (5, 3), mode="bilinear"),
    "plan": cupool.plan(cupool.max_pool2d, torch.ones(2, 1, 8, 8), 2),
    "operator": lambda x: torch.ops.cupool.adaptive_avg_pool(x, [3, 3]),
    "out": lambda x: cupool.max_pool2d(torch.ones(2, 1, 8, 8), 1, out=x),
    "onnx": lambda x: cupool.onnx.run("GlobalMaxPool", x),
    "to_array": cupool.torch.to_array,
}


@pytest.mark.parametrize("is_repeated", [False, True])
@pytest.mark.parametrize(("offset", "size"), [(0, 0), (0, 508), (4, 512)])
@pytest.mark.parametrize("reader", READERS)
def test_a_freed_or_short_storage_is_refused(cold_cache, reader, offset, size, is_repeated):
    x = torch.ones(128 + offset)[offset:].view(2, 1, 8, 8)
    if is_repeated:
        READERS[reader](torch.ones(2, 1, 9, 7) if reader == "new size" else x)
    x.untyped_storage().resize_(size)
    with pytest.raises(ValueError, match=f"reaches beyond its storage of {size} bytes"):
        READERS[reader](x)


@pytest.mark.parametrize("freed", ["input", "gradient"])
def test_a_storage_that_is_freed_before_the_backward_is_refused(freed):
    for is_last in (False, True):
        x, gradient = torch.ones(1, 1, 8, 8, requires_grad=True), torch.ones(1, 1, 4, 4)
        y = cupool.lp_pool2d(x, 2, 2)
        if not is_last:
            y.backward(gradient)
    (x if freed == "input" else gradient).untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="reaches beyond its storage"):
        y.backward(gradient)


def test_an_eager_call_imports_no_part_of_the_compiler():
    done = processes.run(
        "import torch, cupool.torch\n"
        "x = torch.ones(1, 1, 4, 4, requires_grad=True)\n"
        "cupool.max_pool2d(x, 2).sum().backward()\n"
        "cupool.torch.convert(torch.nn.Upsample(7, mode='bilinear'))(x).sum().backward()\n"
        "cupool.resize(x.detach(), 2, axes=2, filter=cupool.Filter(np.ones_like, 1), out=torch.ones(1, 1, 2, 4))\n"
        "print([name for name in ('torch._dynamo', 'sympy') if name in sys.modules])"
    )
    assert done.stdout == "[]\n", done.stderr


def test_a_first_call_survives_an_interrupt_and_a_fork():
    """The first attempt is interrupted amid the registration of the operators, and the second forks there."""
    done = processes.run(
        "import os, signal, threading, time, torch\n"
        "register, inside, calls = torch.library.register_fake, threading.Event(), []\n"
        "def hindered(*args, **kwargs):\n"
        "    calls.append(1)\n"
        "    if len(calls) == 5: raise KeyboardInterrupt\n"
        "    if len(calls) == 10: inside.set(); time.sleep(0.3)\n"
        "    return register(*args, **kwargs)\n"
        "torch.library.register_fake = hindered\n"
        "pool = lambda: int(cupool.max_pool2d(torch.ones(1, 4, 4), 2).sum())\n"
        "try: pool()\n"
        "except KeyboardInterrupt as error: kept = error\n"
        "threading.Thread(target=pool).start()\n"
        "assert inside.wait(30)\n"
        "if os.fork() == 0: signal.alarm(30); os._exit(pool())\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]), pool(), torch.ops.cupool.adaptive_avg_pool(torch.ones(4), [1]))"
    )
    assert done.stdout == "4 4 tensor([1.])\n", done.stderr


def test_compiled_autograd_takes_over_an_eager_call():
    def gradient(library, shape):
        x = torch.linspace(1, 2, np.prod(shape)).view(shape).requires_grad_()
        y = library.lp_pool2d(library.max_pool2d(library.avg_pool2d(x, 3, 1, 1), 2), 2, 2)
        loss = library.interpolate(y, (5, 4), mode="bilinear").square().sum()
        with compiled_autograd._enable(torch.compile(backend="eager")) if library is cupool else nullcontext():
            loss.backward()
        return x.grad

    for shape in [(1, 2, 8, 8), (1, 2, 8, 8), (1, 2, 9, 9)]:
        torch.testing.assert_close(gradient(cupool, shape), gradient(F, shape))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)], ids=["jit", "make_fx"])
def test_a_tracer_records_a_plan_and_is_told_of_what_it_cannot_record(trace):
    x, other = torch.rand(2, 1, 2, 6, 6)
    plan = cupool.plan(cupool.avg_pool2d, x, 2)
    plan(x)
    torch.testing.assert_close(trace(lambda x: plan(x), x)(other), F.avg_pool2d(other, 2))
    with pytest.raises(TypeError, match=r"onnx\.GlobalMaxPool: the input is traced"):
        trace(lambda x: cupool.onnx.run("GlobalMaxPool", x), x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, "cubic", False, False), "mode 'cubic' is not one of"),
        ((None, "lanczos", False, False), "antialias False is not possible"),
        ((None, "nearest", False, True), "antialias True has no meaning"),
        (([2.0], "bilinear", False, False), "scale_factor .* has 1 entries"),
    ],
)
def test_a_direct_call_of_an_operator_names_its_bad_argument(arguments, message):
    with pytest.raises(ValueError, match=f"interpolate: {message}"):
        torch.ops.cupool.interpolate(torch.ones(1, 1, 4, 4), [8, 8], *arguments)
