#include "maxpool/scatter.h"

#include <utility>

namespace cupool {
namespace {

// A load may have to wait until every earlier store knows its address. So this many places are read ahead of their
// stores.
constexpr int kAtOnce = 8;

// Calls `visit(i, element)` for each place.
template <class Element, class Visit>
void for_each_place(char* band, const uint32_t* places, Index count, const Visit& visit) {
  Index i = 0;
  for (; i + kAtOnce <= count; i += kAtOnce) {
    size_t several[kAtOnce];
#pragma GCC unroll 8
    for (int k = 0; k < kAtOnce; k++) several[k] = places[i + k];
#pragma GCC unroll 8
    for (int k = 0; k < kAtOnce; k++) visit(i + k, band + several[k] * sizeof(Element));
  }
  for (; i < count; i++) visit(i, band + size_t(places[i]) * sizeof(Element));
}

template <class Value>
void store_each(char* band, const uint32_t* places, const char* values, Index count) {
  for_each_place<Value>(band, places, count,
                        [=](Index i, char* element) { write_as(element, read_as<Value>(values + i * sizeof(Value))); });
}

template <class Value>
void add_each(char* band, const uint32_t* places, const char* values, Index count) {
  for_each_place<Value>(band, places, count, [=](Index i, char* sum) {
    write_as<Value>(sum, read_as<Value>(sum) + read_as<Value>(values + i * sizeof(Value)));
  });
}

// The first gradient to reach an element leaves its number there, which counts from 1.
template <class Slot, class Sum>
void add_by_slots(char* band, const uint32_t* places, const char* values, Index count, char* totals, Index listed) {
  for_each_place<Slot>(band, places, count, [=](Index i, char* element) {
    const size_t found = read_as<Slot>(element), slot = found | (-size_t(found == 0) & (listed + i + 1));
    write_as(element, Slot(slot));
    char* total = totals + (slot - 1) * sizeof(Sum);
    write_as(total, read_as<Sum>(total) + read_as<Sum>(values + i * sizeof(Sum)));
  });
}

// From the last to the first, since of those that met the first has their sum.
template <class Value>
void store_totals(char* band, const uint32_t* places, const char* totals, Index count) {
#pragma GCC unroll 4
  for (Index i = count - 1; i >= 0; i--)
    write_as(band + size_t(places[i]) * sizeof(Value), read_as<Value>(totals + i * sizeof(Value)));
}

}  // namespace

Scatter::Scatter(const IndexedKernels& kernels, Stored type, Summing summing, Index sum_bytes, bool are_windows_apart)
    : summing_(summing),
      bytes_(stored_bytes(type)),
      sum_bytes_(sum_bytes),
      zero_dropped_(kernels.zero_dropped[bytes_ / 4]) {
  if (summing != Summing::kOwnType) {
    halves_ = kernels.conversions[int(type)];
    if (sum_bytes == sizeof(double)) floats_ = kernels.floats_as_doubles;
  }
  // Where no two halves meet, they are added to zeros, and as integers.
  constexpr Loop kAdds[] = {add_each<uint16_t>, add_each<float>, add_each<double>};
  constexpr Loop kStores[] = {store_each<uint16_t>, store_each<uint32_t>, store_each<uint64_t>};
  add_ = kAdds[sum_bytes / 4];
  store_ = are_windows_apart ? kStores[sum_bytes / 4] : nullptr;
}

void Scatter::reserve(BufferLayout& layout, Index longest_piece, Index most_in_band) {
  const Index listed = summing_ == Summing::kSlots ? most_in_band : longest_piece;
  places_ = layout.reserve(listed * sizeof(uint32_t));
  kept_ = layout.reserve(longest_piece * bytes_);
  between_ = layout.reserve(halves_.widen && floats_.widen ? longest_piece * sizeof(float) : 0);
  values_ = layout.reserve(summing_ != Summing::kOwnType ? std::max(longest_piece, listed) * sum_bytes_ : 0);
  totals_ = layout.reserve(summing_ == Summing::kSlots ? listed * sum_bytes_ : 0);
}

void Scatter::add(Sums& sums, const char* gradients, Index count, bool has_dropped) const {
  // Makes the gradients' next form in a part of the buffer.
  const auto next_form = [&](Index part) { return std::exchange(gradients, sums.buffer + part); };
  if (has_dropped) zero_dropped_(next_form(kept_), sums.buffer + kept_, places(sums), count, sums.spread);
  const Index floats = floats_.widen ? between_ : values_;
  if (halves_.widen) halves_.widen(next_form(floats), sums.buffer + floats, count);
  if (floats_.widen) floats_.widen(next_form(values_), sums.buffer + values_, count);
  if (summing_ != Summing::kSlots)
    return (store_ && !has_dropped ? store_ : add_)(sums.data, places(sums), gradients, count);
  const auto add = !halves_.widen  ? add_by_slots<uint32_t, double>
                   : floats_.widen ? add_by_slots<uint16_t, double>
                                   : add_by_slots<uint16_t, float>;
  std::memset(sums.buffer + totals_ + sums.listed * sum_bytes_, 0, count * sum_bytes_);
  add(sums.data, places(sums), gradients, count, sums.buffer + totals_, sums.listed);
  sums.listed += count;
}

void Scatter::settle(Sums& sums) const {
  const Index count = std::exchange(sums.listed, 0);
  if (count == 0) return;
  char *spare = sums.buffer + values_, *totals = sums.buffer + totals_;
  for (const Convert narrow : {floats_.narrow, halves_.narrow}) {
    if (!narrow) continue;
    narrow(totals, spare, count);
    std::swap(totals, spare);
  }
  (halves_.widen ? store_totals<uint16_t> : store_totals<uint32_t>)(sums.data, places(sums), totals, count);
}

}  // namespace cupool
