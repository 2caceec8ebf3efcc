#include "resample/vertical/short_rows.h"

namespace cupool {
namespace {

// An int16 holds a sum of bytes whose weights of each sign add up to no more than this.
constexpr Index kLargestBasisSum = INT16_MAX / UINT8_MAX;
// With more rows, even a slope of 1 exceeds that.
constexpr Index kLongestSegment = 31;
// A segment is prefetched while the one before it is summed. A larger one than this is prefetched along its rows.
constexpr Index kMostPrefetchedBytes = 1 << 16, kAheadAlongRow = 384;

// The weights of a segment's two moments are `level` and `slope * (row - middle)`, as large as they can be.
struct Bases {
  Index middle = 0, level = 0, slope = 0;
  uint32_t pairs[kLongestSegment + 1] = {};
};

struct AllBases {
  constexpr AllBases() {
    for (Index rows = 1; rows <= kLongestSegment; rows++) {
      Bases& bases = of_rows[rows];
      const Index middle = bases.middle = rows / 2;
      bases.level = std::min<Index>(kLargestBasisSum / rows, INT8_MAX);
      bases.slope = middle > 1 ? kLargestBasisSum / (middle * (middle + 1) / 2) : INT8_MAX;
      for (Index k = 0; k < rows; k++) {
        bases.pairs[k & ~1] |= uint8_t(bases.level) * 0x10001u << k % 2 * 8;
        bases.pairs[k | 1] |= uint8_t(bases.slope * (k - middle)) * 0x10001u << k % 2 * 8;
      }
    }
  }
  Bases of_rows[kLongestSegment + 1];
};
constexpr AllBases kBases;

// Where a segment starts: after the last output that it does not reach.
Index bound(const Taps& taps, Index segment) {
  return segment < 2 ? taps.first[segment] : taps.first[segment - 2] + taps.count[segment - 2];
}

}  // namespace

void PairedRows::run(const ShortImageKernels& kernels, const ShortBand& band) const {
  for (Index i = 0, y = band.first; i < band.count; i++, y++) {
    kernels.sum_rows({band.source + table_.first[y] * band.stride, band.stride, table_.count[y], band.length,
                      band.lines + i * band.line_stride},
                     table_.run(y), table_.bits - bits_);
  }
}

bool MomentRows::suits(const Taps& taps) {
  for (Index i = 0; i <= taps.out_size && taps.out_size > 1; i++) {
    const Index rows = bound(taps, i + 1) - bound(taps, i);
    if (rows < 1 || rows > kLongestSegment || (i < taps.out_size && taps.first[i] < bound(taps, i))) return false;
  }
  return taps.out_size > 1;
}

MomentRows::MomentRows(const Taps& taps, int bits) : bounds_(taps.out_size + 2), weights_(taps.out_size + 1) {
  const double scale = std::ldexp(1, 15 + bits), unit = 1 / scale;
  const auto factor = [&](double weight, Index basis) {
    const double exact = std::clamp<double>(weight * scale / basis, -INT16_MAX, INT16_MAX);
    return int16_t(exact + std::copysign(0.5, exact));
  };
  for (size_t i = 0; i < bounds_.size(); i++) bounds_[i] = int32_t(bound(taps, i));
  for (Index i = 0; i < taps.out_size; i++) {
    double magnitudes = 0, errors = 0, net_error = 0;
    for (const Index is_start : {1, 0}) {
      const Index segment = i + 1 - is_start, rows = bounds_[segment + 1] - bounds_[segment];
      const Index skipped = bounds_[segment] - taps.first[i];
      const auto weight = [&](Index k) { return skipped + k < 0 ? 0 : taps.weight(i, skipped + k); };
      const Bases& bases = kBases.of_rows[rows];
      int16_t* factors = weights_[segment].factors[is_start];
      weights_[segment].bases = bases.pairs;
      factors[0] = factor(weight(bases.middle), bases.level);
      factors[1] = factor(weight(rows - 1) - weight(0), bases.slope * std::max<Index>(rows - 1, 1));
      const double slope = factors[1] * bases.slope * unit;
      double used = factors[0] * bases.level * unit - slope * bases.middle;
      for (Index k = 0; k < rows; k++, used += slope) {
        const double given = weight(k);
        magnitudes += std::abs(given), errors += std::abs(used - given), net_error += used - given;
      }
    }
    gain_ = std::max(gain_, magnitudes);
    error_ = std::max(error_, errors + std::abs(net_error));
  }
  error_ = UINT8_MAX * error_ / 2 + 4 * std::ldexp(0.5, -bits);  // Each of four products is rounded.
}

void MomentRows::run(const ShortImageKernels& kernels, const ShortBand& band) const {
  // The segment above the band ends an output that is not wanted, whose line the first wanted one overwrites.
  // It starts from zeros, since what the buffer held might overflow.
  if (!band.goes_on) std::fill_n(band.carried, band.line_stride, 0);
  for (Index i = band.goes_on ? 0 : -1; i < band.count; i++) {
    const Index segment = band.first + i + 1, rows = bounds_[segment + 1] - bounds_[segment];
    kernels.sum_moments({band.source + bounds_[segment] * band.stride, band.stride, rows, band.length,
                         band.lines + std::max<Index>(i, 0) * band.line_stride},
                        weights_[segment], band.carried,
                        rows * band.length > kMostPrefetchedBytes ? kAheadAlongRow : rows * band.stride);
  }
}

}  // namespace cupool
