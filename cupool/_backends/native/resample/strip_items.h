// The items of work of the steps that sum long runs: one output row of one strip of columns, for some of the channels.
#pragma once

#include <algorithm>

#include "resample/methods.h"
#include "runtime/threads.h"

namespace cupool {

// Calls visit(source, target, row, strip, channels, buffer) for each item, with the arrays at its plane and channel.
template <class Visit>
void for_each_strip_item(const Geometry& geometry, const BufferLayout& layout, Index strips, Index item_channels,
                         double cycles, const char* source, char* target, Visit visit) {
  const Index rows = geometry.rows.target_size, channels = geometry.channels.source_size;
  const Index in_row = strips * divide_up(channels, item_channels);
  parallel_for(plane_count(geometry.batch) * rows * in_row, cycles, [&](Index begin, Index end) {
    char* buffer = layout.thread_buffer();
    Planes planes(geometry.batch, begin / in_row / rows);
    Index row = begin / in_row % rows, strip = begin % strips, channel = begin % in_row / strips * item_channels;
    for (Index item = begin; item < end; item++) {
      visit(source + planes.source + channel * geometry.channels.source_stride,
            target + planes.target + channel * geometry.channels.target_stride, row, strip,
            std::min(item_channels, channels - channel), buffer);
      if (++strip < strips) continue;
      strip = 0;
      if ((channel += item_channels) < channels) continue;
      channel = 0;
      if (++row < rows) continue;
      row = 0;
      planes.advance();
    }
  });
}

}  // namespace cupool
