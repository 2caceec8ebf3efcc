// Turns a function of scalars into the handler of an instruction whose lanes are independent.
#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "machine.h"

constexpr u32 kFloatSign = 0x80000000;
constexpr u32 kFloatInfinity = 0x7f800000;
constexpr u32 kSmallestNormalFloat = 0x00800000;
constexpr u32 kCanonicalNan = 0x7fffffff;  // what the hardware gives for every float32 NaN result

inline u32 flush_below(u32 threshold, u32 bits) { return (bits & ~kFloatSign) < threshold ? bits & kFloatSign : bits; }

template <class T>
inline T from_register(u64 bits, u32 flush_threshold = 0) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(flush_below(flush_threshold, static_cast<u32>(bits)));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

// A signed value is extended, since PTX lets a load or a conversion write to a register wider than its type.
template <class T>
inline u64 to_register(T value, u32 flush_threshold = 0) {
  if constexpr (std::is_same_v<T, float>) {
    const u32 bits = std::bit_cast<u32>(value);
    return (bits & ~kFloatSign) > kFloatInfinity ? kCanonicalNan : flush_below(flush_threshold, bits);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<u64>(value);
  } else {
    return static_cast<u64>(value);
  }
}

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Arguments>
struct Lanewise<Function, Result (Function::*)(Arguments...) const> {
  static constexpr int kOperandCount = 1 + sizeof...(Arguments);

  __attribute__((flatten)) static void run(Warp& warp, const Instruction& instruction) {
    apply(warp, instruction, std::index_sequence_for<Arguments...>{});
  }

  template <std::size_t... kIndex>
  static void apply(Warp& warp, const Instruction& instruction, std::index_sequence<kIndex...>) {
    const u64* const sources[] = {warp.source(instruction.operands[1 + kIndex])...};
    const u32 threshold = instruction.flush ? kSmallestNormalFloat : 0;
    warp.write(instruction.operands[0], [&](int lane) {
      return to_register(Function{}(from_register<Arguments>(sources[kIndex][lane], threshold)...), threshold);
    });
  }
};

// The function also sees the stale values of inactive lanes, so it must not trap on any input.
template <class Function>
void define(const char* operation, const char* types, Function) {
  define_handler(operation, types, Lanewise<Function>::kOperandCount, Lanewise<Function>::run);
}
