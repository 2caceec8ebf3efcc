// The one function of the driver that is called without CuPy, for a machine that has no driver.
#include <utility>

extern "C" __attribute__((visibility("default"))) int cuThreadExchangeStreamCaptureMode(int* mode) {
  static thread_local int current = 0;
  std::swap(current, *mode);
  return 0;
}
