// Sparse gradients of halves are stored in their places as they are, so that no band of sums needs converting. The few
// that a later one displaces are listed, and added to it when the band is complete.
#pragma once

#include "runtime/staging.h"

namespace cupool {

struct Collision {
  char* address;
  uint16_t displaced;
};

// Every store is noted and then sifted, since a branch or an address that waits for what was displaced would be slow.
class Collisions {
 public:
  Collision* extend(Index count) {
    if (Index(list_.size()) < kept_ + count) list_.resize(2 * (kept_ + count));
    noted_ = kept_ + count;
    return &list_[kept_];
  }
  // Of those that were last noted, drops the ones that displaced a zero, or went to `stray`.
  void keep_real_ones(const char* stray);
  // Adds what was displaced in a band, and starts over. `totals` has room for the band's elements.
  void settle(const char* band, const Conversion&, double* totals);

 private:
  std::vector<Collision> list_;
  Index kept_ = 0, noted_ = 0;
};

}  // namespace cupool
