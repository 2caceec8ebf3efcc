"""Each of the simulated GPU's checks catches a planted fault, and passes the same kernel without it."""

import cupy
import numpy as np
import pytest

import simulated_gpu
from simulated_gpu import Fault

pytestmark = pytest.mark.skipif(not simulated_gpu.is_active(), reason="a real GPU would not notice, or not recover")

# Each of these runs as one block of 64 threads on a zeroed y[64], and is right when `bug` is 0.
PLANTED = {
    "read_past_the_end": ("out of bounds", "y[t] = x[t + bug];", "offset 256 of a global array of 256 bytes", 63),
    "write_before_the_start": ("out of bounds", "y[t - bug] = 1;", "store of 4 bytes at offset -4", 0),
    "null_pointer": ("out of bounds", "y[t] = *(const int*)((long long)x * (1 - bug));", "in no array", 0),
    "shared_overrun_into_a_neighbour": (
        "out of bounds",
        "__shared__ int a[64], b[64]; a[t + bug] = t; b[t] = t; __syncthreads(); y[t] = a[63 - t] + b[63 - t];",
        "offset 256 of a static shared array of 256 bytes",
        63,
    ),
    "dynamic_shared_overrun": (
        "out of bounds",
        "extern __shared__ int s[]; s[t + bug] = t; __syncthreads(); y[t] = s[63 - t];",
        "offset 256 of a dynamic shared array of 256 bytes",
        63,
    ),
    "local_overrun": (
        "out of bounds",
        "int a[8]; for (int i = 0; i < 8; ++i) a[i] = x[i]; y[t] = a[x[t] % 8 + bug];",
        "local memory",
        7,
    ),
    "misaligned_vector": ("misaligned", "((int4*)y)[t % 8] = *(const int4*)(x + bug);", "16 bytes at 4 past", 0),
    "misaligned_shared": (
        "misaligned",
        "__shared__ int s[65]; *(int*)((char*)(s + t) + bug) = t; __syncthreads(); y[t] = s[63 - t];",
        "4 bytes at 1 past",
        0,
    ),
    "read_after_write": (
        "race",
        "__shared__ int s[64]; s[t] = t; if (!bug) __syncthreads(); y[t] = s[t % 32];",
        r"read after write by thread \(0, 0, 0\)",
        32,
    ),
    "write_after_read": (
        "race",
        "__shared__ volatile int s[64]; s[t] = t; __syncthreads(); y[t] = s[63];"
        "if (!bug) __syncthreads(); if (t == 63) s[63] = 0;",
        r"write after read by thread \(0, 0, 0\)",
        63,
    ),
    "write_after_write": (
        "race",
        "__shared__ int s[64]; s[t >> bug] = t; __syncthreads(); y[t] = s[0];",
        r"write after write by thread \(0, 0, 0\)",
        1,
    ),
    "race_on_one_byte": (
        "race",
        "__shared__ char s[64]; s[t] = t; y[t] = ((volatile char*)s)[t ^ bug];",
        "read after write",
        0,
    ),
    "race_through_a_generic_pointer": (
        "race",
        "__shared__ int s[64]; volatile int* p = x[1] ? s : y; p[t] = t; y[t] = p[t ^ bug];",
        "read after write",
        0,
    ),
    "missing_syncwarp": (
        "race",
        "__shared__ int s[64]; s[t] = t; if (!bug) __syncwarp(); y[t] = s[t ^ 1];",
        r"read after write by thread \(1, 0, 0\)",
        0,
    ),
    "write_after_read_in_a_warp": (
        "race",
        "__shared__ volatile int s[64]; s[t] = t; __syncwarp(); y[t] = s[t ^ 1]; if (!bug) __syncwarp(); s[t] = 0;",
        r"write after read by thread \(1, 0, 0\)",
        0,
    ),
    "syncwarp_of_the_wrong_lanes": (
        "race",
        "__shared__ int s[64]; s[t] = t; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); y[t] = s[t ^ (8 << bug)];",
        r"read after write by thread \(16, 0, 0\)",
        0,
    ),
    "syncwarp_across_warps": (
        "race",
        "__shared__ int s[64]; s[t] = t; __syncwarp(); y[t] = s[bug ? 0 : t ^ 1];",
        "read after write",
        32,
    ),
    "plain_store_beside_atomics": (
        "race",
        "__shared__ int s; if (t == 0) s = 0; if (!bug) __syncthreads(); atomicAdd(&s, t); __syncthreads(); y[t] = s;",
        "read after write",
        1,
    ),
    "uninitialised_shared": (
        "uninitialised read",
        "__shared__ int s[64]; if (t >= bug) s[t] = t; __syncthreads(); y[t] = s[63 - t];",
        "offset 0 of a shared array",
        63,
    ),
    "barrier_for_some_lanes": (
        "barrier divergence",
        "if (t < 64 - bug) __syncthreads(); y[t] = t;",
        r"thread \(63, 0, 0\) exited",
        0,
    ),
    "barrier_for_some_warps": (
        "barrier divergence",
        "for (int i = 0; i <= bug * (t / 32); ++i) __syncthreads(); y[t] = t;",
        r"thread \(0, 0, 0\) exited",
        32,
    ),
    "different_barriers": (
        "barrier divergence",
        "if (t < 32 * bug) { y[t] = __syncthreads_count(t); } else { __syncthreads(); }",
        r"thread \(32, 0, 0\) waits at another barrier",
        0,
    ),
    "mask_without_the_caller": ("wrong mask", "y[t] = __shfl_sync(~0u >> bug, t, 0);", "not in its own mask", 31),
    "mask_with_absent_lanes": (
        "wrong mask",
        "if (t < 16) y[t] = __shfl_xor_sync(bug ? ~0u : 0xffff, t, 1); __syncthreads();",
        "wait here for others",
        0,
    ),
    "shuffle_from_outside_the_mask": (
        "wrong mask",
        "if (t < 16) y[t] = __shfl_down_sync(0xffff, t, 1, 16 << bug);",
        "reads lane 16",
        15,
    ),
    "trap": ("trap", "if (bug && t == 5) __trap(); y[t] = t;", "trap", 5),
}

