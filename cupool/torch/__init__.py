"""cupool's side of torch. The ops themselves take tensors as they are."""

from .._extras import require as _require

_require("torch", "cupool.torch", "torch")

from . import _dispatch  # noqa: E402, F401  (registers the operators, as a loaded export needs)
from ._exchange import from_array, to_array  # noqa: E402

__all__ = ["from_array", "to_array"]
