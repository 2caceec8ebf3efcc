// The vote in the middle of very long lines. Each strip of outputs gets a table and a step of its own when it is due.
#include <stdexcept>

#include "coefficients/interior.h"
#include "labels/labels.h"

namespace cupool {
namespace {

// A strip's table stays in the second-level cache.
constexpr Index kStripWeights = 8192;

class VoteWithoutTable final : public Step {
 public:
  VoteWithoutTable(const LabelKernels& kernels, const Geometry& geometry, Interior interior, Index begin, Index end,
                   bool is_signed, double tie)
      : kernels_(kernels),
        geometry_(geometry),
        interior_(std::move(interior)),
        begin_(begin),
        end_(end),
        taps_(interior_.taps()),
        is_signed_(is_signed),
        tie_(tie) {
    if (taps_ < 2 || !interior_.is_inside(begin, end, geometry.columns))
      throw std::invalid_argument("the range is not in the middle of the axis");
  }

  const char* method() const override { return "vote without table"; }

  void run(const char* source, char* target, char*, char*) const override {
    const Axis& columns = geometry_.columns;
    std::vector<Axis> axes = geometry_.batch;
    const auto is_inside = [&](const Axis& axis) {
      return std::abs(axis.target_stride) < std::abs(columns.target_stride);
    };
    const size_t along = std::find_if(axes.begin(), axes.end(), is_inside) - axes.begin();
    axes.insert(axes.begin() + along, columns);
    std::vector<const Taps*> tables(axes.size());

    const Index most = divide_up(kStripWeights, taps_);
    std::vector<int32_t> starts(most);
    std::vector<int64_t> first(most), count(most), offset(most);
    std::vector<double> raw(most * taps_), weights(most * taps_), divisors(most), spare(most);
    for (Index start = begin_; start < end_; start += most) {
      const Index outputs = std::min(most, end_ - start);
      StripTaps strip = {outputs, 0, starts.data(), raw.data(), divisors.data(), spare.data()};
      interior_.weigh(start, 1, strip);
      for (Index i = 0; i < outputs; i++) {
        double *run = &weights[i * taps_], scale = strip.divisors ? 1 / divisors[i] : 1;
        for (Index k = 0; k < taps_; k++) run[k] = raw[k * outputs + i] * scale;
        // A weight of zero, which only the ends of a run can have, is no tap.
        const Index lead = run[0] <= 0;
        first[i] = starts[i] - starts[0] + lead, offset[i] = i * taps_ + lead;
        count[i] = taps_ - lead - (run[taps_ - 1] <= 0);
      }
      const Index inputs = starts[outputs - 1] - starts[0] + taps_;
      const Taps taps = {inputs,        outputs,        first.data(),    count.data(),
                         offset.data(), weights.data(), outputs * taps_, 1};
      axes[along].source_size = inputs, axes[along].target_size = outputs, tables[along] = &taps;
      prepare_vote(kernels_, axes, tables, geometry_.source_bytes, is_signed_, tie_)
          ->run(source + (strip.origin + starts[0]) * columns.source_stride, target + start * columns.target_stride,
                nullptr, nullptr);
    }
  }

 private:
  const LabelKernels& kernels_;
  const Geometry geometry_;
  const Interior interior_;
  const Index begin_, end_, taps_;
  const bool is_signed_;
  const double tie_;
};

}  // namespace

std::unique_ptr<Step> prepare_vote_without_table(const LabelKernels& kernels, const Geometry& geometry,
                                                 Interior interior, Index begin, Index end, bool is_signed,
                                                 double tie) {
  return std::make_unique<VoteWithoutTable>(kernels, geometry, std::move(interior), begin, end, is_signed, tie);
}

}  // namespace cupool
