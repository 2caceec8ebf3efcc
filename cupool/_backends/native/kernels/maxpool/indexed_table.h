// Instantiates the kernels of indexed_kernels.h for the instruction set whose file includes this one.
#pragma once

#include "kernels/maxpool/channel_maxima.h"
#include "kernels/maxpool/column_maxima.h"
#include "kernels/maxpool/conversions.h"
#include "kernels/maxpool/line_maxima.h"
#include "kernels/maxpool/max_pool_backward.h"
#include "kernels/maxpool/powers.h"
#include "kernels/maxpool/separable_maxima.h"
#include "kernels/resample/any_types.h"

namespace cupool {
namespace {

template <class Value, class Number = Value>
constexpr SeparableKernels kSeparableKernels = {max_of_taps<Value>, running_max<Value, Number>};

template <class As>
constexpr ComparedKernels kComparedKernels = {As::kLanes,
                                              As::kSize,
                                              max_along_channels<As>,
                                              max_along_columns<As>,
                                              reduce_line<As>,
                                              update_each<As>,
                                              kSeparableKernels<typename As::Value, typename As::Number>};

constexpr IndexedKernels indexed_kernel_table() {
  IndexedKernels kernels = {};
  kernels.compared[kAsFloat] = kComparedKernels<AsFloat>;
  kernels.compared[kAsDouble] = kComparedKernels<AsDouble>;
  kernels.compared[kAsInt64] = kComparedKernels<AsInt64>;
  kernels.narrow[0] = kSeparableKernels<uint8_t>;
  kernels.narrow[1] = kSeparableKernels<int8_t>;
  kernels.narrow[2] = kSeparableKernels<uint16_t>;
  kernels.narrow[3] = kSeparableKernels<int16_t>;
  kernels.conversions[int(Stored::kFloat16)] = kByVectors<Float16>;
  kernels.conversions[int(Stored::kBfloat16)] = kByVectors<Bfloat16>;
  kernels.conversions[int(Stored::kUint8)] = kByVectors<Uint8>;
  kernels.conversions[int(Stored::kInt8)] = kByScalars<int8_t, float>;
  kernels.conversions[int(Stored::kUint16)] = kByVectors<Uint16>;
  kernels.conversions[int(Stored::kInt16)] = kByVectors<Int16>;
  kernels.conversions[int(Stored::kUint32)] = kByScalars<uint32_t, double>;
  kernels.conversions[int(Stored::kInt32)] = kByScalars<int32_t, double>;
  kernels.conversions[int(Stored::kUint64)] = {flip_signs, flip_signs};
  kernels.resize_numbers[0][0] = convert_scalars<uint32_t, uint8_t>;
  kernels.resize_numbers[0][1] = convert_scalars<uint32_t, uint16_t>;
  kernels.resize_numbers[0][3] = convert_scalars<uint32_t, uint64_t>;
  kernels.resize_numbers[1][0] = convert_scalars<uint64_t, uint8_t>;
  kernels.resize_numbers[1][1] = convert_scalars<uint64_t, uint16_t>;
  kernels.resize_numbers[1][2] = convert_scalars<uint64_t, uint32_t>;
  kernels.transpose_lines = transpose_lines;
  kernels.scatter_run[0] = scatter_run<0>;
  kernels.scatter_run[1] = scatter_run<1>;
  kernels.scatter_run[2] = scatter_run<2>;
  kernels.scatter_run[3] = scatter_run<3>;
  kernels.map_floats = map_line<AsFloat>;
  kernels.map_doubles = map_line<AsDouble>;
  kernels.convert_line = convert_line;
  return kernels;
}

constexpr IndexedKernels kIndexedKernels = indexed_kernel_table();

}  // namespace
}  // namespace cupool
