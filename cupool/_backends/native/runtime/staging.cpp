#include "runtime/staging.h"

namespace cupool {
namespace {

// The same elements in the same order, in rows that are as long as can be.
Box with_long_rows(Box box) {
  if (box.columns == 1) return {1, box.rows, box.channels, 0, {box.row_stride, box.spacing.channel}};
  if (box.row_stride == box.columns * box.spacing.column)
    return {1, box.rows * box.columns, box.channels, 0, box.spacing};
  return box;
}

// Converts `count` lines, at once where they lie end to end on both sides.
void convert_lines(Convert convert, const char* source, Index source_stride, Index source_bytes, char* target,
                   Index target_stride, Index target_bytes, Index count, Index length) {
  if (source_stride == length * source_bytes && target_stride == length * target_bytes)
    return convert(source, target, count * length);
  for (Index i = 0; i < count; i++) convert(source + i * source_stride, target + i * target_stride, length);
}

}  // namespace

Staging::Staging(const IndexedKernels& kernels, Stored type)
    : kernels_(kernels),
      conversion_(kernels.conversions[int(type)]),
      array_bytes_(stored_bytes(type)),
      buffer_bytes_(kernels.compared[compared_type(type)].bytes) {}

Staging::Staging(const IndexedKernels& kernels, Index number_bytes, Index index_bytes)
    : kernels_(kernels),
      conversion_{nullptr,
                  index_bytes ? kernels.resize_numbers[number_bytes == 8][__builtin_ctzl(index_bytes)] : nullptr},
      array_bytes_(index_bytes),
      buffer_bytes_(number_bytes) {}

// Each channel must have a dense line of its own.
bool Staging::can_transpose(const Box& box) const {
  return box.spacing.column == array_bytes_ && buffer_bytes_ == sizeof(float) &&
         std::min(box.columns, box.channels) >= kernels_.compared[kAsFloat].lanes;
}

void Staging::load(const char* array, Box box, char* buffer, char* spare) const {
  box = with_long_rows(box);
  const Convert widen = conversion_.widen;
  const Index length = box.columns * box.channels, line = box.columns * buffer_bytes_;
  const Spacing dense = dense_spacing(box.channels, buffer_bytes_);
  for (Index row = 0; row < box.rows; row++) {
    const char* source = array + row * box.row_stride;
    char* target = buffer + row * length * buffer_bytes_;
    if (widen && is_dense(box.spacing, box.columns, box.channels, array_bytes_)) {
      widen(source, target, length);
    } else if (can_transpose(box)) {
      if (widen)
        convert_lines(widen, source, box.spacing.channel, array_bytes_, spare, line, buffer_bytes_, box.channels,
                      box.columns);
      kernels_.transpose_lines(widen ? spare : source, widen ? line : box.spacing.channel, target, dense.column,
                               box.channels, box.columns);
    } else {
      copy_piece(source, box.spacing, widen ? spare : target, dense_spacing(box.channels, array_bytes_), box.columns,
                 box.channels, array_bytes_);
      if (widen) widen(spare, target, length);
    }
  }
}

void Staging::store(const char* buffer, char* array, Box box, char* spare) const {
  box = with_long_rows(box);
  const Convert narrow = conversion_.narrow;
  const Index length = box.columns * box.channels, line = box.columns * buffer_bytes_;
  const Spacing dense = dense_spacing(box.channels, buffer_bytes_);
  for (Index row = 0; row < box.rows; row++) {
    const char* source = buffer + row * length * buffer_bytes_;
    char* target = array + row * box.row_stride;
    if (narrow && is_dense(box.spacing, box.columns, box.channels, array_bytes_)) {
      narrow(source, target, length);
    } else if (can_transpose(box)) {
      kernels_.transpose_lines(source, dense.column, narrow ? spare : target, narrow ? line : box.spacing.channel,
                               box.columns, box.channels);
      if (narrow)
        convert_lines(narrow, spare, line, buffer_bytes_, target, box.spacing.channel, array_bytes_, box.channels,
                      box.columns);
    } else {
      if (narrow) narrow(source, spare, length);
      copy_piece(narrow ? spare : source, dense_spacing(box.channels, array_bytes_), target, box.spacing, box.columns,
                 box.channels, array_bytes_);
    }
  }
}

uint64_t read_index(const char* address, Index bytes) {
  if (bytes == 1) return read_as<uint8_t>(address);
  if (bytes == 2) return read_as<uint16_t>(address);
  return bytes == 4 ? read_as<uint32_t>(address) : read_as<uint64_t>(address);
}

void write_index(char* address, uint64_t index, Index bytes) {
  if (bytes == 1) return write_as(address, uint8_t(index));
  if (bytes == 2) return write_as(address, uint16_t(index));
  return bytes == 4 ? write_as(address, uint32_t(index)) : write_as(address, index);
}

}  // namespace cupool
