// Adds pieces of gradients to the sums of a band, at places that have been listed.
#pragma once

#include "runtime/staging.h"

namespace cupool {

// What a band's elements are while gradients come in.
enum class Summing {
  kOwnType,  // Sums of the gradients' type. Halves may be these only where no two meet.
  kWide,     // Sums of a wider type, which are all converted in the end.
  // For few gradients that need wider sums. An element has the number of its sum in a list, or zero, until in the end
  // the rounded sum replaces that.
  kSlots,
};

// The sums of a finished band, which are streamed to the target a little at a time between the next band's additions.
// So memory and the processor work at once.
class PendingCopy {
 public:
  // Finishes the earlier one.
  void replace(const char* sums, char* target, Index bytes);
  void advance();
  void finish() { replace(nullptr, nullptr, 0); }
  bool is_empty() const { return left_ == 0; }

 private:
  const char* sums_ = nullptr;
  char* target_ = nullptr;
  Index left_ = 0;
};

// One thread's band, or one plane of it.
struct Sums {
  char* data;
  uint32_t spread;  // Each place up to this one, whose bits are all set, is the band's.
  char* buffer;     // the thread's
  PendingCopy& pending;
  Index listed = 0;
};

class Scatter {
 public:
  // The numbers of slots must fit a half.
  static constexpr Index kMostSlots = UINT16_MAX;

  Scatter(const IndexedKernels&, Stored type, Summing, Index sum_bytes, bool are_windows_apart,
          bool do_neighbours_meet);
  void reserve(BufferLayout&, Index longest_piece, Index most_in_band);

  Summing summing() const { return summing_; }
  // Where the places of the next piece go.
  uint32_t* places(const Sums& sums) const { return reinterpret_cast<uint32_t*>(sums.buffer + places_) + sums.listed; }
  void add(Sums&, const char* gradients, Index count, bool has_dropped) const;
  // Follows the last piece.
  void settle(Sums&) const;

 private:
  using Loop = void (*)(char* sums, const uint32_t* places, const char* values, Index count, PendingCopy&);

  const Summing summing_;
  const Index bytes_, sum_bytes_;
  const ZeroDropped zero_dropped_;
  Conversion halves_ = {}, floats_ = {};  // to floats, and on to doubles
  Loop add_, store_;                      // the second is null if windows overlap
  Index places_, kept_, between_, values_, totals_;
};

}  // namespace cupool
