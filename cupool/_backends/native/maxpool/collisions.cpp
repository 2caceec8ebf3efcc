#include "maxpool/collisions.h"

#include <utility>

namespace cupool {

void Collisions::keep_real_ones(const char* stray) {
  Collision *kept = list_.data() + kept_, *next = kept, *const end = list_.data() + noted_;
  const auto sift = [&](auto... several) {
    ((*kept = several, kept += (several.displaced != 0) & (several.address != stray)), ...);
    next += sizeof...(several);
  };
  while (end - next >= 4) sift(next[0], next[1], next[2], next[3]);  // as in scatter.cpp, the loads go first
  while (next < end) sift(*next);
  kept_ = kept - list_.data();
}

void Collisions::settle(const char* band, const Conversion& conversion, double* totals) {
  constexpr Index kPiece = 256;
  const Index count = std::exchange(kept_, 0);
  const auto place_of = [&](const Collision& each) { return (each.address - band) / 2; };
  // Each collision's `read` goes through a conversion to its `write`.
  const auto convert_each = [&](Convert convert, auto result, const auto& read, const auto& write) {
    decltype(read(list_[0])) given[kPiece];
    decltype(result) converted[kPiece];
    for (Index done = 0; done < count; done += kPiece) {
      const Index length = std::min(kPiece, count - done);
      for (Index i = 0; i < length; i++) given[i] = read(list_[done + i]);
      convert(reinterpret_cast<const char*>(given), reinterpret_cast<char*>(converted), length);
      for (Index i = 0; i < length; i++) write(list_[done + i], converted[i]);
    }
  };
  convert_each(
      conversion.widen, float(), [](const Collision& each) { return read_as<uint16_t>(each.address); },
      [&](const Collision& each, float last) { totals[place_of(each)] = last; });
  convert_each(
      conversion.widen, float(), [](const Collision& each) { return each.displaced; },
      [&](const Collision& each, float earlier) { totals[place_of(each)] += earlier; });
  convert_each(
      conversion.narrow, uint16_t(), [&](const Collision& each) { return float(totals[place_of(each)]); },
      [](const Collision& each, uint16_t total) { write_as(each.address, total); });
}

}  // namespace cupool
