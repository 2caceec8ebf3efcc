// Cuts the target of a max's backward into *bands*: consecutive places, of some channels, in one plane or a few small
// ones. A band has some slices along one axis: all of the axes inside it, and one input of each outside.
#pragma once

#include "runtime/indexed.h"

namespace cupool {

struct Range {
  Index begin, end;
};

struct Band {
  Offsets offsets;      // the target's is the band's first element, and the others are their plane's
  const Index* pieces;  // along the spatial axes up to the bands' own
  Index planes, channels, slices, first_place, places;
};

struct Bands {
  // A band's elements have `element_bytes`. If those `are_copied`, they are not the target's own.
  Bands(const IndexedGeometry&, const std::vector<Windows>&, Index element_bytes, bool are_copied);

  // The counter goes through `sizes`.
  Band at(const IndexedGeometry&, const Counter&) const;
  // The outputs along an axis whose windows may reach into a band.
  Range outputs(const IndexedGeometry& geometry, const Band& band, size_t i) const {
    return i <= axis ? reaching[i][band.pieces[i]] : Range{0, geometry.spatial[i].source_size};
  }
  Index elements() const { return group * slices * units[axis] * chunk; }
  double most_gradients(const IndexedGeometry&) const;

  std::vector<AuxAxis> batch;  // without `planes`, its innermost axis
  AuxAxis planes;
  std::vector<Index> units;  // of places
  size_t axis = 0;
  Index group = 1, slices = 1, chunk = 1;  // the most planes, slices and channels of a band
  std::vector<std::vector<Range>> reaching;
  std::vector<Index> sizes;  // of the batch, the groups, the pieces of the spatial axes, and the chunks
};

}  // namespace cupool
