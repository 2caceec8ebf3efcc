"""Whole kernels on the simulated GPU: control flow, address spaces, cooperation, and what a launch's record counts."""

import cupy
import numpy as np
import pytest

import simulated_gpu

simulated_only = pytest.mark.skipif(not simulated_gpu.is_active(), reason="needs the simulated GPU")

THREADS = 96
T = np.arange(THREADS)
X = np.random.default_rng(0).integers(1, 100, THREADS, dtype=np.int32)
WARPS = X.reshape(-1, 32)
LANE = T % 32


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


def per_warp(values):
    return np.repeat(values, 32)


# The body of a kernel in which thread t has v = x[t] and sets y[t], and what y must then be.
PROGRAMS = {
    "lanes_meet_again_after_a_loop": (
        "int n = 0; for (; v != 1; ++n) v = v % 2 ? 3 * v + 1 : v / 2; y[t] = __shfl_xor_sync(~0u, n, 1);",
        [collatz_steps(int(X[t ^ 1])) for t in T],
    ),
    "jump_table": (
        'asm("{ table: .branchtargets a, b, c; brx.idx %1, table; a: mov.b32 %0, 5; bra end; b: mov.b32 %0, 7;'
        ' bra end; c: mov.b32 %0, 9; end: }" : "=r"(y[t]) : "r"(v % 3));',
        5 + 2 * (X % 3),
    ),
    "nested_calls_with_a_barrier": ("y[t] = mirrored(v) + twice(t).b;", 2 * X[::-1] + 2 * T),
    "local_array": (
        "int a[9]; for (int i = 0; i < 9; ++i) a[i] = x[i] + t; y[t] = a[v % 9];",
        X[X % 9] + T,
    ),
    "constant_and_global_variables": (
        "y[t] = kPrimes[v % 4] + offsets[t % 2];",
        np.array([2, 3, 5, -7])[X % 4] + 10 * (T % 2),
    ),
    "generic_pointer_to_three_spaces": (
        "__shared__ int s[96]; int a[2] = {-1, -2}; s[t] = 1000; const int* p[] = {s + t, a + t % 2, x + t};"
        "y[t] = *p[v % 3];",
        np.choose(X % 3, [1000, -1 - T % 2, X]),
    ),
    "lanes_in_different_arrays": ("y[t] = t; y[t] = (t % 3 ? x : y)[t];", np.where(T % 3, X, T)),
    "narrow_and_hinted_loads": (
        "char4 c = __ldcs((const char4*)kBytes); __stcg(y + t, c.y * __ldg(x + t) + kBytes[t % 4]);",
        -2 * X + np.array([1, -2, 3, -4])[T % 4],
    ),
    "shuffle_up": ("y[t] = __shfl_up_sync(~0u, v, 3, 16);", X[np.where(T % 16 >= 3, T - 3, T)]),
    "shuffle_down": ("y[t] = __shfl_down_sync(~0u, v, 3, 8);", X[np.where(T % 8 < 5, T + 3, T)]),
    "shuffle_by_index": ("y[t] = __shfl_sync(~0u, v, v, 16);", X[T - T % 16 + X % 16]),
    "shuffle_in_teams": ("y[t] = __shfl_xor_sync(0xfu << (t & 28), v, 2);", X[T ^ 2]),
    "shuffle_after_lanes_exit": (
        "y[t] = 0; if (t % 32 >= 8) return; y[t] = __shfl_xor_sync(~0u, v, 4);",
        np.where(LANE < 8, X[T ^ 4], 0),
    ),
    "ballot": ("y[t] = __ballot_sync(~0u, v & 1);", per_warp((WARPS % 2 << np.arange(32)).sum(axis=1).astype("i4"))),
    "any_and_all": ("y[t] = __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 70);", per_warp([2, 3, 0])),
    "active_mask": ("y[t] = 0; if (t < 5) y[t] = __activemask();", np.where(T < 5, 31, 0)),
    "block_votes": (
        "int n = __syncthreads_count(v > 50); int any = __syncthreads_or(t == 7); int all = __syncthreads_and(t != 7);"
        "y[t] = 4 * n + 2 * !!any + !!all;",
        np.full(THREADS, 4 * (X > 50).sum() + 2),
    ),
    "atomics": (
        "__shared__ int sum; if (t == 0) sum = 0; y[t] = 0; __syncthreads(); atomicAdd(&sum, v); atomicMax(y, v);"
        "atomicCAS(y + 1, 0, 5); __syncthreads(); if (t > 1) y[t] = sum;",
        [X.max(), 5] + [X.sum()] * (THREADS - 2),
    ),
}

