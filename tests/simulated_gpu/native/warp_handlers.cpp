// Instructions that involve a thread's place in the launch, or other threads.
//
// The first operand of a collective is its mask. The scheduler has checked it and gathered the lanes that it names.
#include <bit>
#include <cstring>

#include "machine.h"
#include "shared_memory.h"

namespace {

template <class Value>
void define_special(const char* name, const char* axis, Value) {
  define_handler(name, axis, 1, [](Warp& warp, const Instruction& instruction) {
    warp.write(instruction.operands[0], [&](int lane) -> u64 { return Value{}(warp, lane); });
  });
}

template <int kAxis>
void define_indices(const char* axis) {
  define_special("%tid", axis,
                 [](const Warp& warp, int lane) { return warp.block->thread_index[kAxis][warp.first_thread + lane]; });
  define_special("%ntid", axis, [](const Warp& warp, int) { return warp.block->launch.block[kAxis]; });
  define_special("%ctaid", axis, [](const Warp& warp, int) { return warp.block->index[kAxis]; });
  define_special("%nctaid", axis, [](const Warp& warp, int) { return warp.block->launch.grid[kAxis]; });
}

void define_special_registers() {
  define_indices<0>("x");
  define_indices<1>("y");
  define_indices<2>("z");
  define_special("%laneid", "", [](const Warp&, int lane) { return lane; });
  define_special("%dynamic_smem_size", "",
                 [](const Warp& warp, int) { return warp.block->launch.dynamic_shared_bytes; });
  define_special("activemask", "b32", [](const Warp& warp, int) { return warp.active; });
}

enum class Shuffle { kUp, kDown, kButterfly, kIndex };

// The operands are the mask, the result, whether the source lane was in range, the value, the lane and the clamp.
template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& instruction) {
  const auto& operands = instruction.operands;
  const u64 *masks = warp.source(operands[0]), *selectors = warp.source(operands[4]),
            *clamps = warp.source(operands[5]);
  u64 *result = warp.destination(operands[1]), *in_range = warp.destination(operands[2]);
  u64 values[kWarpSize];  // the result may overwrite its source
  std::memcpy(values, warp.source(operands[3]), sizeof values);
  for_each_lane(warp.active, [&](int lane) {
    const int selector = selectors[lane] & 31, segment_mask = clamps[lane] >> 8 & 31;
    const int segment = lane & segment_mask, limit = segment | (clamps[lane] & 31 & ~segment_mask);
    const int wanted = kMode == Shuffle::kUp          ? lane - selector
                       : kMode == Shuffle::kDown      ? lane + selector
                       : kMode == Shuffle::kButterfly ? lane ^ selector
                                                      : segment | (selector & ~segment_mask);
    const bool valid = kMode == Shuffle::kUp ? wanted >= limit : wanted <= limit;
    const int source = valid ? wanted : lane;
    const Lanes mask = masks[lane];
    if (!((mask & warp.active) >> source & 1)) {
      warp.fail(lane, "wrong mask", "a shuffle with mask %#010x reads lane %d, which takes no part in it", mask,
                source);
    }
    result[lane] = values[source];
    in_range[lane] = valid;
  });
  ++warp.block->launch.counters.shuffles;
}

// Calls `visit` once for each set of lanes that share a mask.
template <class Visit>
void for_each_team(const Warp& warp, const Instruction& instruction, Visit visit) {
  const u64* masks = warp.source(instruction.operands[0]);
  for (Lanes rest = warp.active; rest;) {
    const Lanes team = masks[first_lane(rest)] & rest;
    visit(team);
    rest &= ~team;
  }
}

template <class Decide>
void define_vote(const char* operation, const char* type, Decide) {
  define_handler(operation, type, 3, [](Warp& warp, const Instruction& instruction) {
    const Lanes ayes = warp.where(instruction.operands[2]);
    u64* result = warp.destination(instruction.operands[1]);
    for_each_team(warp, instruction, [&](Lanes team) {
      for_each_lane(team, [&](int lane) { result[lane] = Decide{}(ayes & team, team); });
    });
  });
}

void synchronise_warp(Warp& warp, const Instruction& instruction) {
  for_each_team(warp, instruction, [&](Lanes team) { shared_memory.synchronise_lanes(warp, team); });
}

void cast_block_votes(Warp& warp, const Instruction& instruction) {
  warp.block->votes += std::popcount(warp.where(instruction.operands[0]) & warp.active);
}

void trap(Warp& warp, const Instruction&) {
  warp.fail(first_lane(warp.active), "trap", "a trap or a failed assertion");
}

}  // namespace

void define_warp_handlers() {
  define_special_registers();
  define_handler("shfl.sync.up", "b32", 6, shuffle<Shuffle::kUp>);
  define_handler("shfl.sync.down", "b32", 6, shuffle<Shuffle::kDown>);
  define_handler("shfl.sync.bfly", "b32", 6, shuffle<Shuffle::kButterfly>);
  define_handler("shfl.sync.idx", "b32", 6, shuffle<Shuffle::kIndex>);
  define_vote("vote.sync.ballot", "b32", [](Lanes ayes, Lanes) { return ayes; });
  define_vote("vote.sync.any", "pred", [](Lanes ayes, Lanes) { return ayes != 0; });
  define_vote("vote.sync.all", "pred", [](Lanes ayes, Lanes team) { return ayes == team; });
  define_handler("bar.warp.sync", "", 1, synchronise_warp);
  define_handler("cast_block_votes", "", 1, cast_block_votes);
  define_special("count_block_votes", "", [](const Warp& warp, int) { return warp.block->vote_result; });
  define_handler("trap", "", 0, trap);
}
