// Walking and copying strided arrays, and the buffer in which each thread keeps its lines.
#pragma once

#include <cstring>
#include <functional>

#include "runtime/step.h"

namespace cupool {

// The bytes of the widest build's vectors.
constexpr Index kWidestVector = 64;

// An element at an address that need not be aligned.
template <class Element>
Element read_as(const void* address) {
  Element element;
  std::memcpy(&element, address, sizeof element);
  return element;
}

template <class Element>
void write_as(void* address, Element element) {
  std::memcpy(address, &element, sizeof element);
}

inline Index largest_factor(Index count, Index most) {
  while (count % most) most--;
  return most;
}

Index plane_count(const std::vector<Axis>& batch);

// Visits the planes of a batch in order, and starts over after the last.
class Planes {
 public:
  Planes(const std::vector<Axis>& batch, Index plane) : batch_(batch) { seek(plane); }

  void advance() {
    if (--left_ == 0) return seek(next_seek_);
    source += batch_.back().source_stride;
    target += batch_.back().target_stride;
  }

  Index source, target;  // the plane's offsets

 private:
  void seek(Index plane);

  const std::vector<Axis>& batch_;
  Index left_, next_seek_;  // planes left along the innermost axis, and the number of the one after them
};

// Makes one row of up to `most` neighbouring planes of one row, or returns null unless they lie end to end. `prepare`
// gets such a geometry and its count of planes, and is called again for any that are left over.
using PrepareJoined = std::function<std::unique_ptr<Step>(const Geometry&, Index count)>;
std::unique_ptr<Step> with_joined_planes(const Geometry&, Index most, const PrepareJoined& prepare);

// The offsets of the elements that come first once some axes are reversed, and a step that starts from those.
struct Corner {
  Index source = 0, target = 0, aux = 0;
};
std::unique_ptr<Step> from_corner(std::unique_ptr<Step>, Corner);

// The strides of a piece of a row.
struct Spacing {
  Index column, channel;
};

inline Spacing source_spacing(const Geometry& g) { return {g.columns.source_stride, g.channels.source_stride}; }
inline Spacing target_spacing(const Geometry& g) { return {g.columns.target_stride, g.channels.target_stride}; }
inline Spacing dense_spacing(Index channels, Index bytes) { return {channels * bytes, bytes}; }

inline bool is_dense(Spacing spacing, Index columns, Index channels, Index bytes) {
  return (channels == 1 || spacing.channel == bytes) && (columns == 1 || spacing.column == channels * bytes);
}
inline bool has_dense_source_rows(const Geometry& g) {
  return is_dense(source_spacing(g), g.columns.source_size, g.channels.source_size, g.source_bytes);
}
inline bool has_dense_target_rows(const Geometry& g) {
  return is_dense(target_spacing(g), g.columns.target_size, g.channels.target_size, g.target_bytes);
}

// How many whole pixels one shuffle can move, where they lie close together. It is 0 without such a kernel.
Index pixels_in_segment(Spacing, Index channels, Index bytes);
// Whether a copy between these is one for `reverse_pixels`.
bool can_reverse_pixels(Spacing from, Spacing to, Index channels, Index bytes);
// For a source that is dense but for the reversed channels of pixels shorter than a segment: the control of the shuffle
// that puts them in order. It is null for any other, and without such a kernel.
const uint8_t* narrow_reversal(Spacing, Index channels, Index bytes);
// The widest that the processor can run. They serve all copies, which have the same result on every instruction set.
inline const Kernels* widest_kernels = &kPortableKernels;

void copy_piece(const char* source, Spacing from, char* target, Spacing to, Index columns, Index channels, Index bytes);

// Whether a geometry's arrays are unlikely to be in the cache. Prefetching those that are only costs time.
bool is_worth_prefetching(const Geometry&);
// The processor follows one stream in a page, so it does not see short lines coming that are written side by side.
inline void prefetch_bytes(const char* start, Index bytes) {
  for (Index at = 0; at < bytes; at += 64) __builtin_prefetch(start + at);
}
// Whether a geometry's target is better written past the cache.
bool is_too_large_to_cache(const Geometry&);
bool is_too_large_to_cache(double target_bytes);
using CopyPiece = decltype(&copy_piece);
// copy_piece, or stream_piece for such a target.
CopyPiece copier_to_target(const Geometry&);
// Streaming pays only for whole cache lines, and the ends of a line are seldom such.
constexpr Index kShortestStreamed = 1024;

// How to write a geometry's target, which depends on its size and on where it lies.
class TargetStoring {
 public:
  // `are_lines_aligned` if, within a row, all lines start and end at multiples of 16 bytes.
  TargetStoring(const Geometry&, bool are_lines_aligned);
  Storing at(const char* target) const {
    return storing_ == Storing::kStreamed && reinterpret_cast<uintptr_t>(target) % 16 ? Storing::kPrefetched : storing_;
  }

 private:
  Storing storing_;
};

#if defined(__x86_64__)
constexpr bool kCanStream = true;
#else
constexpr bool kCanStream = false;
#endif
// Writes past the cache, where the processor can. Both addresses may have any alignment.
void stream_bytes(char* target, const char* source, Index bytes);
// The same for copy_piece, wherever the target is dense or would be but for reversed axes.
void stream_piece(const char* source, Spacing from, char* target, Spacing to, Index columns, Index channels,
                  Index bytes);
// A thread that has streamed calls this before any other may read what it wrote.
void finish_streaming();

// Runs a sum_lines kernel on `count` lines that all have one weight.
void sum_alike(void (*sum_lines)(const LineSums&), Type type, const char* source, Index stride, Index count,
               char* target, Index length, double weight);
// With one line, that is a conversion.
inline void scale_line(void (*sum_lines)(const LineSums&), Type type, const char* source, char* target, Index length,
                       double scale) {
  sum_alike(sum_lines, type, source, 0, 1, target, length, scale);
}

// The offsets of a step's temporaries in the buffer of whichever thread runs it.
class BufferLayout {
 public:
  // A piece starts on a cache line, and a kernel may run this far over its end.
  static constexpr Index kSlack = 128;

  Index reserve(Index bytes) {
    const Index start = size_;
    size_ += padded(bytes);
    return start;
  }

  // An odd number of cache lines, so that lines laid end to end do not fight over the same cache sets.
  static Index padded(Index bytes) { return round_up(bytes + kSlack, 64) | 64; }

  // Valid until this thread asks again.
  char* thread_buffer() const;

 private:
  Index size_ = 0;
};

}  // namespace cupool
