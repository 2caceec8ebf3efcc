"""torch's side of a call: its operators, autograd and autocast. Importing this registers ``torch.ops.cupool``.

It imports no part of torch's compiler, which would cost each data loader worker over a second.
"""

import torch

from . import autograd, lp_derivatives, operators
from .autocast import autocast_widens
from .autograd import record
from .recording import is_recording, recorded
from .tracing import call_operator, has_schema, is_eager, is_exporting_to_onnx, outside_graph, signature

__all__ = [
    "autocast_widens",
    "call_operator",
    "has_schema",
    "is_eager",
    "is_exporting_to_onnx",
    "is_recording",
    "outside_graph",
    "record",
    "recorded",
    "signature",
]

_library = torch.library.Library("cupool", "DEF")  # its operators last as long as it does
try:
    for _operator in operators.OPERATORS.values():
        _operator.register(_library)
        autograd.register(_operator, _library)
    lp_derivatives.register(_library)
except BaseException:  # such as Ctrl-C, after which the next import must find none of them defined
    _library._destroy()
    raise
