// Visits the gradients that may belong to a band, in the order of its axes, and lists their places. It goes by *runs*:
// the outputs along one axis and all those inside it, where gradients and indices step through them evenly.
#pragma once

#include "maxpool/bands.h"
#include "maxpool/flat_indices.h"
#include "maxpool/scatter.h"

namespace cupool {

class GradientRuns {
 public:
  // The arguments outlive this. In the target, a place has `pitch` sums. If that is 0, the band is in a buffer,
  // where a place has a sum for each of the band's channels, and kStrayPlaces more follow the last.
  GradientRuns(const IndexedKernels&, const IndexedGeometry&, const std::vector<Windows>&, const Digits&, const Bands&,
               Index pitch, Scatter&, BufferLayout&);

  // `outputs` has room for one along each spatial axis.
  void add(const Band&, const char* source, const char* indices, char* sums, Index sum_bytes, char* buffer,
           PendingCopy&, Index* outputs) const;

  const char* method() const;
  Index table_size() const { return bytes_of(bases_) + bytes_of(plane_starts_); }

 private:
  struct Visit;

  void find_digits();
  void join_axes();
  void list_bases();
  void join_planes();

  void add_rows(Visit&, size_t axis, const char* gradients, const char* indices, Index corner) const;
  void add_piece(Visit&, const char* gradients, const char* indices, Range pixels, Range channels) const;
  bool list(Visit&, const char* indices, Range pixels, Range channels) const;
  bool decode(Visit&, const char* indices, Range pixels, Range channels) const;

  const IndexedKernels& kernels_;
  const IndexedGeometry& geometry_;
  const std::vector<Windows>& tables_;
  const Digits& digits_;
  const Bands& bands_;
  const Scatter& scatter_;
  const Index pitch_;
  const bool has_strays_;             // whether dropped gradients go to the sums after a band
  const Unpooled numbered_;           // from a flat index to its place among the reordered axes
  ListPlaces list_places_ = nullptr;  // null where vectors cannot find the places
  IndexRun common_ = {};              // with units that count places
  size_t axis_;
  Index slice_ = 1;  // the pixels of one output along the axis
  Index piece_;      // pixels
  Spacing gradient_spacing_, index_spacing_;
  std::vector<uint32_t> bases_, plane_starts_;  // Without bases, each piece makes its own.
  Index staged_gradients_, staged_indices_, staged_bases_, decoded_;
};

}  // namespace cupool
