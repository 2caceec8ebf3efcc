"""Check a node's attributes and inputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

from .._arrays import Operand
from .._specs.arguments import real


def choice(op: str, name: str, value: Any, choices: Collection[str]) -> str:
    """The onnx package hands strings over as bytes."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    if not isinstance(text, str) or text not in choices:
        raise ValueError(f"{op}: {name} {value!r} is not one of {', '.join(choices)}")
    return text


def finite(op: str, name: str, entry: Any, whole: Any) -> float:
    number = real(op, name, entry, whole)
    if not math.isfinite(number):
        raise ValueError(f"{op}: {name} {whole!r} must be finite")
    return number


def check_dtype(op: str, x: Operand, dtypes: Sequence[str]) -> None:
    if x.dtype not in dtypes:
        raise TypeError(f"{op}: X has dtype {x.dtype}, which is not one of {', '.join(dtypes)}")