SOURCE = """
struct Pair { int count; float scale; };
extern "C" {
__global__ void copy(const int* x, int* y, long long shift) { y[threadIdx.x] = x[threadIdx.x + shift]; }
__global__ void scale(float* y, Pair pair, float offset) { y[0] = pair.count * pair.scale + offset; }
__global__ void __launch_bounds__(128) bounded(int* y) { y[0] = 1; }
__global__ void with_static_shared(int* y) { __shared__ volatile int s[256]; s[0] = 1; y[0] = s[0]; }
__global__ void unknown_instruction(int* y) { asm("fns.b32 %0, 1, 2, 3;" : "=r"(y[0])); }
__global__ void unknown_modifier(int* y) { asm("prmt.b32.rc8 %0, 1, 2, 3;" : "=r"(y[0])); }
}
""" + "\n".join(
    f'extern "C" __global__ void {name}(const int* x, int* y, int bug) {{ const int t = threadIdx.x; {body} }}'
    for name, (_, body, _, _) in PLANTED.items()
)


@pytest.fixture(scope="module")
def module():
    return cupy.RawModule(code=SOURCE)


def numbers(count):
    return cupy.asarray(np.arange(count, dtype=np.int32))


def copy(module, x, count, shift=0, **options):
    y = cupy.empty(count, np.int32)
    module.get_function("copy")((1,), (count,), (x, y, shift), **options)
    return y.get().tolist()