SOURCE = """
__constant__ int kPrimes[] = {2, 3, 5, -7};
__device__ int offsets[2] = {0, 10};
__device__ __align__(4) signed char kBytes[] = {1, -2, 3, -4};
struct Two { short a; long long b; };
struct Table { char flag; double weights[5]; const int* x; };

__device__ __noinline__ Two twice(int v) { return {1, 2 * v}; }
__device__ __noinline__ int mirrored(int v) {
  __shared__ int s[96];
  s[threadIdx.x] = twice(v).b;
  __syncthreads();
  return s[95 - threadIdx.x];
}
__device__ __noinline__ double weight(const Table* table, int i) { return table->weights[i]; }

extern "C" {
__global__ void look_up(const __grid_constant__ Table table, double* y) {
  const int i = table.x[threadIdx.x] % 5;
  y[threadIdx.x] = table.flag * table.weights[i] + weight(&table, 4 - i);
}
__global__ void number_threads(int* y) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  y[i] = i;
}
__global__ void sum_rows(const float4* x, float* y) {
  __shared__ float partial[2];
  const float4 v = x[blockIdx.x * 64 + threadIdx.x];
  float sum = v.x + v.y + v.z + v.w;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) y[blockIdx.x] = partial[0] + partial[1];
}
__global__ void increment(char* y) { y[blockIdx.x * 256ll + threadIdx.x] += 1; }
}
""" + "\n".join(
    f'extern "C" __global__ void {name}(const int* x, int* y) {{ const int t = threadIdx.x; int v = x[t]; {body} }}'
    for name, (body, _) in PROGRAMS.items()
)


@pytest.fixture(scope="module")
def module():
    return cupy.RawModule(code=SOURCE)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(module, name):
    y = cupy.empty(THREADS, np.int32)
    module.get_function(name)((1,), (THREADS,), (cupy.asarray(X), y))
    np.testing.assert_array_equal(y.get(), PROGRAMS[name][1])


def test_structure_parameter_is_indexed_at_run_time(module):
    x, y, weights = cupy.asarray(X), cupy.empty(THREADS), np.array([0.5, 1.5, -2, 8, 3])
    dtype = np.dtype([("flag", "i1"), ("weights", "f8", 5), ("x", "u8")], align=True)
    module.get_function("look_up")((1,), (THREADS,), (np.array((3, weights, x.data.ptr), dtype)[()], y))
    np.testing.assert_array_equal(y.get(), 3 * weights[X % 5] + weights[4 - X % 5])


def test_host_reaches_a_modules_variable(module):
    offsets = cupy.ndarray(2, np.int32, module.get_global("offsets"))
    assert offsets.get().tolist() == [0, 10]


def test_every_thread_of_a_three_dimensional_launch_runs(module):
    y = cupy.empty(24 * 105, np.int32)
    module.get_function("number_threads")((2, 3, 4), (7, 5, 3), (y,))
    np.testing.assert_array_equal(y.get(), np.arange(y.size))


@simulated_only
def test_record_counts_what_a_launch_did(module):
    x, y, stream = cupy.asarray(np.ones((3, 256), np.float32)), cupy.empty(3, np.float32), cupy.cuda.Stream()
    with simulated_gpu.record() as log, stream:
        module.get_function("sum_rows")((3,), (64,), (x, y), shared_mem=16)
    (launch,) = log.launches
    assert y.get().tolist() == [256, 256, 256]
    assert (launch.name, launch.grid, launch.block) == ("sum_rows", (3, 1, 1), (64, 1, 1))
    assert (launch.stream, launch.device, launch.blocks_run) == (stream.ptr, 0, 3)
    assert (launch.static_shared_bytes, launch.dynamic_shared_bytes) == (8, 16)
    assert launch.global_memory == ({16: 3 * 64}, {4: 3})
    assert launch.shared_memory == ({4: 3 * 2}, {4: 3 * 2})
    assert launch.local_memory == ({}, {})
    assert (launch.shuffles, launch.barriers) == (6 * 5, 6)


@simulated_only
def test_instructions_are_counted_once_for_each_warp():
    ptx = b"""
    .visible .entry count() {
        .reg .pred p;
        .reg .b32 t;
        mov.u32 t, %tid.x;
        setp.lt.u32 p, t, 16;
        @p bra join;
        cvt.sat.u8.u32 t, t;
    join:
        add.u32 t, t, 1;
        ret;
    }"""
    module = cupy.cuda.function.Module()
    module.load(ptx)
    with simulated_gpu.record() as log:
        module.get_function("count")((1,), (64,), ())
    assert log.launches[0].instructions == 2 * 6


@simulated_only
def test_chosen_blocks_of_a_huge_grid(module):
    y = cupy.zeros(2**32 + 256, np.int8)
    with simulated_gpu.only_blocks(lambda count: [0, count - 1]), simulated_gpu.record() as log:
        module.get_function("increment")((y.size // 256,), (256,), (y,))
    assert log.launches[0].blocks_run == 2
    assert y[255:257].get().tolist() == [1, 0]
    assert y[2**32 - 1 : 2**32 + 1].get().tolist() == [0, 1]
