// The means of 2 x 2 pixels of uint8. An item of work is one output row.
#include "methods.h"
#include "threads.h"
#include "views.h"

namespace cupool {
namespace {

class Halves final : public Step {
 public:
  Halves(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        halve_lines_(problem.kernels.halve_lines[geometry_.channels.source_size - 1]) {}

  const char* method() const override { return "halves"; }

  void run(const char* source, char* target, char*) const override {
    const Axis rows = geometry_.rows;
    const Index length = geometry_.columns.target_size * geometry_.channels.target_size;
    parallel_for(plane_count(geometry_.batch) * rows.target_size, cycles_, [&](Index begin, Index end) {
      Planes planes(geometry_.batch, begin / rows.target_size);
      for (Index row = begin % rows.target_size; begin < end; begin++) {
        const char* upper = source + planes.source + 2 * row * rows.source_stride;
        halve_lines_(upper, upper + rows.source_stride, target + planes.target + row * rows.target_stride, length);
        if (++row < rows.target_size) continue;
        row = 0;
        planes.advance();
      }
    });
  }

 private:
  const Geometry geometry_;
  const double cycles_;
  const HalveLines halve_lines_;
};

}  // namespace

std::unique_ptr<Step> prepare_halves(const Problem& problem, double cycles) {
  return std::make_unique<Halves>(problem, cycles);
}

}  // namespace cupool
