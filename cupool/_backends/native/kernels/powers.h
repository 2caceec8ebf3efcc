// Functions of single elements. A general power is 2 to the exponent times a logarithm, always in double: the
// product's absolute error becomes the result's relative one, and float's would pass the tolerance.
#pragma once

#include "comparing.h"

namespace cupool {
namespace {

// Repeated multiplication stays within a few last places up to here.
constexpr int kLargestMultipliedExponent = 6;

constexpr double kLn2 = 0.693147180559945309417, kSqrt2 = 1.41421356237309504880;
// Beside this a double's last place is 1, and its low bits are those of an integer.
constexpr double kNoFraction = 0x1.8p52;

using Words = AsDouble::Numbers;

// Terms of the two series, for errors of about 1e-9 where the result is a float and 1e-15 where it is a double.
template <class Element>
constexpr int kLogarithmTerms = Element::kSize == 4 ? 6 : 10;
template <class Element>
constexpr int kExponentialTerms = Element::kSize == 4 ? 9 : 13;

// Of a positive, finite value. With m near 1, ln(m) is twice the series of atanh((m - 1) / (m + 1)).
template <class Element>
CUPOOL_INLINE Doubles binary_logarithm(Doubles value) {
  Doubles bias = splat(kNoFraction + 1023);
  if constexpr (Element::kSize == 8) {
    const auto is_subnormal = value < 0x1p-1022;
    value = is_subnormal ? value * 0x1p54 : value;
    bias = is_subnormal ? bias + 54 : bias;
  }
  const Words one = Words(splat(1.0));
  const Words exponent = (Words(value) + (one - Words(splat(kSqrt2 / 2)))) >> 52;
  const Doubles m = Doubles(Words(value) - (exponent << 52) + one);
  const Doubles ratio = (m - 1) / (m + 1), square = ratio * ratio;
  Doubles series = splat(2 / kLn2 / (2 * kLogarithmTerms<Element> - 1));
  CUPOOL_UNROLL
  for (int k = kLogarithmTerms<Element> - 2; k >= 0; k--) series = series * square + 2 / kLn2 / (2 * k + 1);
  return (Doubles(exponent + Words(splat(kNoFraction))) - bias) + ratio * series;
}

constexpr double inverse_factorial(int n) { return n > 1 ? inverse_factorial(n - 1) / n : 1; }

template <int kFirst, int kTerms>
CUPOOL_INLINE Doubles exponential_series(Doubles x) {
  constexpr double kCoefficient = inverse_factorial(kFirst);
  if constexpr (kFirst + 1 < kTerms) return exponential_series<kFirst + 1, kTerms>(x) * x + kCoefficient;
  return splat(kCoefficient);
}

template <class Element>
CUPOOL_INLINE Doubles power_of_two(Doubles exponent) {
  // Beyond this the result is 0 or infinite anyway.
  const Doubles limit = splat(Element::kSize == 4 ? 200.0 : 2000.0);
  exponent = exponent > -limit ? exponent : -limit;
  exponent = exponent < limit ? exponent : limit;
  const auto two_to = [](Doubles shifted) CUPOOL_INLINE_LAMBDA { return Doubles((Words(shifted) + 1023) << 52); };
  const Doubles shifted = exponent + kNoFraction, whole = shifted - kNoFraction;
  const Doubles series = exponential_series<0, kExponentialTerms<Element>>((exponent - whole) * kLn2);
  if constexpr (Element::kSize == 4) return series * two_to(shifted);
  const Doubles half = whole * 0.5 + kNoFraction;  // two factors reach the subnormals
  return series * two_to(half) * two_to(shifted - (half - kNoFraction));
}

CUPOOL_INLINE Doubles finite_power(Doubles base, double exponent) {
  return power_of_two<Float64>(binary_logarithm<Float64>(base) * exponent);
}

CUPOOL_INLINE Floats finite_power(Floats base, double exponent) {
  using Wide = VectorOf<double, Float32::kLanes>::Type;
  Wide wide = __builtin_convertvector(base, Wide);
  Doubles halves[2];
  __builtin_memcpy(halves, &wide, sizeof wide);
  CUPOOL_UNROLL
  for (Doubles& half : halves) half = power_of_two<Float32>(binary_logarithm<Float32>(half) * exponent);
  __builtin_memcpy(&wide, halves, sizeof wide);
  return __builtin_convertvector(wide, Floats);
}

template <class As>
CUPOOL_INLINE typename As::Vector magnitude(typename As::Vector values) {
  return typename As::Vector(typename As::Numbers(values) << 1 >> 1);
}

// As C's pow has it, which gives +0 at -0 and +inf at -inf.
template <class As>
CUPOOL_INLINE typename As::Vector square_root(typename As::Vector values) {
  typename As::Value lanes[As::kLanes];
  write(lanes, values < 0 && values != As::lowest() ? values : magnitude<As>(values));
  for (auto& lane : lanes) {
    if constexpr (As::kSize == 4) {
      lane = __builtin_sqrtf(lane);
    } else {
      lane = __builtin_sqrt(lane);
    }
  }
  return read<typename As::Vector>(lanes);
}

template <class As>
class GeneralPower {
  using Vector = typename As::Vector;
  using Value = typename As::Value;
  using Numbers = typename As::Numbers;

