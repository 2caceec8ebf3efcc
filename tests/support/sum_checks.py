"""Check an average or a resize against the reference, forward and backward."""

import cupool

import layouts
from reference import FLOATS, Reference, random_values
from seeding import naming


def check(backend, case, x, grad_y_of):
    """`grad_y_of(shape)` gives the output's gradient."""
    reference = Reference(case.op, case.shape, **case.options)
    on_device = backend.put(x)
    before = x.tobytes()
    y = case.op(on_device, **case.options)
    reference.assert_forward(x, backend.get(y))
    layouts.assert_dense_like(y, x)
    assert backend.get(on_device).tobytes() == before
    if x.dtype in FLOATS:
        grad_y = grad_y_of(y.shape)
        grad_x = cupool.vjp(case.op, on_device, **case.options)[1](backend.put(grad_y))
        reference.assert_backward(grad_y, backend.get(grad_x))
        layouts.assert_dense_like(grad_x, x)


def check_random(backend, family, random, dtype, layout, grad_layout, spoil=lambda values: values):
    case = family(random)

    def values(shape, layout):
        return layout(spoil(random_values(random, shape, dtype)), random)

    with naming(case, dtype, layout, grad_layout):
        check(backend, case, values(case.shape, layout), lambda shape: values(shape, grad_layout))
