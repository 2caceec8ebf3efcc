"""A stand-in for CUDA's runtime and driver, on which a CUDA build of torch starts without a GPU.

``python -m cuda_standin ARGUMENTS`` runs ``python ARGUMENTS`` on it. In that process, `bridge` joins it to the
simulated GPU, or else `counting` makes every launch free. docs/simulated-gpu.rst has the details.
"""

import ctypes
import functools
import os
from importlib.util import find_spec
from pathlib import Path

from simulated_gpu import hardware
from simulated_gpu.build import build_small_library

_MARK = "CUDA_STANDIN"


def is_loaded() -> bool:
    """Return whether this process runs on the stand-in."""
    return _MARK in os.environ


def environment() -> dict[str, str]:
    """Return the environment for a process that is to run on the stand-in, which is built if need be."""
    # The runtime's headers include crt/, which of the wheels that torch needs only Triton's has.
    headers = _folder_of("nvidia.cu13") / "include", _folder_of("triton") / "backends" / "nvidia" / "include"
    flags = [f"-I{folder}" for folder in headers] + [f"-D{name}={value}" for name, value in _figures().items()]
    built = build_small_library(Path(__file__).with_name("standin.cpp"), *flags, soname="libcuda.so.1")
    # CUB is compiled into CuPy with a runtime of its own.
    return {**os.environ, _MARK: "1", "LD_PRELOAD": str(built), "CUPY_ACCELERATORS": ""}


@functools.cache
def library() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"the stand-in needs a CUDA 13 build of torch, which would have brought {package}")
    return Path(next(iter(spec.submodule_search_locations)))


def _figures() -> dict[str, object]:
    """The simulated card, as the macros of standin.cpp."""
    major, minor = hardware.COMPUTE_CAPABILITY
    capability = {"cudaDevAttrComputeCapabilityMajor": major, "cudaDevAttrComputeCapabilityMinor": minor}
    assignments = []
    for field, value in hardware.PROPERTIES.items():
        if isinstance(value, tuple):
            assignments += [f"card.{field}[{axis}] = {limit}" for axis, limit in enumerate(value)]
        elif isinstance(value, int):
            assignments.append(f"card.{field} = {value}")
    return {
        "ARCHITECTURE": 10 * major + minor,
        "ATTRIBUTES": ", ".join(f"{{{name}, {value}}}" for name, value in (hardware.ATTRIBUTES | capability).items()),
        "DEVICE_COUNT": hardware.DEVICE_COUNT,
        "MEMORY_BYTES": hardware.MEMORY_BYTES,
        "SET_PROPERTIES": "; ".join(assignments),
    }
