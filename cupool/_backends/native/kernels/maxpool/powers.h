// Functions of single elements. A general power is 2 to the exponent times a logarithm. That product's absolute error
// becomes the result's relative one, so its large part is kept exact, and floats with a large exponent go by double.
#pragma once

#include "kernels/maxpool/guards.h"

namespace cupool {
namespace {

// Repeated multiplication stays within a few last places up to here.
constexpr int kLargestMultipliedExponent = 6;
// Up to here the rounding of a float's logarithm costs a few last places at most.
constexpr double kLargestExponentInFloat = 4;

constexpr double kLn2 = 0.693147180559945309417, kSqrt2 = 1.41421356237309504880;

// Coefficient k of the series of 2**x, and of that of log2((1 + x) / (1 - x)) / x in x * x.
constexpr double exponential_term(int k) { return k > 0 ? exponential_term(k - 1) * kLn2 / k : 1; }
constexpr double logarithm_term(int k) { return 2 / kLn2 / (2 * k + 1); }

template <class As, double (*kTerm)(int), int kTerms, int kFirst = 0>
CUPOOL_INLINE typename As::Vector series(typename As::Vector x) {
  constexpr auto kCoefficient = typename As::Value(kTerm(kFirst));
  if constexpr (kFirst + 1 < kTerms)
    return multiply_add(series<As, kTerm, kTerms, kFirst + 1>(x), x, splat(kCoefficient));
  return splat(kCoefficient);
}

// Of a positive, finite base. The exponent is `high + low`, and `high` has few enough bits to multiply exactly.
template <class As>
CUPOOL_INLINE typename As::Vector finite_power(typename As::Vector base, typename As::Value high,
                                               typename As::Value low) {
  using Value = typename As::Value;
  using Vector = typename As::Vector;
  using Numbers = typename As::Numbers;
  constexpr bool kIsFloat = As::kSize == sizeof(float);
  constexpr int kFractionBits = kIsFloat ? 23 : 52, kBias = kIsFloat ? 127 : 1023;
  // What the series leave out is below the last place.
  constexpr int kLogarithmTerms = kIsFloat ? 5 : 10, kExponentialTerms = kIsFloat ? 8 : 13;
  // Beside kShift a value's last place is 1, and its low bits are those of an integer.
  constexpr Value kScale = Value(uint64_t(1) << kFractionBits), kShift = Value(1.5) * kScale;
  const auto clamp = [](Vector values, Value limit) CUPOOL_INLINE_LAMBDA {
    values = values > -limit ? values : splat(-limit);
    return values < limit ? values : splat(limit);
  };

  // The base is m * 2**scale, with m near 1.
  const auto is_subnormal = base < Value(kIsFloat ? 0x1p-126 : 0x1p-1022);
  const Numbers bits = Numbers(is_subnormal ? base * kScale : base), one = Numbers(splat(Value(1)));
  const Numbers biased = (bits + (one - Numbers(splat(Value(kSqrt2 / 2))))) >> kFractionBits;
  const Vector m = Vector(bits - (biased << kFractionBits) + one), ratio = (m - 1) / (m + 1);
  const Vector bias = is_subnormal ? splat(kShift + kBias + kFractionBits) : splat(kShift + kBias);
  const Vector scale = Vector(biased + Numbers(splat(kShift))) - bias;
  const Vector logarithm = ratio * series<As, logarithm_term, kLogarithmTerms>(ratio * ratio);

  const Vector large = scale * high, small = multiply_add(logarithm, splat(high + low), scale * low);
  const Vector shifted = clamp(large + small, 2 * kBias - 4) + kShift, whole = shifted - kShift;
  const Vector power = series<As, exponential_term, kExponentialTerms>(clamp((large - whole) + small, 1));
  const auto two_to = [](Vector integer)
                          CUPOOL_INLINE_LAMBDA { return Vector((Numbers(integer) + kBias) << kFractionBits); };
  const Vector half = whole * Value(0.5) + kShift;  // two factors reach the subnormals
  return power * two_to(half) * two_to(shifted - (half - kShift));
}

__attribute__((noinline)) Floats finite_power_by_doubles(Floats base, double exponent) {
  using Wide = VectorOf<double, AsFloat::kLanes>::Type;
  Wide wide = __builtin_convertvector(base, Wide);
  Doubles halves[2];
  __builtin_memcpy(halves, &wide, sizeof wide);
  for (Doubles& half : halves) half = finite_power<AsDouble>(half, exponent, 0);
  __builtin_memcpy(&wide, halves, sizeof wide);
  return __builtin_convertvector(wide, Floats);
}

// It is +0 at -0, like C's pow.
template <class As>
CUPOOL_INLINE typename As::Vector square_root(typename As::Vector values) {
  typename As::Value lanes[As::kLanes];
  write(lanes, values + 0);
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
    high_ = Vector(Numbers(splat(Value(exponent_))) >> 12 << 12)[0];  // a base's scale has fewer bits than that
    low_ = Value(exponent_ - high_);
    at_zero_ = exponent > 0 ? Vector{} : -As::lowest();
    at_infinity_ = exponent > 0 ? -As::lowest() : Vector{};
  }

