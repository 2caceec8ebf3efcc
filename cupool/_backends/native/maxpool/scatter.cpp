#include "maxpool/scatter.h"

#include <utility>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace cupool {
namespace {

// A load may have to wait until every earlier store knows its address. So this many places are read ahead of their
// stores.
constexpr int kAtOnce = 8;
// As many bytes of a pending copy go out between those. More would fill the processor's write-combining buffers.
constexpr Index kStreamedAtOnce = 128;

// Calls `visit(i, element)` for each place, and `between()` after every few. Overlapping windows often have the same
// place as their neighbour, and an addition would wait for the last. So `kIsInterleaved` takes the list in several
// stretches side by side.
template <class Element, bool kIsInterleaved = false, class Visit, class Between>
void for_each_place(char* band, const uint32_t* places, Index count, const Visit& visit, const Between& between) {
  const Index turns = count / kAtOnce, apart = kIsInterleaved ? turns : 1, step = kIsInterleaved ? 1 : kAtOnce;
  for (Index i = 0; i < turns * step; i += step) {
    size_t several[kAtOnce];
#pragma GCC unroll 8
    for (int k = 0; k < kAtOnce; k++) several[k] = places[i + k * apart];
#pragma GCC unroll 8
    for (int k = 0; k < kAtOnce; k++) visit(i + k * apart, band + several[k] * sizeof(Element));
    between();
  }
  for (Index i = turns * kAtOnce; i < count; i++) visit(i, band + size_t(places[i]) * sizeof(Element));
}

template <class Value, bool kAdds, bool kIsInterleaved = false>
void put_each(char* band, const uint32_t* places, const char* values, Index count, PendingCopy& given) {
  const auto put = [=](Index i, char* sum) {
    const Value value = read_as<Value>(values + i * sizeof(Value));
    write_as<Value>(sum, kAdds ? read_as<Value>(sum) + value : value);
  };
  if (given.is_empty()) return for_each_place<Value, kIsInterleaved>(band, places, count, put, [] {});
  PendingCopy pending = given;  // Stores cannot alias a copy, so its fields stay in registers.
  for_each_place<Value, kIsInterleaved>(band, places, count, put, [&] { pending.advance(); });
  given = pending;
}

// The first gradient to reach an element leaves its number there, which counts from 1.
template <class Slot, class Sum>
void add_by_slots(char* band, const uint32_t* places, const char* values, Index count, char* totals, Index listed) {
  const auto add = [=](Index i, char* element) {
    const size_t found = read_as<Slot>(element), slot = found | (-size_t(found == 0) & (listed + i + 1));
    write_as(element, Slot(slot));
    char* total = totals + (slot - 1) * sizeof(Sum);
    write_as(total, read_as<Sum>(total) + read_as<Sum>(values + i * sizeof(Sum)));
  };
  for_each_place<Slot>(band, places, count, add, [] {});
}

// From the last to the first, since of those that met the first has their sum.
template <class Value>
void store_totals(char* band, const uint32_t* places, const char* totals, Index count) {
#pragma GCC unroll 4
  for (Index i = count - 1; i >= 0; i--)
    write_as(band + size_t(places[i]) * sizeof(Value), read_as<Value>(totals + i * sizeof(Value)));
}

}  // namespace

void PendingCopy::replace(const char* sums, char* target, Index bytes) {
  if (left_) stream_bytes(target_, sums_, left_);
  const Index head = std::min<Index>(-reinterpret_cast<uintptr_t>(target) % kWidestVector, bytes);
  if (head) stream_bytes(target, sums, head);
  sums_ = sums + head, target_ = target + head, left_ = bytes - head;
}

inline void PendingCopy::advance() {
#if defined(__x86_64__)
  if (left_ < kStreamedAtOnce) return;
#pragma GCC unroll 8
  for (Index at = 0; at < kStreamedAtOnce; at += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(target_ + at), read_as<__m128i>(sums_ + at));
  sums_ += kStreamedAtOnce, target_ += kStreamedAtOnce, left_ -= kStreamedAtOnce;
#endif
}

Scatter::Scatter(const IndexedKernels& kernels, Stored type, Summing summing, Index sum_bytes, bool are_windows_apart,
                 bool do_neighbours_meet)
    : summing_(summing),
      bytes_(stored_bytes(type)),
      sum_bytes_(sum_bytes),
      zero_dropped_(kernels.zero_dropped[bytes_ / 4]) {
  if (summing != Summing::kOwnType) {
    halves_ = kernels.conversions[int(type)];
    if (sum_bytes == sizeof(double)) floats_ = kernels.floats_as_doubles;
  }
  // Where no two halves meet, they are added to zeros, and as integers.
  constexpr Loop kAdds[] = {put_each<uint16_t, true>, put_each<float, true>, put_each<double, true>};
  constexpr Loop kStores[] = {put_each<uint16_t, false>, put_each<uint32_t, false>, put_each<uint64_t, false>};
  add_ = kAdds[sum_bytes / 4];
  if (do_neighbours_meet)
    add_ = sum_bytes == sizeof(float) ? put_each<float, true, true> : put_each<double, true, true>;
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
    return (store_ && !has_dropped ? store_ : add_)(sums.data, places(sums), gradients, count, sums.pending);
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
