// Detects overflow by the FPU's sticky flag, so that the kernels themselves need no check.
#pragma once

#include <cfenv>

namespace cupool {

// Whether a step that this thread ran has overflowed, or its guard has made a NaN, since Python last asked.
inline thread_local bool has_left_range = false;

// Runs `body`, and returns whether it raised the flag. parallel_for passes on an overflow that its workers raise.
template <class Body>
bool overflows(const Body& body) {
  if (std::fetestexcept(FE_OVERFLOW)) std::feclearexcept(FE_OVERFLOW);  // Clearing takes much longer than testing.
  body();
  const bool is_raised = std::fetestexcept(FE_OVERFLOW) != 0;
  if (is_raised) has_left_range = true;
  return is_raised;
}

}  // namespace cupool
