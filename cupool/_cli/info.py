"""``cupool info``: what a bug report needs."""

from __future__ import annotations

import platform
from importlib import metadata

from .. import __version__
from .._backends import native
from .._base.extras import require_cupy
from .processors import print_missing, processors

_PACKAGES = (
    "numpy",
    "cupy",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cuda-toolkit",
    "torch",
    "scipy",
    "pillow",
    "ml_dtypes",
    "dask",
    "jax",
    "xarray",
)


def run() -> int:
    print(f"cupool {__version__}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        for distribution in list(metadata.distributions(name=package))[:1]:
            print(f"{package} {distribution.version}")
    found, missing = processors()
    if found[0].device is not None:
        driver = require_cupy().cuda.runtime.driverGetVersion()
        print(f"CUDA driver {driver // 1000}.{driver % 1000 // 10}")
    if native.is_built():
        print(f"instruction set: {native.instruction_set()}")
    for processor in found:
        print(f"available: {processor}")
    print_missing(missing)
    return 0
