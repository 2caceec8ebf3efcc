// Takes the place of CUDA's runtime and driver under LD_PRELOAD, so that a CUDA build of torch starts without a GPU.
//
// On its own, device memory is host memory, handles are mere numbers, and a launch is only counted. Once a handler is
// set, every call that does work goes to it instead. The build defines the card's figures, from hardware.py.
#include <dlfcn.h>
#include <driver_types.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#define EXPORT extern "C" __attribute__((visibility("default")))
// For a call whose arguments do not matter.
#define SUCCEEDS(name) \
  EXPORT int name() { return cudaSuccess; }
// For a call that only writes a value through its first argument.
#define ANSWERS(name, Type, value) \
  EXPORT int name(Type* result) { return *result = (value), cudaSuccess; }
// Leaves the rest of the calling function to the handler, if there is one.
#define FORWARD(...) \
  if (handler) return forward(__func__, __VA_ARGS__)

using Handle = std::uint64_t;
using Handler = int (*)(const char* name, const std::uint64_t* arguments, int count);

namespace {

// In the order of `Counts` in counting.py.
enum Counter { kLaunches, kMallocs, kCopies, kWaits, kCounterCount };

constexpr int kCudaVersion = 13000;
constexpr std::size_t kAlignment = 512;
constexpr std::pair<int, int> kAttributes[] = {ATTRIBUTES};

Handler handler = nullptr;
std::atomic<std::uint64_t> counts[kCounterCount];
std::atomic<Handle> last_handle = 0x1000;

// A context is its device's number plus one. A new thread has none, and counts as being on device 0.
thread_local Handle context = 0;
// After a launch of its own, torch learns of a failure only from cudaGetLastError.
thread_local int last_error = cudaSuccess;
thread_local int capture_mode = cudaStreamCaptureModeGlobal;
thread_local cudaLaunchConfig_t pushed_launch;

int current_device() { return context ? context - 1 : 0; }
Handle new_handle() { return last_handle += 16; }
int count(Counter counter) { return counts[counter].fetch_add(1, std::memory_order_relaxed), cudaSuccess; }
int unsupported() { return cudaErrorNotSupported; }

template <typename... Arguments>
int forward(const char* name, Arguments... arguments) {
  const std::uint64_t words[] = {(std::uint64_t)arguments...};
  const int error = handler(name, words, sizeof...(arguments));
  if (error) last_error = error;
  return error;
}

}  // namespace

// What Python calls

EXPORT void standin_set_handler(Handler replacement) { handler = replacement; }
EXPORT std::uint64_t standin_count(int counter) { return counts[counter]; }
SUCCEEDS(standin_ignore)

// Devices and contexts

EXPORT int cudaGetDeviceProperties(cudaDeviceProp* result) {
  cudaDeviceProp& card = *result = {};
  std::strcpy(card.name, "Stand-in GPU");
  SET_PROPERTIES;
  return cudaSuccess;
}

EXPORT int cudaDeviceGetAttribute(int* result, int attribute) {
  *result = 0;
  for (const auto& [known, value] : kAttributes) {
    if (known == attribute) *result = value;
  }
  return cudaSuccess;
}

EXPORT int cudaSetDevice(int device) {
  if (device < 0 || device >= DEVICE_COUNT) return cudaErrorInvalidDevice;
  return context = device + 1, cudaSuccess;
}

EXPORT int cuDeviceGetAttribute(int* result, int attribute) { return cudaDeviceGetAttribute(result, attribute); }
EXPORT int cuDeviceGet(int* result, int device) { return *result = device, cudaSuccess; }
EXPORT int cuCtxSetCurrent(Handle replacement) { return context = replacement, cudaSuccess; }
EXPORT int cuDevicePrimaryCtxRetain(Handle* result, int device) { return *result = device + 1, cudaSuccess; }
EXPORT int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  return *flags = 0, *active = 1, cudaSuccess;
}
EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* most) { return *least = 0, *most = -5, cudaSuccess; }
ANSWERS(cuCtxGetCurrent, Handle, context)
ANSWERS(cuCtxGetDevice, int, current_device())
ANSWERS(cudaGetDevice, int, current_device())
ANSWERS(cudaGetDeviceCount, int, DEVICE_COUNT)
ANSWERS(cudaDeviceCanAccessPeer, int, 0)
ANSWERS(cudaDriverGetVersion, int, kCudaVersion)
ANSWERS(cudaRuntimeGetVersion, int, kCudaVersion)
ANSWERS(cuDriverGetVersion, int, kCudaVersion)

EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** result, unsigned, std::uint64_t, int* status) {
  void* const found = dlsym(RTLD_DEFAULT, name);
  *result = found ? found : reinterpret_cast<void*>(unsupported);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Errors

EXPORT int cudaPeekAtLastError() { return last_error; }
EXPORT int cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
EXPORT int cuGetErrorString(int, const char** text) { return *text = "refused by the stand-in", cudaSuccess; }
EXPORT int cuGetErrorName(int error, const char** text) { return cuGetErrorString(error, text); }

// Memory

EXPORT int cudaHostAlloc(void** result, std::size_t size) {
  return posix_memalign(result, kAlignment, size) ? cudaErrorMemoryAllocation : cudaSuccess;
}

EXPORT int cudaFreeHost(void* address) { return std::free(address), cudaSuccess; }

EXPORT int cudaMalloc(void** result, std::size_t size) {
  cudaSetDevice(current_device());
  FORWARD(result, size);
  count(kMallocs);
  return cudaHostAlloc(result, size);
}

EXPORT int cudaFree(void* address) {
  cudaSetDevice(current_device());
  FORWARD(address);
  return cudaFreeHost(address);
}

EXPORT int cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  FORWARD(available, total);
  return *available = *total = MEMORY_BYTES, cudaSuccess;
}

EXPORT int cudaMemcpyAsync(void* to, const void* from, std::size_t size, int kind, Handle stream) {
  FORWARD(to, from, size, kind, stream);
  std::memmove(to, from, size);
  return count(kCopies);
}

EXPORT int cudaMemsetAsync(void* to, int value, std::size_t size, Handle stream) {
  FORWARD(to, value, size, stream);
  return std::memset(to, value, size), cudaSuccess;
}

EXPORT int cudaMemcpy(void* to, const void* from, std::size_t size, int kind) {
  count(kWaits);
  return cudaMemcpyAsync(to, from, size, kind, 0);
}

EXPORT int cudaMemset(void* to, int value, std::size_t size) { return cudaMemsetAsync(to, value, size, 0); }

EXPORT int cudaPointerGetAttributes(cudaPointerAttributes* result, void* address) {
  *result = {};
  result->devicePointer = address;
  return cudaSuccess;
}

EXPORT int cuPointerGetAttribute(void** result, int, void* address) { return *result = address, cudaSuccess; }

// Streams and events

EXPORT int cudaStreamCreateWithPriority(Handle* result, unsigned flags, int priority) {
  cudaSetDevice(current_device());
  FORWARD(result, flags, priority);
  return *result = new_handle(), cudaSuccess;
}

EXPORT int cudaEventCreateWithFlags(Handle* result, unsigned flags) {
  FORWARD(result, flags);
  return *result = new_handle(), cudaSuccess;
}

EXPORT int cudaEventRecord(Handle event, Handle stream) {
  FORWARD(event, stream);
  return cudaSuccess;
}

EXPORT int cudaStreamWaitEvent(Handle stream, Handle event) {
  FORWARD(stream, event);
  return cudaSuccess;
}

EXPORT int cudaEventElapsedTime(float* result, Handle start, Handle stop) {
  FORWARD(result, start, stop);
  return *result = 1, cudaSuccess;
}

EXPORT int cudaDeviceSynchronize() {
  FORWARD(current_device());
  return count(kWaits);
}

EXPORT int cudaStreamSynchronize(Handle stream) {
  FORWARD(stream);
  return count(kWaits);
}

EXPORT int cudaEventSynchronize(Handle event) {
  FORWARD(event);
  return count(kWaits);
}

EXPORT int cudaStreamCreateWithFlags(Handle* result, unsigned flags) {
  return cudaStreamCreateWithPriority(result, flags, 0);
}

EXPORT int cudaStreamCreate(Handle* result) { return cudaStreamCreateWithFlags(result, 0); }
EXPORT int cudaEventCreate(Handle* result) { return cudaEventCreateWithFlags(result, 0); }
EXPORT int cudaEventRecordWithFlags(Handle event, Handle stream) { return cudaEventRecord(event, stream); }
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)

