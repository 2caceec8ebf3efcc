// Runs a grid: one block after another, and within a block one warp after another as far as the next barrier.
//
// When a warp's lanes part at a branch, those furthest back in the code run first, so they meet the others again where
// the paths join.
#include <cfenv>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "costs.h"
#include "machine.h"
#include "shared_memory.h"

void Warp::blend(s32 operand, const u64* __restrict values) {
  u64* __restrict row = destination(operand);
  for (int lane = 0; lane < kWarpSize; ++lane) row[lane] ^= (row[lane] ^ values[lane]) & write_mask[lane];
}

void Warp::fail(int lane, const char* kind, const char* format, ...) const {
  Fault fault;
  std::snprintf(fault.kind, sizeof fault.kind, "%s", kind);
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(fault.detail, sizeof fault.detail, format, arguments);
  va_end(arguments);
  for (int axis = 0; axis < 3; ++axis) {
    fault.block[axis] = block->index[axis];
    fault.thread[axis] = block->thread_index[axis][first_thread + lane];
  }
  fault.line = block->kernel.code[pc].line;
  throw fault;
}

namespace {

constexpr s32 kNowhere = INT32_MAX;

class ScheduledWarp : public Warp {
 public:
  void start(int thread_count) {
    const int lane_count = thread_count - first_thread;
    live = lane_count < kWarpSize ? (Lanes{1} << lane_count) - 1 : kAllLanes;
    pc = 0;
    group_count_ = 0;
    next_group_pc_ = kNowhere;
    activate(live);
  }

  // Returns true with `pc` at a barrier that all live lanes have reached, or false when every lane has exited.
  bool run() {
    const Instruction* const code = block->kernel.code;
    u64& executed = block->launch.counters.instructions;
    u64& issued = block->launch.counters.costs.issue_slots;
    for (;;) {
      if (pc >= next_group_pc_) {
        park(pc, active);
        resume();
      }
      const Instruction& instruction = code[pc];
      if (instruction.flow == Flow::kNext) [[likely]] {
        executed += instruction.weight;
        issued += instruction.slots;
        instruction.handler(*this, instruction);
        ++pc;
        continue;
      }
      if (!has_company(instruction)) {
        park(pc, active, /*waiting=*/true);
        resume();
        continue;
      }
      executed += instruction.weight;
      issued += instruction.slots;
      switch (instruction.flow) {
        case Flow::kRounded:
          run_rounded(instruction);
          break;
        case Flow::kJump:
          pc = instruction.offset;
          break;
        case Flow::kJumpIf:
          branch(active & where(instruction.operands[0]), instruction.offset);
          break;
        case Flow::kJumpUnless:
          branch(active & ~where(instruction.operands[0]), instruction.offset);
          break;
        case Flow::kBarrier:
          return true;
        case Flow::kExit:
          if (!retire()) return false;
          break;
        default:
          instruction.handler(*this, instruction);
          ++pc;
      }
    }
  }

 private:
  // Lanes that are not running. Those `waiting` are at a barrier or collective that lacks some of its lanes.
  struct Group {
    s32 pc;
    Lanes lanes;
    bool waiting;
  };

  void activate(Lanes lanes) {
    if (lanes == active) return;
    active = lanes;
    for (u64 lane = 0; lane < kWarpSize; ++lane) write_mask[lane] = -(u64{lanes} >> lane & 1);
  }

  void park(s32 at, Lanes lanes, bool waiting = false) {
    for (int index = 0; index < group_count_; ++index) {
      if (groups_[index].pc == at) {
        groups_[index] = {at, groups_[index].lanes | lanes, false};  // together they may be enough
        return;
      }
    }
    groups_[group_count_++] = {at, lanes, waiting};
  }

  Group* earliest_ready_group() {
    Group* earliest = nullptr;
    for (Group* group = groups_; group < groups_ + group_count_; ++group) {
      if (!group->waiting && (!earliest || group->pc < earliest->pc)) earliest = group;
    }
    return earliest;
  }

  void resume() {
    Group* group = earliest_ready_group();
    if (!group) fail_deadlock();
    pc = group->pc;
    activate(group->lanes);
    *group = groups_[--group_count_];
    group = earliest_ready_group();
    next_group_pc_ = group ? group->pc : kNowhere;
  }

  void branch(Lanes taken, s32 target) {
    if (taken == active) {
      pc = target;
    } else if (taken == 0) {
      ++pc;
    } else {
      park(target, taken);
      park(pc + 1, active & ~taken);
      resume();
    }
  }

  // Returns whether any lane is left.
  bool retire() {
    live &= ~active;
    if (!live) return false;
    for (int index = 0; index < group_count_; ++index)
      groups_[index].waiting = false;  // nobody waits for an exited lane
    resume();
    return true;
  }

  void run_rounded(const Instruction& instruction) {
    constexpr int kHostModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(kHostModes[static_cast<int>(instruction.rounding)]);
    instruction.handler(*this, instruction);
    std::fesetround(FE_TONEAREST);
    ++pc;
  }

  // Whether every lane that the instruction needs is here.
  bool has_company(const Instruction& instruction) const {
    if (instruction.flow == Flow::kBarrier) return active == live;
    if (instruction.flow != Flow::kCollective) return true;
    const u64* masks = source(instruction.operands[0]);
    const u64 first_mask = masks[first_lane(active)];
    u64 differences = first_mask ^ active;
    for (int lane = 0; lane < kWarpSize; ++lane) differences |= masks[lane] ^ first_mask;
    if (static_cast<Lanes>(differences) == 0) [[likely]] {
      return true;
    }

    Lanes needed = 0;
    for (Lanes unchecked = active; unchecked;) {
      const int leader = first_lane(unchecked);
      const Lanes mask = masks[leader];
      if (!(mask >> leader & 1)) fail(leader, "wrong mask", "lane %d is not in its own mask %#010x", leader, mask);
      for_each_lane(mask & active, [&](int lane) {
        if (static_cast<Lanes>(masks[lane]) == mask) return;
        fail(lane, "wrong mask", "lane %d has mask %#010x, but is named by lane %d with mask %#010x", lane,
             static_cast<Lanes>(masks[lane]), leader, mask);
      });
      needed |= mask;
      unchecked &= ~mask;
    }
    return (needed & live & ~active) == 0;
  }

