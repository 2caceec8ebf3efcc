"""What each family aims at: a speed over the best peer on one CPU thread, and a share of a copy's speed on a GPU."""

from __future__ import annotations

from .workloads import Workload

#: No case may be slower than its best peer. The rest is for noise.
LOWEST_SPEEDUP = 0.95
#: On a GPU, a smaller workload comes from the cache and takes little longer than its launch.
FULL_BANDWIDTH_BYTES = 50_000_000

# With AVX-512: (contiguous, channels_last).
_TARGETS = {
    ("average", "float32", "forward"): (2.5, 2.3),
    ("average", "float32", "backward"): (15, 3),
    ("max", "float32", "forward"): (3.5, 2.5),
    ("max with indices", "float32", "forward"): (20, 1.8),
    ("max", "float32", "backward"): (1.5, 1.5),
    ("max with indices", "float32", "backward"): (1.5, 1.5),
    ("global", "float32", "forward"): (1.3, 2.8),
    ("global", "float16", "forward"): (6.5, 9),
    ("global", "float32", "backward"): (3, 3),
    ("global", "float16", "backward"): (1.2, 1.2),
    ("adaptive", "float32", "forward"): (3, 2),
    ("bilinear down", "float32", "forward"): (2.8, 2.2),
    ("bilinear down", "uint8", "forward"): (5, 2.5),
    ("bilinear up", "float32", "forward"): (8.5, 1.3),
    ("bilinear up", "float32", "backward"): (23, 3.3),
    ("antialias", "float32", "forward"): (10, 18),
    ("antialias", "float32", "backward"): (70, 80),
    ("antialias", "uint8", "forward"): (5.5, 2.5),
}
_AVX2_SHARE, _AVX2_UINT8_SHARE = 0.8, 0.6


def target_for(workload: Workload, instruction_set: str) -> float | None:
    """The target of the workload's family, if it has one."""
    pair = _TARGETS.get((workload.family, workload.dtype, workload.direction))
    if pair is None:
        return None
    target = pair[workload.channels_last]
    if instruction_set == "avx2":
        return target * (_AVX2_UINT8_SHARE if workload.dtype == "uint8" else _AVX2_SHARE)
    return target if instruction_set == "avx512" else 1


def share_of_copy_for(family: str, dtype: str) -> float:
    if family != "antialias":
        return 0.9
    return 0.35 if dtype == "uint8" else 0.6