@pytest.mark.parametrize("name", PLANTED)
def test_planted_fault_is_named_and_the_next_launch_works(module, name):
    kind, _, detail, thread = PLANTED[name]

    def launch(bug):
        y = cupy.zeros(64, np.int32)
        module.get_function(name)((1,), (64,), (numbers(64), y, np.int32(bug)), shared_mem=256)
        return y.get()

    before = launch(bug=0)
    with pytest.raises(Fault, match=detail) as caught:
        launch(bug=1)
    assert caught.value.kind == kind
    assert f"kernel {name}" in str(caught.value)
    assert f"\n  thread ({thread}, 0, 0) of block (0, 0, 0)" in str(caught.value)
    np.testing.assert_array_equal(launch(bug=0), before)


def test_bounds_are_the_bytes_asked_for_and_not_the_pools(module):
    assert copy(module, numbers(3), 3) == [0, 1, 2]
    with pytest.raises(Fault, match="offset 12 of a global array of 12 bytes"):
        copy(module, numbers(3), 4)


def test_overrun_by_a_whole_block_of_the_pool_reaches_no_neighbour(module):
    cupy.empty(4096, np.int32)  # once freed, the pool cuts the next arrays from it side by side
    arrays = [numbers(128) for _ in range(3)]
    for shift in (-128, 128):
        with pytest.raises(Fault, match="out of bounds"):
            copy(module, arrays[1], 4, shift)


def test_use_after_free_although_the_pool_has_reused_the_block(module):
    x = numbers(4)
    pointer = np.uint64(x.data.ptr)
    assert copy(module, pointer, 4) == [0, 1, 2, 3]
    del x
    successor = numbers(4)
    with pytest.raises(Fault, match="use after free"):
        copy(module, pointer, 4)
    assert copy(module, successor, 4) == [0, 1, 2, 3]


def test_host_pointer_is_not_device_memory(module):
    host = np.zeros(4, np.int32)
    with pytest.raises(Fault, match="in no array"):
        copy(module, np.uint64(host.ctypes.data), 4)


def test_copies_and_memsets_keep_to_the_array():
    x, host = numbers(3), np.zeros(4, np.int32)
    with pytest.raises(Fault, match="out of bounds in a copy from host to device"):
        x.data.copy_from_host(host.ctypes.data, 16)
    with pytest.raises(Fault, match="out of bounds in a memset"):
        x.data.memset(0, 13)


def test_global_memory_is_uninitialised_until_something_writes_it(module):
    x = cupy.empty(12, np.int32)
    x[:3].set(np.array([7, 8, 9], np.int32))
    x[3:].data.memset(0, 24)
    module.get_function("copy")((1,), (2,), (x, x[9:], 0))
    assert copy(module, x, 11) == [7, 8, 9, 0, 0, 0, 0, 0, 0, 7, 8]
    with pytest.raises(Fault, match="uninitialised read in kernel copy: load of 4 bytes at offset 44"):
        copy(module, x, 12)
    with pytest.raises(Fault, match=r"uninitialised read in a copy from device to host: .* offset 44"):
        x.get()


def test_a_copy_on_the_device_passes_on_what_is_uninitialised(module):
    x, twin = cupy.empty(8, np.int32), cupy.empty(8, np.int32)
    x[4:].data.memset(0, 16)
    twin.data.copy_from_device(x.data, 32)
    assert copy(module, twin, 4, shift=4) == [0, 0, 0, 0]
    with pytest.raises(Fault, match="uninitialised read"):
        copy(module, twin, 4, shift=3)


@pytest.mark.parametrize(
    ("name", "grid", "block"),
    [
        ("with_static_shared", (0,), (1,)),
        ("with_static_shared", (2**32 + 1,), (1,)),
        ("with_static_shared", (1, 65536), (1,)),
        ("with_static_shared", (1, 1, 65536), (1,)),
        ("with_static_shared", (1,), (1, 1, 65)),
        ("with_static_shared", (1,), (33, 32)),
        ("bounded", (1,), (129,)),
    ],
)
def test_launch_limits(module, name, grid, block):
    y = cupy.zeros(1, np.int32)
    with pytest.raises(Fault, match=f"launch limit in kernel {name}"):
        module.get_function(name)(grid, block, (y,))
    module.get_function("bounded")((1, 2, 2), (128,), (y,))
    assert y.get() == 1


