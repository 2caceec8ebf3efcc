// A load may have to wait until every earlier store knows its address. So the addresses of several sums are found
// before the first of them is added to, and without a branch, which the edges of a band would keep mispredicting.
#include "maxpool/scatter.h"

namespace cupool {
namespace {

// As many addresses as the registers hold.
constexpr int kAtOnce = 4;
// Clearing and storing a band interrupts the processor's own prefetching.
constexpr Index kElementsAhead = 256;

// As a sum, a half that takes the place of another. Without collisions, halves are added to zeros as integers.
enum class Displacing : uint16_t {};

// One column across the channels, or one channel along the columns. Known strides leave registers for the addresses.
template <class Value, class Sum, class Number, bool kIsAcross, bool kIsDense>
__attribute__((always_inline)) inline void add_run(const GradientRow& row, Index column, Index channel) {
  constexpr bool kIsFlat = sizeof(Number) >= sizeof(uint32_t), kDisplaces = std::is_same_v<Sum, Displacing>;
  const auto along = [](Spacing spacing) { return kIsAcross ? spacing.channel : spacing.column; };
  const Index gradient_stride = kIsDense ? sizeof(Value) : along(row.gradient_spacing);
  const Index index_stride = kIsDense ? sizeof(Number) : along(row.index_spacing);
  const uint64_t place_stride = kIsDense && !kIsAcross ? sizeof(Sum) : row.sum_spacing.column;
  const uint64_t sum_stride = kIsDense ? sizeof(Sum) : row.sum_spacing.channel, places = row.places;
  const uint64_t *offsets = row.offsets, last_position = row.last_position;
  const uint64_t base = row.base + (kIsAcross && !kIsFlat ? row.windows[column].first : 0);
  const Window* window = row.windows;
  // As integers, since each may step beyond its array.
  const uintptr_t stray = uintptr_t(row.stray);
  uintptr_t gradient =
      uintptr_t(row.gradients + column * row.gradient_spacing.column + channel * row.gradient_spacing.channel);
  uintptr_t index = uintptr_t(row.indices + column * row.index_spacing.column + channel * row.index_spacing.channel);
  uintptr_t sums = uintptr_t(row.sums) + channel * sum_stride;

  const auto next_address = [&] {
    uint64_t place = read_as<Number>(reinterpret_cast<const void*>(index));
    if constexpr (!kIsFlat) place = offsets[sizeof(Number) == 1 ? place : std::min(place, last_position)];
    if constexpr (!kIsFlat && !kIsAcross) place += window++->first;
    place += base;
    uintptr_t address = sums + place * place_stride;
    asm("" : "+r"(address));  // computed either way, or the choice below becomes a branch
    index += index_stride;
    if (kIsAcross) sums += sum_stride;
    return reinterpret_cast<void*>(place < places ? address : stray);
  };
  Index left = kIsAcross ? row.channels : row.columns;
  Collision* noted = kDisplaces ? row.collisions->extend(left) : nullptr;
  const auto add_next = [&](void* address) {
    const Value value = read_as<Value>(reinterpret_cast<const void*>(gradient));
    if constexpr (kDisplaces) {
      *noted++ = {static_cast<char*>(address), read_as<uint16_t>(address)};
      write_as(address, value);
    } else {
      write_as<Sum>(address, read_as<Sum>(address) + value);
    }
    gradient += gradient_stride;
  };
  for (; left >= kAtOnce; left -= kAtOnce) {
    if (kIsDense) __builtin_prefetch(reinterpret_cast<const void*>(gradient + kElementsAhead * sizeof(Value)));
    if (kIsDense && kIsFlat) __builtin_prefetch(reinterpret_cast<const void*>(index + kElementsAhead * sizeof(Number)));
    void* addresses[kAtOnce];
#pragma GCC unroll 8
    for (void*& address : addresses) address = next_address();
#pragma GCC unroll 8
    for (void* address : addresses) add_next(address);
  }
  for (; left > 0; left--) add_next(next_address());
  if (kDisplaces) row.collisions->keep_real_ones(row.stray);
}

template <class Value, class Sum, class Number, bool kIsAcross, bool kIsDense>
__attribute__((noinline)) void add_runs(const GradientRow& row) {
  if (kIsDense && !kIsAcross) return add_run<Value, Sum, Number, kIsAcross, kIsDense>(row, 0, 0);
  for (Index i = 0; i < (kIsAcross ? row.columns : row.channels); i++) {
    add_run<Value, Sum, Number, kIsAcross, kIsDense>(row, kIsAcross ? i : 0, kIsAcross ? 0 : i);
  }
}

template <class Value, class Sum, class Number>
void scatter(const GradientRow& row) {
  if (row.channels >= 2 * kAtOnce) {
    const bool is_dense = row.gradient_spacing.channel == sizeof(Value) &&
                          row.index_spacing.channel == sizeof(Number) && row.sum_spacing.channel == sizeof(Sum);
    return is_dense ? add_runs<Value, Sum, Number, true, true>(row) : add_runs<Value, Sum, Number, true, false>(row);
  }
  const bool is_dense =
      row.channels == 1 && row.gradient_spacing.column == sizeof(Value) && row.index_spacing.column == sizeof(Number);
  return is_dense ? add_runs<Value, Sum, Number, false, true>(row) : add_runs<Value, Sum, Number, false, false>(row);
}

template <class Value, class Sum>
Scatter scatter_by(Index index_bytes) {
  if (index_bytes == 1) return scatter<Value, Sum, uint8_t>;
  if (index_bytes == 4) return add_runs<Value, Sum, uint32_t, false, true>;  // Only a dense list has these.
  return index_bytes == 2 ? scatter<Value, Sum, uint16_t> : scatter<Value, Sum, uint64_t>;
}

}  // namespace

Scatter scatter_for(Index value_bytes, Index sum_bytes, Index index_bytes, bool are_windows_apart) {
  if (value_bytes == sizeof(uint16_t))
    return are_windows_apart ? scatter_by<uint16_t, uint16_t>(index_bytes)
                             : scatter_by<uint16_t, Displacing>(index_bytes);
  if (value_bytes == sizeof(double)) return scatter_by<double, double>(index_bytes);
  return sum_bytes == sizeof(double) ? scatter_by<float, double>(index_bytes) : scatter_by<float, float>(index_bytes);
}

}  // namespace cupool