// Graphs

EXPORT int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(capture_mode, *mode), cudaSuccess; }
EXPORT int cudaThreadExchangeStreamCaptureMode(int* mode) { return cuThreadExchangeStreamCaptureMode(mode); }

EXPORT int cudaStreamBeginCapture(Handle stream, int mode) {
  FORWARD(stream, mode);
  return unsupported();
}

EXPORT int cudaStreamEndCapture(Handle stream, Handle* graph) {
  FORWARD(stream, graph);
  return unsupported();
}

EXPORT int cudaStreamGetCaptureInfo(Handle stream, int* status, Handle* identity, Handle* graph) {
  FORWARD(stream, status, identity, graph);
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}

EXPORT int cudaGraphLaunch(Handle graph, Handle stream) {
  FORWARD(graph, stream);
  return unsupported();
}

EXPORT int cudaStreamIsCapturing(Handle stream, int* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr);
}

EXPORT int cudaGraphInstantiateWithFlags(Handle* result, Handle graph) { return *result = graph, cudaSuccess; }
// torch asks only so that it can warn of an empty graph.
EXPORT int cudaGraphGetNodes(Handle, void*, std::size_t* node_count) { return *node_count = 1, cudaSuccess; }
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)

// Kernels. Those that come this way are machine code, which nothing here can run.

EXPORT int cudaLaunchKernel(Handle kernel) {
  FORWARD(kernel);
  return count(kLaunches);
}

EXPORT int __cudaLaunchKernel(Handle kernel) { return cudaLaunchKernel(kernel); }
EXPORT int cudaLaunchKernelExC(const void*, Handle kernel) { return cudaLaunchKernel(kernel); }
EXPORT int cuLaunchKernel(Handle kernel) { return cudaLaunchKernel(kernel); }
EXPORT int cuLaunchKernelEx(const void*, Handle kernel) { return cudaLaunchKernel(kernel); }
EXPORT int __cudaGetKernel(Handle* result, Handle function) { return *result = function, cudaSuccess; }

// The compiler turns <<<...>>> into these two.
EXPORT int __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream) {
  return pushed_launch = {grid, block, shared_bytes, stream}, cudaSuccess;
}

EXPORT int __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pushed_launch.gridDim;
  *block = pushed_launch.blockDim;
  *shared_bytes = pushed_launch.dynamicSmemBytes;
  *stream = pushed_launch.stream;
  return cudaSuccess;
}

// torch and Triton size some launches by these answers, which are those of a light kernel.
constexpr int kThreadsPerBlock = 1024, kRegisters = 32, kResidentBlocks = 4;

EXPORT int cudaFuncGetAttributes(cudaFuncAttributes* result) {
  *result = {};
  result->maxThreadsPerBlock = kThreadsPerBlock;
  result->numRegs = kRegisters;
  result->ptxVersion = result->binaryVersion = ARCHITECTURE;
  return cudaSuccess;
}

EXPORT int cuFuncGetAttribute(int* result, int attribute) {
  constexpr int kMaxThreadsPerBlock = 0, kNumRegs = 4;  // of CUfunction_attribute
  return *result = attribute == kMaxThreadsPerBlock ? kThreadsPerBlock
                   : attribute == kNumRegs          ? kRegisters
                                                    : 0,
         cudaSuccess;
}

ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, kResidentBlocks)
ANSWERS(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, kResidentBlocks)
ANSWERS(cuModuleLoad, Handle, new_handle())
ANSWERS(cuModuleLoadData, Handle, new_handle())
ANSWERS(cuModuleLoadDataEx, Handle, new_handle())
ANSWERS(cuModuleGetFunction, Handle, new_handle())
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cudaFuncSetAttribute)

// torch and Triton do not load without these, and do not call them here.
#define UNSUPPORTED(name) \
  EXPORT int name() { return unsupported(); }
UNSUPPORTED(cuCtxGetLimit)
UNSUPPORTED(cuCtxSetLimit)
UNSUPPORTED(cuLaunchCooperativeKernel)
UNSUPPORTED(cuLinkAddData_v2)
UNSUPPORTED(cuLinkComplete)
UNSUPPORTED(cuLinkCreate_v2)
UNSUPPORTED(cuTensorMapEncodeTiled)