  CUPOOL_INLINE Vector operator()(Vector base) const {
    const Vector size = magnitude<As>(base);
    // A zero is kept out of the series, where it would raise the overflow flag.
    Vector result = Vector(Numbers(of_finite(size == 0 ? Vector{} + 1 : size)) | (Numbers(base < 0) & of_negatives_));
    result = size == 0 ? at_zero_ : result;
    result = size == -As::lowest() ? at_infinity_ : result;
    return base != base ? base : Vector(Numbers(result) | (Numbers(base) & kept_sign_));
  }

 private:
  CUPOOL_INLINE Vector of_finite(Vector size) const {
    if constexpr (As::kSize == sizeof(float)) {
      if (__builtin_fabs(exponent_) > kLargestExponentInFloat) return finite_power_by_doubles(size, exponent_);
    }
    return finite_power<As>(size, high_, low_);
  }

  double exponent_;
  Value high_, low_;
  Numbers kept_sign_, of_negatives_;
  Vector at_zero_, at_infinity_;
};

// The loops for the terms of lp pooling, their roots and the gradient leave out what those do not need. That pays for
// the guards.
template <class As, class Body>
bool map_vectors(const Mapping& mapping, const char* source, const char* factors, char* target, Index length,
                 const Body function) {
  using Vector = typename As::Vector;
  const Guard& bounds = mapping.guard;
  VectorGuard<As> guard(bounds);
  const auto map = [&](const auto& finished) CUPOOL_INLINE_LAMBDA {
    for_each_vector<As>(length, [&](Index at) CUPOOL_INLINE_LAMBDA {
      const Vector values = read<Vector>(source + at);
      write(target + at, finished(values, function(values), at));
    });
    return guard.finish(source, factors, target, length);
  };
  const bool keeps_zero = mapping.function == Function::kPowerOrZero, has_floor = bounds.floor != 0;
  const bool bounds_sources = bounds.least_source > 0;
  const bool bounds_results = bounds.least_result > 0 || bounds.greatest_result < __builtin_inf();
  const bool is_guarded = has_floor || bounds_sources || bounds_results, is_bare = !keeps_zero && mapping.scale == 1;
  if (is_bare && !factors && has_floor && !bounds_sources && bounds.least_result == 0) {
    return map([&](Vector values, Vector results, Index) CUPOOL_INLINE_LAMBDA {
      guard.watch_large_results(values, results);
      return guard.floored(values, results);
    });
  }
  if (is_bare && !factors && !has_floor && !bounds_results) {
    return map([&](Vector values, Vector results, Index) CUPOOL_INLINE_LAMBDA {
      guard.watch_small_sources(values);
      return results;
    });
  }
  if (is_bare && factors && !is_guarded) {
    return map([&](Vector, Vector results, Index at) CUPOOL_INLINE_LAMBDA {
      const Vector factor = read<Vector>(factors + at);
      return factor == 0 ? Vector{} : results * factor;
    });
  }
  const Vector scale = splat(typename As::Value(mapping.scale));
  return map([&](Vector values, Vector results, Index at) CUPOOL_INLINE_LAMBDA {
    if (keeps_zero) results = values == 0 ? Vector{} : results;
    const Vector factor = factors ? read<Vector>(factors + at) : Vector{} + 1;
    results = factor == 0 ? Vector{} : results * (scale * factor);
    if (is_guarded) guard.watch(values, factor, results);
    return has_floor ? guard.floored(values, results) : results;
  });
}

template <class As>
bool map_line(const Mapping& mapping, const char* source, const char* factors, char* target, Index length) {
  using Vector = typename As::Vector;
  if (length < As::kLanes) {
    char padded[3][kVectorBytes] = {};
    __builtin_memcpy(padded[0], source, length * As::kSize);
    if (factors) __builtin_memcpy(padded[1], factors, length * As::kSize);
    const bool has_made_nan = map_line<As>(mapping, padded[0], factors ? padded[1] : nullptr, padded[2], As::kLanes);
    __builtin_memcpy(target, padded[2], length * As::kSize);
    return has_made_nan;
  }
  const auto map = [&](const auto& function) {
    return map_vectors<As>(mapping, source, factors, target, length, function);
  };
  const Vector one = Vector{} + 1;
  const double exponent = mapping.exponent;
  if (mapping.function == Function::kAbs) return map([](Vector x) { return magnitude<As>(x); });
  if (mapping.function == Function::kSign) {
    return map([=](Vector x) { return x > 0 ? one : x < 0 ? -one : magnitude<As>(x); });
  }
  if (exponent == 1) return map([](Vector x) { return x; });
  if (exponent == 2) return map([](Vector x) { return x * x; });
  if (exponent == -1) return map([=](Vector x) { return one / x; });
  if (exponent == 0.5) return map([](Vector x) { return square_root<As>(x); });
  if (exponent == -0.5) return map([=](Vector x) { return one / square_root<As>(x); });
  if (exponent >= 0 && exponent <= kLargestMultipliedExponent && 2 * exponent == int(2 * exponent)) {
    const int whole = int(exponent);
    const bool has_half = exponent != whole;
    return map([=](Vector x) {
      Vector result = has_half ? square_root<As>(x == As::lowest() ? -x : x) : one;  // C's pow is +inf at -inf.
      if (has_half) x = magnitude<As>(x);
      for (int i = 0; i < whole; i++) result *= x;
      return result;
    });
  }
  return map(GeneralPower<As>(exponent));
}

}  // namespace
}  // namespace cupool
