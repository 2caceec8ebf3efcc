// The column of the first largest element, for blocks of channels at a time.
#include "labels/labels.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// About what a score costs, which decides how many threads are worth waking.
constexpr double kCyclesForEachScore = 0.5;

template <class Label>
void store_winners(const uint32_t* winners, Index count, char* target, Index stride) {
  for (Index i = 0; i < count; i++) write_as(target + i * stride, Label(winners[i]));
}

class Argmax final : public Step {
 public:
  Argmax(ArgmaxOfLines kernel, const Geometry& geometry) : kernel_(kernel), geometry_(geometry) {
    geometry_.batch.push_back(geometry.rows);
  }

  const char* method() const override { return "argmax"; }

  void run(const char* source, char* target, char*, char*) const override {
    const Axis &columns = geometry_.columns, &channels = geometry_.channels;
    const Index planes = plane_count(geometry_.batch), blocks = divide_up(channels.target_size, kArgmaxBlock);
    const Index bytes = geometry_.target_bytes;
    const auto store = bytes == 1   ? store_winners<uint8_t>
                       : bytes == 2 ? store_winners<uint16_t>
                       : bytes == 4 ? store_winners<uint32_t>
                                    : store_winners<uint64_t>;
    const double scores = double(planes) * columns.source_size * channels.source_size;
    parallel_for(planes * blocks, scores * kCyclesForEachScore, [&](Index begin, Index end) {
      uint32_t winners[kArgmaxBlock];
      Planes plane(geometry_.batch, begin / blocks);
      for (Index item = begin; item < end; item++) {
        const Index first = item % blocks * kArgmaxBlock, count = std::min(channels.target_size - first, kArgmaxBlock);
        const char* scores = source + plane.source + first * channels.source_stride;
        kernel_({scores, channels.source_stride, count, columns.source_stride, columns.source_size}, winners);
        store(winners, count, target + plane.target + first * channels.target_stride, channels.target_stride);
        if (first + count == channels.target_size) plane.advance();
      }
    });
  }

 private:
  const ArgmaxOfLines kernel_;
  Geometry geometry_;
};

}  // namespace

std::unique_ptr<Step> prepare_argmax(const LabelKernels& kernels, const Geometry& geometry, Stored source_type) {
  return std::make_unique<Argmax>(kernels.argmax[int(source_type)], geometry);
}

}  // namespace cupool
