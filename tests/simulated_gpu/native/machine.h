// The state of the simulated GPU while it runs a kernel. The structures that Python fills in are mirrored in
// interpreter.py.
#pragma once

#include <cstdint>

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s8 = std::int8_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

#define EXPORT extern "C" __attribute__((visibility("default")))

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr int kMaxWarps = kMaxThreads / kWarpSize;

// A set of a warp's lanes, one bit each.
using Lanes = u32;
constexpr Lanes kAllLanes = ~Lanes{0};

inline int first_lane(Lanes lanes) { return __builtin_ctz(lanes); }

template <class Visit>
inline void for_each_lane(Lanes lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(first_lane(lanes));
}

// The same, with a second copy of a short loop's body for the usual case of a whole warp.
template <class Visit>
inline void for_each_lane_quickly(Lanes lanes, Visit visit) {
  if (lanes != kAllLanes) return for_each_lane(lanes, visit);
#pragma GCC unroll 4
  for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
}

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);

enum class Flow : u8 { kNext, kRounded, kJump, kJumpIf, kJumpUnless, kCollective, kBarrier, kExit };
enum class Space : u8 { kGeneric, kGlobal, kConstant, kShared, kLocal, kParameter };
enum class Rounding : u8 { kNearest, kTowardZero, kDown, kUp };

struct Instruction {
  Handler handler;
  s64 offset;       // added to an address, or the target of a jump
  s32 operands[6];  // a register's number, or the complement of a constant's
  s32 line;         // in the PTX
  s32 weight;       // 1 for the first step of a PTX instruction and 0 for the rest
  Flow flow;
  Space space;
  Rounding rounding;
  bool flush;  // .ftz
  s32 slots;   // like `weight`, but the issue slots that the PTX instruction takes
};

// Bytes [start, stop) of a block's shared memory.
struct SharedArray {
  u32 start, stop;
};

struct Kernel {
  const Instruction* code;
  const u64* constants;              // a row of kWarpSize copies of each, so that they read like registers
  const SharedArray* shared_arrays;  // the first is the dynamic one, whose end each launch sets
  u32 shared_array_count;
  u32 shared_grain;  // the narrowest access that may reach shared memory, in bytes
  u32 register_count;
  u32 local_bytes;
  u32 parameter_bytes;
  u32 has_barrier;
};

// Accesses by single threads, indexed by the base 2 logarithm of their width.
struct Traffic {
  u64 loads[5], stores[5];
};

// See Costs in recording.py.
struct Costs {
  u64 issue_slots, sectors_loaded, sectors_stored, bank_conflicts;
};

struct Counters {
  Traffic global, shared, local;
  u64 instructions, shuffles, barriers;  // by whole warps
  Costs costs;
};

struct Launch {
  const u8* parameters;
  const u64* chosen_blocks;  // null for the whole grid
  u64 block_count;
  u32 grid[3], block[3];
  u32 dynamic_shared_bytes;
  s32 device;
  u32 counts_costs;
  Counters counters;
};

struct Fault {
  char kind[32];
  char detail[256];
  u32 block[3], thread[3];
  s32 line;
};

struct Block {
  const Kernel& kernel;
  Launch& launch;
  u32 index[3];
  u64 thread_index[3][kMaxThreads];
  u32 votes, vote_result;  // of __syncthreads_count and its kin: at the coming barrier, and at the last one
};

// Every register is a row of 64 bits for each lane. A narrower value leaves the upper bits unspecified.
struct Warp {
  alignas(64) u64 write_mask[kWarpSize];  // `active` as a row, for blending results
  Block* block;
  u64* registers;
  const u64* constants;
  u8* local_memory;
  int first_thread;
  Lanes live;    // not yet exited
  Lanes active;  // executing the current instruction
  s32 pc;

  const u64* source(s32 operand) const {
    return operand < 0 ? constants + ~operand * kWarpSize : registers + operand * kWarpSize;
  }
  u64* destination(s32 operand) const { return registers + operand * kWarpSize; }

  // The lanes, active or not, whose predicate holds.
  Lanes where(s32 predicate) const {
    const u64* row = source(predicate);
    u64 lanes = 0;
    for (u64 lane = 0; lane < kWarpSize; ++lane) lanes |= (row[lane] & 1) << lane;
    return static_cast<Lanes>(lanes);
  }

  // Writes value(lane) to the active lanes. It is evaluated for all of them, so that the loop becomes vector code.
  template <class Value>
  __attribute__((always_inline)) void write(s32 operand, Value value) {
    alignas(64) u64 values[kWarpSize];
    u64* row = active == kAllLanes ? destination(operand) : values;
    // A source may be the destination, but never at another lane.
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < kWarpSize; ++lane) row[lane] = value(lane);
    if (row == values) blend(operand, values);
  }
  void blend(s32 operand, const u64* values);

  // Ends the launch by throwing a Fault.
  [[noreturn]] void fail(int lane, const char* kind, const char* format, ...) const
      __attribute__((cold, format(printf, 4, 5)));
};

// Makes a handler known to the assembler as "operation.type" for each of the space-separated types, or as plain
// "operation" when there are none.
void define_handler(const char* operation, const char* types, int operand_count, Handler handler);

void define_integer_handlers();
void define_float_handlers();
void define_memory_handlers();
void define_warp_handlers();
