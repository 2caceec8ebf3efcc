// The means of 2 x 2 pixels. An item of work is one output row.
#include "resample/methods.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

class Downsample2x2 final : public Step {
 public:
  Downsample2x2(const Problem& problem, double cycles)
      : geometry_(problem.geometry), cycles_(cycles), downsample_(downsample_2x2_kernel(problem.kernels, geometry_)) {
    // Small planes that follow each other like their rows are taken as one.
    Axis& rows = geometry_.rows;
    while (!geometry_.batch.empty() && geometry_.batch.back().target_stride == rows.target_size * rows.target_stride &&
           geometry_.batch.back().source_stride == 2 * rows.target_size * rows.source_stride) {
      rows.target_size *= geometry_.batch.back().target_size;
      geometry_.batch.pop_back();
    }
    if (!has_dense_target_rows(geometry_)) layout_.reserve(kLongestLine * geometry_.target_bytes);
  }

  const char* method() const override { return "downsample 2x2"; }

  void run(const char* source, char* target, char*, char*) const override {
    const Axis rows = geometry_.rows;
    const Index columns = geometry_.columns.target_size, channels = geometry_.channels.target_size;
    const Index length = columns * channels, bytes = geometry_.target_bytes;
    parallel_for(plane_count(geometry_.batch) * rows.target_size, cycles_, [&](Index begin, Index end) {
      char* buffer = has_dense_target_rows(geometry_) ? nullptr : layout_.thread_buffer();
      Planes planes(geometry_.batch, begin / rows.target_size);
      for (Index row = begin % rows.target_size; begin < end; row = 0, planes.advance()) {
        for (const Index stop = std::min(rows.target_size, row + end - begin); row < stop;) {
          const Index lines = std::min(stop - row, buffer ? kLongestLine / length : stop);
          char* corner = target + planes.target + row * rows.target_stride;
          downsample_({source + planes.source + 2 * row * rows.source_stride, rows.source_stride,
                       buffer ? buffer : corner, buffer ? length * bytes : rows.target_stride, lines, length});
          const Index joined = rows.target_stride == columns * geometry_.columns.target_stride ? lines : 1;
          for (Index i = 0; i < lines && buffer; i += joined) {
            copy_piece(buffer + i * length * bytes, dense_spacing(channels, bytes), corner + i * rows.target_stride,
                       target_spacing(geometry_), joined * columns, channels, bytes);
          }
          row += lines, begin += lines;
        }
      }
    });
  }

 private:
  Geometry geometry_;
  const double cycles_;
  const Downsample2x2Kernel downsample_;
  BufferLayout layout_;  // of rows that are copied on to a target that is not dense
};

}  // namespace

Downsample2x2Kernel downsample_2x2_kernel(const Kernels& kernels, const Geometry& geometry) {
  const Index channels = geometry.channels.source_size;
  if (geometry.source_type != geometry.target_type || channels > kMostDownsampledChannels) return nullptr;
  const bool can_write = has_dense_target_rows(geometry) || geometry.columns.target_size * channels <= kLongestLine;
  if (!has_dense_source_rows(geometry) || !can_write) return nullptr;
  // The integer kernels leave a line of fewer than about three vectors of floats to scalar code.
  if (geometry.source_type != kFloat32 && geometry.columns.target_size * channels < 3 * kernels.floats.lanes) {
    return kernels.narrower ? downsample_2x2_kernel(*kernels.narrower, geometry) : nullptr;
  }
  return kernels.typed[geometry.source_type].downsample_2x2[channels - 1];
}

std::unique_ptr<Step> prepare_downsample_2x2(const Problem& problem, double cycles) {
  return std::make_unique<Downsample2x2>(problem, cycles);
}

}  // namespace cupool
