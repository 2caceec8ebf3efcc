// A pool of threads that share out a range of items.
//
// An item's result must not depend on which others it is computed with: then every thread count gives the same bits.
#pragma once

#include "kernels/kernels.h"

namespace cupool {

void set_thread_count(int count, bool limits_borrowing);
// Until it is called with 0, this thread's jobs run on a team of `count` that another library keeps.
void borrow_threads(int count);

using RangeFunction = void (*)(const void* context, Index begin, Index end);
void run_in_parallel(Index items, double cycles, RangeFunction function, const void* context);

// Calls `body(begin, end)` on pieces of [0, items). `cycles` estimates the whole: small jobs stay on this thread.
template <class Body>
void parallel_for(Index items, double cycles, const Body& body) {
  const auto call = [](const void* context, Index begin, Index end) {
    (*static_cast<const Body*>(context))(begin, end);
  };
  run_in_parallel(items, cycles, call, &body);
}

}  // namespace cupool
