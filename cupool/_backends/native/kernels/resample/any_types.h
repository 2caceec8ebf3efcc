// Lines of any real type as lines of any other, by the rules of `Conversion` in interface.py. Values go by way of
// double, a piece at a time, so that each type needs one loop in and one loop out.
#pragma once

#include "kernels/maxpool/conversions.h"
#include "kernels/maxpool/powers.h"

namespace cupool {
namespace {

// The temporaries of this many elements stay in the first-level cache.
constexpr Index kConvertedPiece = 512;

// Calls `body` with a value of the scalar type that holds `type`, which for the halves is float.
template <class Body>
CUPOOL_INLINE void with_scalar(Stored type, const Body& body) {
  if (type <= Stored::kFloat32) return body(float{});
  if (type == Stored::kFloat64) return body(double{});
  if (type == Stored::kUint8) return body(uint8_t{});
  if (type == Stored::kInt8) return body(int8_t{});
  if (type == Stored::kUint16) return body(uint16_t{});
  if (type == Stored::kInt16) return body(int16_t{});
  if (type == Stored::kUint32) return body(uint32_t{});
  if (type == Stored::kInt32) return body(int32_t{});
  return type == Stored::kUint64 ? body(uint64_t{}) : body(int64_t{});
}

// The line itself or, for the halves, its values in `floats`.
const char* as_scalars(Stored type, const char* line, char* floats, Index length) {
  if (type >= Stored::kFloat32) return line;
  (type == Stored::kFloat16 ? kByVectors<Float16> : kByVectors<Bfloat16>).widen(line, floats, length);
  return floats;
}

void mark_others(Stored type, const char* line, const char* constant, char* __restrict marks, Index length) {
  char floats[kConvertedPiece * sizeof(float)], one[sizeof(float)];
  const char* __restrict values = as_scalars(type, line, floats, length);
  with_scalar(type, [&](auto scalar) CUPOOL_INLINE_LAMBDA {
    using Scalar = decltype(scalar);
    const Scalar missing = read<Scalar>(as_scalars(type, constant, one, 1));
    const bool is_number = missing == missing;
    for (Index at = 0; at < length; at++) {
      const Scalar value = read<Scalar>(values + at * sizeof(Scalar));
      marks[at] = (value != missing) & (is_number | (value == value));
    }
  });
}

template <class Number>
void keep_marked(const char* __restrict source, const char* __restrict marks, const char* constant,
                 char* __restrict target, Index length) {
  const Number otherwise = read<Number>(constant);
  for (Index at = 0; at < length; at++) {
    const Number value = read<Number>(source + at * sizeof(Number));
    write<Number>(target + at * sizeof(Number), marks[at] ? value : otherwise);
  }
}

void to_doubles(Stored type, const char* line, double* values, Index length) {
  char floats[kConvertedPiece * sizeof(float)];
  line = as_scalars(type, line, floats, length);
  with_scalar(type, [&](auto scalar) {
    convert_scalars<decltype(scalar), double>(line, reinterpret_cast<char*>(values), length);
  });
}

CUPOOL_INLINE Doubles with_sign(double size, Doubles model) {
  using Numbers = AsDouble::Numbers;
  return Doubles(Numbers(splat(size)) | (Numbers(model) & Numbers(-Doubles{})));
}

// Ties go to even. Beside 2**52 a value's last place is 1, and larger ones are whole already.
CUPOOL_INLINE Doubles nearest_whole(Doubles values) {
  const Doubles shift = with_sign(0x1p52, values);
  return magnitude<AsDouble>(values) < 0x1p52 ? (values + shift) - shift : values;
}

template <class Integer>
void round_line(const double* values, bool rounds_away, char* target, Index length) {
  constexpr bool kIsSigned = Integer(-1) < Integer(1);
  constexpr Integer kHighest = ~uint64_t(0) >> (64 - 8 * sizeof(Integer) + kIsSigned), kLowest = Integer(~kHighest);
  constexpr double kTop = kHighest, kBottom = kLowest;  // For 64 bits the first is rounded up, out of the range.
  using Integers = typename VectorOf<Integer, AsDouble::kLanes>::Type;
  for (Index at = 0; at < length; at += AsDouble::kLanes) {
    const Doubles value = read<Doubles>(values + at), size = magnitude<AsDouble>(value), first = nearest_whole(value);
    const Doubles half = first + with_sign(0.5, value - first);
    const Doubles radius = 0x1p-30 + (size < 0x1p40 ? size : splat(0x1p40)) * 0x1p-50;
    const Doubles tie = nearest_whole(half + with_sign(rounds_away ? 0.25 : 0, half));
    Doubles whole = (magnitude<AsDouble>(value - half) <= radius) & (size < 0x1p52) ? tie : first;
    whole = whole >= kBottom ? whole : whole < kBottom ? splat(kBottom) : Doubles{};
    Integers result;
    if constexpr (sizeof(Integer) == 8) {
      result =
          whole < kTop ? __builtin_convertvector(whole < kTop ? whole : Doubles{}, Integers) : Integers{} + kHighest;
    } else if constexpr (sizeof(Integer) == 4) {
      result = __builtin_convertvector(whole < kTop ? whole : splat(kTop), Integers);
    } else {
      using Words = VectorOf<int32_t, AsDouble::kLanes>::Type;
      result = __builtin_convertvector(__builtin_convertvector(whole < kTop ? whole : splat(kTop), Words), Integers);
    }
    __builtin_memcpy(target + at * sizeof(Integer), &result, sizeof result);
  }
}

// This writes whole vectors, so `target` has room for a piece.
void from_doubles(Stored type, const double* values, bool rounds_away, char* target, Index length) {
  char floats[kConvertedPiece * sizeof(float)];
  with_scalar(type, [&](auto scalar) {
    using Scalar = decltype(scalar);
    if constexpr (Scalar(0.5) == 0) {
      round_line<Scalar>(values, rounds_away, target, length);
    } else {
      convert_scalars<double, Scalar>(reinterpret_cast<const char*>(values), type < Stored::kFloat32 ? floats : target,
                                      length);
    }
  });
  if (type < Stored::kFloat32)
    (type == Stored::kFloat16 ? kByVectors<Float16> : kByVectors<Bfloat16>).narrow(floats, target, length);
}

// The commonest quotient needs no wider type. The line holds at least a vector.
template <class As>
void divide_alike(const char* source, const char* divisors, const char* constant, char* target, Index length) {
  using Vector = typename As::Vector;
  const Vector otherwise = splat(read<typename As::Value>(constant));
  const Index last = (length - As::kLanes) * As::kSize;
  for (Index at = 0;; at = lesser(at + kVectorBytes, last)) {
    const Vector divisor = read<Vector>(divisors + at);
    write<Vector>(target + at, divisor == 0 ? otherwise : read<Vector>(source + at) / divisor);
    if (at == last) break;
  }
}

void convert_piece(const Converting& job, const char* source, const char* aux, char* target, Index length) {
  if (job.function == Converted::kDiffers) return mark_others(job.source_type, source, job.constant, target, length);
  alignas(kCacheLine) double values[kConvertedPiece], divisors[kConvertedPiece];
  alignas(kCacheLine) char results[kConvertedPiece * sizeof(double)], marks[kConvertedPiece];
  if (job.function == Converted::kFill) {
    __builtin_memset(marks, 0, length);
  } else if (job.function == Converted::kQuotient || job.source_type != job.target_type) {
    if (job.function == Converted::kCopy && job.target_type == Stored::kFloat64 && !aux)
      return to_doubles(job.source_type, source, reinterpret_cast<double*>(target), length);
    write(values + (length - 1) / AsDouble::kLanes * AsDouble::kLanes, Doubles{});  // for the lanes beyond the end
    to_doubles(job.source_type, source, values, length);
    if (job.function == Converted::kQuotient) {
      to_doubles(job.aux_type, aux, divisors, length);
      for (Index at = 0; at < length; at++) values[at] /= divisors[at];
    }
    from_doubles(job.target_type, values, job.rounds_away, results, length);
    source = results;
  }
  if (!aux && job.function != Converted::kFill)
    return void(__builtin_memcpy(target, source, length * job.target_bytes));
  constexpr char kZero[8] = {};
  if (aux && job.aux_type != Stored::kUint8) mark_others(job.aux_type, aux, kZero, marks, length);
  const auto keep = job.target_bytes == 1   ? keep_marked<uint8_t>
                    : job.target_bytes == 2 ? keep_marked<uint16_t>
                    : job.target_bytes == 4 ? keep_marked<uint32_t>
                                            : keep_marked<uint64_t>;
  keep(source, aux && job.aux_type == Stored::kUint8 ? aux : marks, job.constant, target, length);
}

void convert_line(const Converting& job, const char* source, const char* aux, char* target, Index length) {
  const bool is_alike = job.source_type == job.target_type && job.aux_type == job.target_type;
  if (job.function == Converted::kQuotient && is_alike && length >= AsFloat::kLanes) {
    if (job.target_type == Stored::kFloat32) return divide_alike<AsFloat>(source, aux, job.constant, target, length);
    if (job.target_type == Stored::kFloat64) return divide_alike<AsDouble>(source, aux, job.constant, target, length);
  }
  for (Index at = 0; at < length; at += kConvertedPiece) {
    convert_piece(job, source + at * job.source_bytes, aux ? aux + at * job.aux_bytes : nullptr,
                  target + at * job.target_bytes, lesser(kConvertedPiece, length - at));
  }
}

}  // namespace
}  // namespace cupool