  [[noreturn]] void fail_deadlock() {
    const Instruction* code = block->kernel.code;
    // A collective with too wide a mask also strands the lanes that went on to a barrier, so it is the one to blame.
    const Group* stuck = groups_;
    for (const Group* group = groups_; group < groups_ + group_count_; ++group) {
      if (code[group->pc].flow == Flow::kCollective) stuck = group;
    }
    pc = stuck->pc;
    fail(first_lane(stuck->lanes), code[pc].flow == Flow::kBarrier ? "barrier divergence" : "wrong mask",
         "lanes %#010x wait here for others of their warp, which wait elsewhere", stuck->lanes);
  }

  Group groups_[kWarpSize];
  int group_count_ = 0;
  s32 next_group_pc_ = kNowhere;
};

// Every thread of the block must have reached the barrier at which `leader` stands.
void check_barrier(const ScheduledWarp& leader, const ScheduledWarp* warps, int thread_count) {
  for (const ScheduledWarp* warp = warps; (warp - warps) * kWarpSize < thread_count; ++warp) {
    const int lane_count = thread_count - warp->first_thread;
    const int absent = __builtin_ctzll(~u64{warp->pc == leader.pc ? warp->live : 0});
    if (absent == kWarpSize || absent == lane_count) continue;
    const auto& index = leader.block->thread_index;
    const int thread = warp->first_thread + absent;
    leader.fail(first_lane(leader.live), "barrier divergence", "thread (%d, %d, %d) %s",
                static_cast<int>(index[0][thread]), static_cast<int>(index[1][thread]),
                static_cast<int>(index[2][thread]),
                warp->live >> absent & 1 ? "waits at another barrier" : "exited without reaching this barrier");
  }
}

void run_block(Block& block, ScheduledWarp* warps, int warp_count, int thread_count) {
  shared_memory.start_block();
  if (block.launch.counts_costs) forget_sectors();
  for (int index = 0; index < warp_count; ++index) warps[index].start(thread_count);
  for (;;) {
    const ScheduledWarp* leader = nullptr;
    for (int index = 0; index < warp_count; ++index) {
      if (warps[index].run() && !leader) leader = &warps[index];
    }
    if (!leader) return;
    check_barrier(*leader, warps, thread_count);
    shared_memory.synchronise_block();
    block.vote_result = block.votes;
    block.votes = 0;
    block.launch.counters.barriers += warp_count;
    for (int index = 0; index < warp_count; ++index) ++warps[index].pc;
  }
}

// Registers and local memory, kept between launches because fresh pages cost more than a small kernel does.
u8* scratch(u64 size) {
  static std::unique_ptr<void, decltype(&std::free)> memory(nullptr, &std::free);
  static u64 capacity = 0;
  if (size > capacity) {
    capacity = (size + 63) / 64 * 64;
    memory.reset(std::aligned_alloc(64, capacity));
    std::memset(memory.get(), 0, capacity);
  }
  return static_cast<u8*>(memory.get());
}

template <class Index>
void unravel(u64 flat, const u32 (&shape)[3], Index& x, Index& y, Index& z) {
  x = flat % shape[0];
  y = flat / shape[0] % shape[1];
  z = flat / shape[0] / shape[1];
}

void run_grid(const Kernel& kernel, Launch& launch) {
  Block block{kernel, launch};
  const int thread_count = launch.block[0] * launch.block[1] * launch.block[2];
  const int warp_count = (thread_count + kWarpSize - 1) / kWarpSize;
  auto& [x, y, z] = block.thread_index;
  for (int thread = 0; thread < thread_count; ++thread) unravel(thread, launch.block, x[thread], y[thread], z[thread]);

  // Without a barrier each warp ends before the next begins, so they can share registers that stay in the host's cache.
  const u64 register_bytes = u64{kernel.register_count} * kWarpSize * sizeof(u64);
  const u64 warp_bytes = register_bytes + u64{kernel.local_bytes} * kWarpSize;
  const u64 warp_stride = kernel.has_barrier ? warp_bytes : 0;
  u8* const memory = scratch(warp_stride * (warp_count - 1) + warp_bytes);
  ScheduledWarp warps[kMaxWarps];
  for (int index = 0; index < warp_count; ++index) {
    Warp& warp = warps[index];
    warp.block = &block;
    warp.registers = reinterpret_cast<u64*>(memory + warp_stride * index);
    warp.constants = kernel.constants;
    warp.local_memory = memory + warp_stride * index + register_bytes;
    warp.first_thread = index * kWarpSize;
    warp.active = 0;
  }

  shared_memory.start_launch(kernel, launch);
  for (u64 count = 0; count < launch.block_count; ++count) {
    const u64 flat = launch.chosen_blocks ? launch.chosen_blocks[count] : count;
    unravel(flat, launch.grid, block.index[0], block.index[1], block.index[2]);
    run_block(block, warps, warp_count, thread_count);
  }
}

}  // namespace

EXPORT bool run_kernel(const Kernel* kernel, Launch* launch, Fault* fault) {
  try {
    run_grid(*kernel, *launch);
    return true;
  } catch (const Fault& thrown) {
    *fault = thrown;
    return false;
  }
}
