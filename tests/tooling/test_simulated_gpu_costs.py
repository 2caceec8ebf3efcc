"""The simulated GPU's cost counters, on kernels whose costs are known."""

import cupy
import numpy as np
import pytest

from simulated_gpu.resources import resources

SIDE = 64
ELEMENTS = SIDE * SIDE
WARPS = ELEMENTS // 32

CODE = """
template <class T>
__global__ void copy(const T* x, T* y, int stride, int shift) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = x[i * stride + shift];
}

template <int Pitch>
__global__ void transpose(const float* x, float* y) {
  __shared__ float tile[32][Pitch];
  tile[threadIdx.y][threadIdx.x] = x[(blockIdx.y * 32 + threadIdx.y) * 64 + blockIdx.x * 32 + threadIdx.x];
  __syncthreads();
  y[(blockIdx.x * 32 + threadIdx.y) * 64 + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

template <class T>
__global__ void exchange(T* y, int stride) {
  __shared__ T words[256];
  for (int i = threadIdx.x; i < 256; i += 32) words[i] = y[i];
  __syncthreads();
  y[threadIdx.x] = words[threadIdx.x * stride];
}

template <bool Divides>
__global__ void combine(unsigned* y, unsigned by) {
  unsigned value = y[threadIdx.x];
  if (Divides) asm("mov.b32 %0, %0; div.u32 %0, %0, %1;" : "+r"(value) : "r"(by));
  if (!Divides) asm("xor.b32 %0, %0, %1;" : "+r"(value) : "r"(by));
  y[threadIdx.x] = value;
}

template <int Length>
__global__ void __launch_bounds__(1024, 2) hoard(float* y, int rounds) {
  y += threadIdx.x * Length;
  float kept[Length];
#pragma unroll
  for (int i = 0; i < Length; ++i) kept[i] = y[i];
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < Length; ++i) kept[i] *= kept[(i + 1) % Length];
  }
#pragma unroll
  for (int i = 0; i < Length; ++i) y[i] = kept[i];
}
"""


@pytest.fixture
def costs_of(record):
    def run(expression, grid, block, *arguments):
        kernel = cupy.RawModule(code=CODE, name_expressions=[expression]).get_function(expression)
        with record(costs=True) as log:
            kernel(grid, block, tuple(np.int32(value) if isinstance(value, int) else value for value in arguments))
        return log.launches[0].costs

    return run


def floats(count=ELEMENTS):
    return cupy.zeros(count, "float32")


@pytest.mark.parametrize(
    ("element", "stride", "shift", "sectors_loaded"),
    [
        ("float", 1, 0, 4 * WARPS),
        ("float4", 1, 0, 16 * WARPS),
        ("float", 2, 0, 8 * WARPS),
        ("float", 32, 0, 32 * WARPS),
        ("float", 1, 1, 4 * WARPS + 16),  # one more sector for each block
        ("float", 0, 0, 16),
    ],
)
def test_a_copy(costs_of, element, stride, shift, sectors_loaded):
    costs = costs_of(f"copy<{element}>", (16,), (256,), floats(32 * ELEMENTS), floats(4 * ELEMENTS), stride, shift)
    sectors_stored = WARPS * (16 if element == "float4" else 4)
    assert (costs.sectors_loaded, costs.sectors_stored) == (sectors_loaded, sectors_stored)


@pytest.mark.parametrize(("pitch", "ways"), [(32, 32), (33, 1), (34, 2)])
def test_a_transpose(costs_of, pitch, ways):
    costs = costs_of(f"transpose<{pitch}>", (2, 2), (32, 32), floats(), floats())
    assert costs.bank_conflicts == (ways - 1) * WARPS
    assert (costs.sectors_loaded, costs.sectors_stored) == (4 * WARPS, 4 * WARPS)


@pytest.mark.parametrize(
    ("element", "stride", "conflicts"),
    [("float", 0, 0), ("short", 2, 0), ("short", 4, 1), ("double", 1, 0), ("double", 2, 2), ("float4", 3, 0),
     ("float4", 4, 12)],
)  # fmt: skip
def test_bank_conflicts_by_width(costs_of, element, stride, conflicts):
    costs = costs_of(f"exchange<{element}>", (1,), (32,), floats(), stride)
    assert costs.bank_conflicts == conflicts


def test_a_division_takes_many_slots_and_a_move_none(costs_of):
    plain, dividing = (costs_of(f"combine<{divides}>", (1,), (64,), floats(), 3) for divides in ("false", "true"))
    assert dividing.issue_slots - plain.issue_slots == 2 * (18 - 1)


def test_the_assemblers_report_shows_a_spill():
    few, many = resources(CODE, "hoard<4>"), resources(CODE, "hoard<64>")
    assert 4 < few.registers <= 32 and few.spilled_bytes == few.local_bytes == 0
    assert many.registers == 32 and many.spilled_bytes > 0 and many.local_bytes > 0