def test_more_than_48_kb_of_shared_memory_needs_an_opt_in(module):
    kernel, y = module.get_function("with_static_shared"), cupy.zeros(1, np.int32)
    kernel((1,), (1,), (y,), shared_mem=47 * 1024)
    with pytest.raises(Fault, match="max_dynamic_shared_size_bytes is 48128"):
        kernel((1,), (1,), (y,), shared_mem=47 * 1024 + 1)
    with pytest.raises(Fault, match="launch limit"):
        kernel.max_dynamic_shared_size_bytes = 226 * 1024 + 1
    kernel.max_dynamic_shared_size_bytes = 226 * 1024
    kernel((1,), (1,), (y,), shared_mem=226 * 1024)
    with cupy.cuda.Device(1), pytest.raises(Fault, match="launch limit"):
        module.get_function("with_static_shared")((1,), (1,), (cupy.zeros(1, np.int32),), shared_mem=64 * 1024)


def test_arguments_must_match_the_parameters(module):
    kernel, y = module.get_function("scale"), cupy.zeros(1, np.float32)
    pair = np.array((3, 0.5), [("count", "i4"), ("scale", "f4")])[()]
    wide_pair = np.array((3, 0.5), [("count", "i8"), ("scale", "f4")])[()]
    for arguments, detail in [
        ((y, pair), "2 arguments for 3 parameters"),
        ((y, pair, np.float32(1), y), "4 arguments for 3 parameters"),
        ((y, pair, 1.5), r"argument 2 \(float\) has 8 bytes, and its parameter has 4"),
        ((y, wide_pair, np.float32(1)), r"argument 1 \(void\) has 12 bytes, and its parameter has 8"),
    ]:
        with pytest.raises(Fault, match=f"wrong arguments in kernel scale: {detail}"):
            kernel((1,), (1,), arguments)
    kernel((1,), (1,), (y, pair, np.float32(1)))
    assert y.get() == 2.5


def test_array_module_and_stream_must_be_the_current_devices(module):
    x, stream, loaded_on_0 = numbers(2), cupy.cuda.Stream(), module.get_function("copy").kernel
    with cupy.cuda.Device(1):
        with pytest.raises(Fault, match="wrong device in kernel copy: load on an array of device 0"):
            copy(module, x, 2)
        with pytest.raises(Fault, match="wrong device in kernel copy: a stream of device 0"):
            copy(module, numbers(2), 2, stream=stream)
        with pytest.raises(Fault, match="wrong device in kernel copy: a module of device 0"):
            loaded_on_0((1,), (2,), (numbers(2), numbers(2), 0))
        with pytest.raises(Fault, match="wrong device in cudaEventRecord"):
            stream.record(cupy.cuda.Event())
        assert copy(module, numbers(2), 2, stream=cupy.cuda.Stream()) == [0, 1]


def test_destroyed_stream_is_refused(module):
    class Dangling:
        ptr = cupy.cuda.Stream().ptr

    with pytest.raises(Fault, match="invalid stream in kernel copy"):
        copy(module, numbers(2), 2, stream=Dangling)


@pytest.mark.parametrize(("name", "text"), [("unknown_instruction", "fns.b32"), ("unknown_modifier", "prmt.b32.rc8")])
def test_unknown_ptx_is_refused(module, name, text):
    with pytest.raises(NotImplementedError, match=f"does not know `{text} .* of kernel {name}"):
        module.get_function(name)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: cupy.cuda.malloc_managed(8), "runtime.mallocManaged"),
        (lambda: cupy.cuda.runtime.deviceSetLimit(0, 0), "runtime.deviceSetLimit"),
        (lambda: cupy.cuda.runtime.deviceGetLimit(0), "runtime.deviceGetLimit"),
        (lambda: cupy.cuda.function.LinkState(), "driver.linkCreate"),
    ],
)
def test_unimplemented_call_is_refused(call, name):
    with pytest.raises(NotImplementedError, match=name):
        call()
