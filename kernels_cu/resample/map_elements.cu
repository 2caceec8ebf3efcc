// Functions of single elements, on arrays with any strides. A thread owns N neighbours along the last axis.

#include "common/conversions.cuh"
#include "common/geometry.cuh"
#include "common/pack.cuh"

struct ElementAxis {
  FastDivmod size;  // in packs for the last axis
  int64 source_stride;
  int64 target_stride;
  int64 factor_stride;
};

// The exponents of the usual norms need no logarithm: a product is for 0, 1 and 2, and a root for 0.5 and -0.5.
enum Function { kProduct, kRoot, kPower, kAbs, kSign };

enum Conversion { kCopy, kQuotient, kDiffers, kFill };

template <int Rank>
struct MapParameters {
  ElementAxis axes[Rank];
  int64 length;  // of the last axis
  int64 packs;
  double exponent;
  double scale;
  double floor;  // this and the next three are a Guard of interface.py
  double least_source;
  double least_result;
  double greatest_result;
  int keeps_zero;
  int has_factor;
  int64 constant;  // the bits of an element
  int rounds_away;
};

template <class Index, int N>
struct PackOffsets {
  Index source = 0, target = 0, factor = 0;
  int count;

  template <int Rank>
  __device__ PackOffsets(const MapParameters<Rank>& p, Index number) {
#pragma unroll
    for (int axis = Rank - 1; axis >= 0; --axis) {
      Index at = axis ? p.axes[axis].size.divmod(number) : number;
      if (axis == Rank - 1) {
        at *= N;
        count = filled<N>(Index(p.length) - at);
      }
      source += at * Index(p.axes[axis].source_stride);
      target += at * Index(p.axes[axis].target_stride);
      factor += at * Index(p.axes[axis].factor_stride);
    }
  }
};

template <int F, class Value>
__device__ inline Value evaluate(Value x, Value exponent) {
  if constexpr (F == kProduct) return exponent == 2 ? x * x : exponent == 1 ? x : 1;
  if constexpr (F == kRoot) return exponent > 0 ? sqrt(x) : 1 / sqrt(x);
  if constexpr (F == kPower) return pow(x, exponent);
  if constexpr (F == kAbs) return fabs(x);
  if constexpr (F == kSign) return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x;
}

template <int Rank, class Value>
__device__ inline Value guarded(const MapParameters<Rank>& p, Value x, Value factor, Value result) {
  constexpr Value kTiny = sizeof(Value) == 4 ? 0x1p-126 : 0x1p-1022;
  constexpr Value kLargest = sizeof(Value) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
  if (x == 0) return result;
  if (Value(p.floor) != 0) result += Value(p.floor);  // Adding 0 would lose the sign of -0.
  const bool applies = fabs(x) <= kLargest && fabs(factor) >= kTiny && fabs(factor) <= kLargest;
  const bool is_unsafe = fabs(x) < Value(p.least_source) || fabs(result) < Value(p.least_result) ||
                         fabs(result) > Value(p.greatest_result);
  return applies && is_unsafe ? from_bits<Value>(-1) : result;  // All bits set are a NaN.
}

template <class Source, class Target, class Factor, class Index, int Rank, int N, int F>
__global__ void __launch_bounds__(kBlockSize) map_elements(const Source* __restrict__ source, Target* target,
                                                           const Factor* factors, const MapParameters<Rank> p) {
  using Value = Sum<Source>;
  if (thread_number<Index>() >= Index(p.packs)) return;
  const PackOffsets<Index, N> offsets(p, thread_number<Index>());
  const ElementAxis& last = p.axes[Rank - 1];
  Pack<Value, N> values = widen(load<N>(source + offsets.source, Index(last.source_stride), 0, offsets.count));
  Pack<Value, N> weights;
  if (p.has_factor) weights = widen(load<N>(factors + offsets.factor, Index(last.factor_stride), 0, offsets.count));
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Value x = values.at[i], weight = p.has_factor ? weights.at[i] : 1;
    const Value result = evaluate<F>(x, Value(p.exponent)) * Value(p.scale) * weight;
    values.at[i] = weight == 0 || (p.keeps_zero && x == 0) ? 0 : guarded(p, x, weight, result);
  }
  store(target + offsets.target, Index(last.target_stride), offsets.count, rounded<Target>(values));
}

template <int F, class Target, class Source, class Aux>
__device__ inline Target convert(Source x, Aux aux, int64 constant, bool rounds_away) {
  if constexpr (F == kFill) {
    return from_bits<Target>(constant);
  } else if constexpr (F == kDiffers) {
    const auto value = number(x), missing = number(from_bits<Source>(constant));
    return missing != missing ? value == value : value != missing;
  } else if constexpr (F == kCopy && kIsSame<Source, Target>) {
    return x;
  } else if constexpr (F == kCopy) {
    return converted<Target>(number(x), rounds_away);
  } else if constexpr (kIsInteger<Target>) {
    return converted<Target>(double(number(x)) / number(aux), rounds_away);
  } else {
    return converted<Target>(number(x) / number(aux), rounds_away);
  }
}

template <class Source, class Target, class Aux, class Index, int Rank, int N, int F>
__global__ void __launch_bounds__(kBlockSize)
    convert_elements(const Source* source, Target* target, const Aux* aux, const MapParameters<Rank> p) {
  if (thread_number<Index>() >= Index(p.packs)) return;
  const PackOffsets<Index, N> offsets(p, thread_number<Index>());
  const ElementAxis& last = p.axes[Rank - 1];
  Pack<Source, N> values{};
  Pack<Aux, N> weights{};
  if (F != kFill) values = load<N>(source + offsets.source, Index(last.source_stride), 0, offsets.count);
  if (p.has_factor) weights = load<N>(aux + offsets.factor, Index(last.factor_stride), 0, offsets.count);
  Pack<Target, N> results;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Target result = convert<F, Target>(values.at[i], weights.at[i], p.constant, p.rounds_away);
    results.at[i] = p.has_factor && number(weights.at[i]) == 0 ? from_bits<Target>(p.constant) : result;
  }
  store(target + offsets.target, Index(last.target_stride), offsets.count, results);
}

// T is any unsigned type of the elements' size.
template <class T, class Index, int Rank, int N>
__global__ void __launch_bounds__(kBlockSize) clear(T* target, const MapParameters<Rank> p) {
  if (thread_number<Index>() >= Index(p.packs)) return;
  const PackOffsets<Index, N> offsets(p, thread_number<Index>());
  store(target + offsets.target, Index(p.axes[Rank - 1].target_stride), offsets.count, Pack<T, N>{});
}
