// Turns positions within windows into flat indices. The code in this folder calls a flat index a *place*: an element's
// row-major number within the unpooled spatial axes.
#pragma once

#include "runtime/staging.h"

namespace cupool {

// The place of a position that names no tap. It stays outside every plane when real places, or itself once, are added
// to it modulo 2**64.
constexpr uint64_t kNowhere = uint64_t(1) << 62;

struct PositionRow {
  const char* positions;
  Index bytes;
  Spacing spacing;
  Index columns, channels;
};

// The spatial axes from that of a position's lowest digit on. That is from the last, unless they have been reordered.
using Digits = std::vector<size_t>;

inline Digits row_major_digits(size_t rank) {
  Digits digits(rank);
  for (size_t i = 0; i < rank; i++) digits[i] = rank - 1 - i;
  return digits;
}

// Writes the place of each position, or kNowhere if it names no tap. The row's first window is that at `outputs`.
void decode_positions(const PositionRow&, const std::vector<Windows>&, const Digits&, const std::vector<Index>& units,
                      const Index* outputs, uint64_t* places);

// What a step along each spatial axis adds to a place.
inline std::vector<Index> place_units(const std::vector<AuxAxis>& spatial, Index AuxAxis::* unpooled_size) {
  std::vector<Index> units(spatial.size(), 1);
  for (size_t i = spatial.size() - 1; i > 0; i--) units[i - 1] = units[i] * (spatial[i].*unpooled_size);
  return units;
}

// From a place to its offset in the unpooled array, as if along one line, plus what each carry into an outer axis adds.
struct Locator {
  struct Carry {
    uint64_t period, reciprocal;  // which has 64 fractional bits
    Index offset;
  };

  // A product with the reciprocal is exact below 2**32, and several times as fast as a division.
  template <bool kIsEven = false>
  Index offset_of(uint64_t place) const {
    Index offset = Index(place) * stride;
    for (const Carry* carry = begin; !kIsEven && carry != end; carry++) {
      const uint64_t carries = place >> 32 ? place / carry->period : __uint128_t(place) * carry->reciprocal >> 64;
      offset += Index(carries) * carry->offset;
    }
    return offset;
  }

  Index stride;
  const Carry *begin, *end;
};

// The spatial axes of the unpooled array, joined where it steps through them evenly.
class Unpooled {
 public:
  Unpooled(const std::vector<AuxAxis>& spatial, Index AuxAxis::* size, Index AuxAxis::* stride) {
    Index even_stride = 0;
    for (auto axis = spatial.rbegin(); axis != spatial.rend(); places *= (*axis++).*size) {
      if ((*axis).*size == 1) continue;
      if (places == 1) {
        stride_ = (*axis).*stride;
      } else if ((*axis).*stride != even_stride) {
        carries_.push_back({uint64_t(places), UINT64_MAX / places + 1, (*axis).*stride - even_stride});
      }
      even_stride = (*axis).*size * (*axis).*stride;
    }
  }

  bool is_even() const { return carries_.empty(); }
  Index line_length() const { return is_even() ? places : carries_[0].period; }
  Locator locator() const { return {stride_, carries_.data(), carries_.data() + carries_.size()}; }

  Index places = 1;

 private:
  Index stride_ = 0;
  std::vector<Locator::Carry> carries_;
};

// Writes the offset of each of a row of flat indices, or kNowhere if it has none.
void reorder_indices(const PositionRow&, const Unpooled&, uint64_t* places);

}  // namespace cupool
