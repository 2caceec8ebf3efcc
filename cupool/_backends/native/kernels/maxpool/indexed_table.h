// Instantiates the kernels of indexed_kernels.h for the instruction set whose file includes this one.
#pragma once

#include "kernels/maxpool/channel_maxima.h"
#include "kernels/maxpool/column_maxima.h"
#include "kernels/maxpool/conversions.h"
#include "kernels/maxpool/line_maxima.h"
#include "kernels/maxpool/max_pool_backward.h"
#include "kernels/maxpool/powers.h"
#include "kernels/maxpool/run_maxima.h"
#include "kernels/maxpool/separable_maxima.h"
#include "kernels/resample/any_types.h"

namespace cupool {
namespace {

template <class As>
constexpr ComparedKernels kComparedKernels = {As::kLanes,
                                              As::kSize,
                                              max_along_channels<As>,
                                              max_along_columns<As>,
                                              reduce_line<As>,
                                              update_each<As>,
                                              max_of_taps < typename As::Value,
                                              As::kHasNans ? Ties::kOrdered : Ties::kIgnored >,
                                              max_of_taps<typename As::Value, Ties::kNumbered>};

template <class Value>
constexpr void set_own_width(IndexedKernels& kernels, Stored type) {
  kernels.max_of_taps[int(type)] = max_of_taps<Value, Ties::kIgnored>;
  kernels.max_of_runs[int(type)] = max_of_runs<Value>;
}

template <Index kIndexBytes, int kDigits = kMostDigits>
constexpr void set_lists(ListPlaces* lists) {
  lists[kDigits - 1] = list_places<kIndexBytes, kDigits>;
  if constexpr (kDigits > 1) set_lists<kIndexBytes, kDigits - 1>(lists);
}

constexpr IndexedKernels indexed_kernel_table() {
  IndexedKernels kernels = {};
  kernels.compared[kAsFloat] = kComparedKernels<AsFloat>;
  kernels.compared[kAsDouble] = kComparedKernels<AsDouble>;
  kernels.compared[kAsInt32] = kComparedKernels<AsInt32>;
  kernels.compared[kAsInt64] = kComparedKernels<AsInt64>;
  kernels.max_of_taps[int(Stored::kFloat16)] = max_of_taps<int16_t, Ties::kIgnored>;
  kernels.max_of_taps[int(Stored::kBfloat16)] = max_of_taps<int16_t, Ties::kIgnored>;
  set_own_width<float>(kernels, Stored::kFloat32);
  set_own_width<uint8_t>(kernels, Stored::kUint8);
  set_own_width<int8_t>(kernels, Stored::kInt8);
  set_own_width<uint16_t>(kernels, Stored::kUint16);
  set_own_width<int16_t>(kernels, Stored::kInt16);
  set_own_width<double>(kernels, Stored::kFloat64);
  set_own_width<uint32_t>(kernels, Stored::kUint32);
  set_own_width<int32_t>(kernels, Stored::kInt32);
  set_own_width<uint64_t>(kernels, Stored::kUint64);
  set_own_width<int64_t>(kernels, Stored::kInt64);
  kernels.screens[int(Stored::kFloat16)] = screen_floats<int16_t, 0x7C00>;
  kernels.screens[int(Stored::kBfloat16)] = screen_floats<int16_t, 0x7F80>;
  kernels.screens[int(Stored::kFloat32)] = screen_floats<int32_t, 0x7F800000>;
  kernels.screens[int(Stored::kFloat64)] = screen_floats<int64_t, int64_t(0x7FF) << 52>;
  kernels.conversions[int(Stored::kFloat16)] = kByVectors<Float16>;
  kernels.conversions[int(Stored::kBfloat16)] = kByVectors<Bfloat16>;
  kernels.conversions[int(Stored::kUint8)] = kByVectors<Uint8>;
  kernels.conversions[int(Stored::kInt8)] = kByScalars<int8_t, float>;
  kernels.conversions[int(Stored::kUint16)] = kByVectors<Uint16>;
  kernels.conversions[int(Stored::kInt16)] = kByVectors<Int16>;
  kernels.conversions[int(Stored::kUint32)] = {flip_signs<uint32_t>, flip_signs<uint32_t>};
  kernels.conversions[int(Stored::kUint64)] = {flip_signs<uint64_t>, flip_signs<uint64_t>};
  kernels.resize_numbers[0][0] = convert_scalars<uint32_t, uint8_t>;
  kernels.resize_numbers[0][1] = convert_scalars<uint32_t, uint16_t>;
  kernels.resize_numbers[0][3] = convert_scalars<uint32_t, uint64_t>;
  kernels.resize_numbers[1][0] = convert_scalars<uint64_t, uint8_t>;
  kernels.resize_numbers[1][1] = convert_scalars<uint64_t, uint16_t>;
  kernels.resize_numbers[1][2] = convert_scalars<uint64_t, uint32_t>;
  kernels.transpose_lines = transpose_lines;
  set_lists<1>(kernels.list_places[0]);
  set_lists<2>(kernels.list_places[1]);
  set_lists<8>(kernels.list_places[2]);
  kernels.zero_dropped[0] = zero_dropped<uint16_t>;
  kernels.zero_dropped[1] = zero_dropped<uint32_t>;
  kernels.zero_dropped[2] = zero_dropped<uint64_t>;
  kernels.floats_as_doubles = kByScalars<float, double>;
  kernels.map_floats = map_line<AsFloat>;
  kernels.map_doubles = map_line<AsDouble>;
  kernels.convert_line = convert_line;
  return kernels;
}

constexpr IndexedKernels kIndexedKernels = indexed_kernel_table();

}  // namespace
}  // namespace cupool
