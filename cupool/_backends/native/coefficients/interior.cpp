// The loops run along the outputs, which makes them vector loops.
#include "coefficients/interior.h"

#include <algorithm>
#include <cmath>

namespace cupool {
namespace {

// Sets the origin and the first inputs, and `spare` to each first input's offset from its centre, in the grid's units.
void locate(const Interior& interior, Index skipped, StripTaps& strip) {
  const double unit = interior.unit, step = interior.step, radius = interior.radius, per_unit = 1 / unit;
  const int32_t outputs = int32_t(strip.outputs);
  int32_t* first = strip.first;
  if (interior.rounds_to_float) {
    const float start = float(interior.start), scale = float(step);
    const int32_t before = int32_t(skipped), origin = int32_t((float(before) + start) * scale);
    for (int32_t i = 0; i < outputs; i++) first[i] = int32_t((float(before + i) + start) * scale) - origin;
    strip.origin = origin;
    return;
  }
  // Both products may have more bits than a double. Their difference is small, and fma gives what each has lost.
  const double moved = skipped * step, origin = std::floor((interior.start + moved) * per_unit), whole = origin * unit;
  const double lost = std::fma(double(skipped), step, -moved) - std::fma(origin, unit, -whole);
  const double start = (moved - whole) + lost + interior.start;
  strip.origin = Index(origin);
  double* __restrict offsets = strip.spare;
  for (int32_t i = 0; i < outputs; i++) {
    const double centre = start + i * step, edge = centre - radius;
    const double nearest = (edge * per_unit + 0x1.8p52) - 0x1.8p52;
    const double input = nearest + 0.5 + std::copysign(0.5, edge - nearest * unit);
    first[i] = int32_t(input);
    offsets[i] = input * unit - centre;
  }
}

// As `_in_pieces` in _tables/splines.py.
void evaluate(const Interior& interior, double* values, Index count) {
  const Index pieces = interior.pieces, powers = interior.polynomials.size() / pieces;
  for (Index i = 0; i < count; i++) {
    const double halves = 2 * std::abs(values[i]);
    const Index piece = Index(halves);
    const double fraction = halves - piece, *coefficients = &interior.polynomials[std::min(piece, pieces - 1)];
    double weight = coefficients[0];
    for (Index power = 1; power < powers; power++) weight = weight * fraction + coefficients[power * pieces];
    values[i] = weight;
  }
}

}  // namespace

Index Interior::taps() const { return Index(std::ceil(2 * radius / unit)); }

bool Interior::is_inside(Index begin, Index end, const Axis& axis) const {
  return 0 <= begin && begin < end && end <= axis.target_size && first_input(begin) >= kDoubt &&
         first_input(end - 1) + taps() + 2 * kDoubt <= axis.source_size;
}

Index Interior::first_input(Index output) const {
  int32_t first;
  double offset;
  StripTaps strip = {1, 0, &first, nullptr, nullptr, &offset};
  locate(*this, output, strip);
  return strip.origin + first;
}

void Interior::weigh(Index skipped, double headroom, StripTaps& strip) const {
  locate(*this, skipped, strip);
  const Index outputs = strip.outputs, count = taps();
  const double *offsets = strip.spare, reach = radius, span = width;
  const bool is_trapezoid = !filter && polynomials.empty();
  if (count == 1 || (is_trapezoid && radius == unit && width == unit)) {  // nearest, or linear interpolation
    const double per_unit = headroom / unit;
    double* __restrict weights = strip.weights;
    for (Index i = 0; i < outputs && count == 2; i++) {
      weights[i] = (span + offsets[i]) * per_unit;
      weights[outputs + i] = -offsets[i] * per_unit;
    }
    strip.divisors = nullptr;
    return;
  }
  const double scale = std::ldexp(1, -std::ilogb(span));  // A power of two keeps a trapezoid's whole numbers exact.
  double* __restrict divisors = strip.divisors;
  std::fill_n(divisors, outputs, 0);
  for (Index k = 0; k < count; k++) {
    double* __restrict weights = strip.weights + k * outputs;
    const double shift = k * unit;
    if (is_trapezoid) {
      for (Index i = 0; i < outputs; i++) {
        const double height = reach - std::abs(offsets[i] + shift), above = height + std::abs(height);
        const double weight = std::min(above, 2 * span) * (0.5 * scale);
        divisors[i] += weight, weights[i] = weight * headroom;
      }
      continue;
    }
    // Every filter is exactly 0 at the end of its support.
    for (Index i = 0; i < outputs; i++) weights[i] = std::min(offsets[i] + shift, reach) / span;
    filter ? filter->weigh(weights, outputs) : evaluate(*this, weights, outputs);
    for (Index i = 0; i < outputs; i++) divisors[i] += weights[i], weights[i] *= headroom;
  }
}

}  // namespace cupool