 public:
  // From 2**53 on an exponent is even, and from 2**64 on only its sign matters.
  explicit GeneralPower(double exponent)
      : exponent_(exponent > 0x1p64    ? 0x1p64
                  : exponent < -0x1p64 ? -0x1p64
                                       : exponent) {
    const bool is_huge = __builtin_fabs(exponent) >= 0x1p53,
               is_whole = is_huge || exponent == double(int64_t(exponent));
    kept_sign_ = is_whole && !is_huge && int64_t(exponent) % 2 ? Numbers(-Vector{}) : Numbers{};
    of_negatives_ = is_whole ? Numbers{} : Numbers(splat(Value(__builtin_nanf(""))));
    at_zero_ = exponent > 0 ? Vector{} : -As::lowest();
    at_infinity_ = exponent > 0 ? -As::lowest() : Vector{};
  }

  CUPOOL_INLINE Vector operator()(Vector base) const {
    const Vector size = magnitude<As>(base);
    Vector result = Vector(Numbers(finite_power(size, exponent_)) | (Numbers(base < 0) & of_negatives_));
    result = size == 0 ? at_zero_ : result;
    result = size == -As::lowest() ? at_infinity_ : result;
    return base != base ? base : Vector(Numbers(result) | (Numbers(base) & kept_sign_));
  }

 private:
  double exponent_;
  Numbers kept_sign_, of_negatives_;
  Vector at_zero_, at_infinity_;
};

template <class As, class Body>
void map_vectors(const Mapping& mapping, const char* source, const char* factors, char* target, Index length,
                 const Body function) {
  using Vector = typename As::Vector;
  const Vector scale = splat(typename As::Value(mapping.scale));
  const bool keeps_zero = mapping.function == Function::kPowerOrZero;
  const Index last = (length - As::kLanes) * As::kSize;
  for (Index at = 0;; at = lesser(at + kVectorBytes, last)) {
    const Vector values = read<Vector>(source + at);
    Vector result = function(values);
    if (keeps_zero) result = values == 0 ? Vector{} : result;
    result *= scale;
    if (factors) {
      const Vector factor = read<Vector>(factors + at);
      result = factor == 0 ? Vector{} : result * factor;
    }
    write(target + at, result);
    if (at == last) break;
  }
}

template <class As>
void map_line(const Mapping& mapping, const char* source, const char* factors, char* target, Index length) {
  using Vector = typename As::Vector;
  if (length < As::kLanes) {
    char padded[3][kVectorBytes] = {};
    __builtin_memcpy(padded[0], source, length * As::kSize);
    if (factors) __builtin_memcpy(padded[1], factors, length * As::kSize);
    map_line<As>(mapping, padded[0], factors ? padded[1] : nullptr, padded[2], As::kLanes);
    __builtin_memcpy(target, padded[2], length * As::kSize);
    return;
  }
  const auto map = [&](const auto& function) { map_vectors<As>(mapping, source, factors, target, length, function); };
  const Vector one = Vector{} + 1;
  const double exponent = mapping.exponent;
  if (mapping.function == Function::kAbs) return map([](Vector x) { return magnitude<As>(x); });
  if (mapping.function == Function::kSign) {
    return map([=](Vector x) { return x > 0 ? one : x < 0 ? -one : magnitude<As>(x); });
  }
  if (exponent == 1) return map([](Vector x) { return x; });
  if (exponent == 2) return map([](Vector x) { return x * x; });
  if (exponent == -1) return map([=](Vector x) { return one / x; });
  if (exponent == -0.5) return map([=](Vector x) { return one / square_root<As>(x); });
  if (exponent >= 0 && exponent <= kLargestMultipliedExponent && 2 * exponent == int(2 * exponent)) {
    const int whole = int(exponent);
    const bool has_half = exponent != whole;
    return map([=](Vector x) {
      Vector result = has_half ? square_root<As>(x) : one;
      if (has_half) x = magnitude<As>(x);
      for (int i = 0; i < whole; i++) result *= x;
      return result;
    });
  }
  map(GeneralPower<As>(exponent));
}

}  // namespace
}  // namespace cupool
