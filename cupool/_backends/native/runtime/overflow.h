// Detects overflow by the FPU's sticky flag, so that the kernels themselves need no check.
#pragma once

#include <cfenv>

namespace cupool {

// Whether a step that this thread ran has left the range of its type since Python last asked. lp pooling asks.
inline thread_local bool has_left_range = false;

// Runs `body`, and returns whether it raised one of these floating-point flags. parallel_for passes on those that its
// workers raise.
template <class Body>
bool raises(int flags, const Body& body) {
  if (std::fetestexcept(flags)) std::feclearexcept(flags);  // Clearing takes much longer than testing.
  body();
  const bool is_raised = std::fetestexcept(flags) != 0;
  if (is_raised) has_left_range = true;
  return is_raised;
}

}  // namespace cupool
