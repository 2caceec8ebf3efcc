// A block's shared memory, and the history that shows races and uninitialised reads whatever order the threads ran in.
//
// A clock ticks at every barrier. Two accesses by different threads are ordered only if a barrier that both took part
// in lies between their times.
#pragma once

#include "machine.h"

enum class Access { kLoad, kStore, kAtomic };

constexpr const char* describe(Access access) {
  return access == Access::kLoad ? "load" : access == Access::kStore ? "store" : "atomic";
}

class SharedMemory {
 public:
  void start_launch(const Kernel& kernel, const Launch& launch);
  void start_block();
  void synchronise_block() { block_barrier_ = ++clock_; }
  void synchronise_lanes(const Warp& warp, Lanes lanes);

  // Checks one thread's aligned access and returns where its bytes are.
  template <Access kAccess>
  u8* locate(const Warp& warp, int lane, u32 address, u32 width) {
    const u32 array_number = (address >> kArrayBits) - 1;
    const u32 offset = (address & ((1 << kArrayBits) - 1)) - kArrayStart;
    if (array_number >= array_count_ || offset < arrays_[array_number].start ||
        u64{offset} + width > arrays_[array_number].stop) {
      fail_bounds(warp, lane, kAccess, array_number, offset, width);
    }
    for (u32 cell = offset >> grain_bits_; cell < (offset + width) >> grain_bits_; ++cell) {
      if (kAccess != Access::kStore) check_read(warp, lane, kAccess, history_[cell]);
      if (kAccess != Access::kLoad) check_write(warp, lane, kAccess, history_[cell]);
    }
    return bytes_ + offset;
  }

 private:
  // As in global memory, each array has a range of addresses to itself; program.py hands them out.
  static constexpr u32 kArrayBits = 20;
  static constexpr u32 kArrayStart = 1 << 18;
  static constexpr u32 kMaxArrays = (1 << (32 - kArrayBits)) - 1;
  static constexpr u32 kCapacity = (48 + 227) * 1024;  // the static arrays, then the dynamic one
  static constexpr u16 kNobody = 0xffff;

  // The last write to one grain of memory, and the reads since the last barrier.
  struct History {
    u32 write_time, read_time;
    Lanes readers;  // lanes of the warp that read last
    u16 readers_first_thread;
    u16 earlier_reader;  // a thread of another warp
    u16 writer;
    bool atomic;
  };

  // Whether what thread `other` did at `time` happens before what this thread does now.
  bool is_ordered(const Warp& warp, int lane, int other, u32 time) const {
    const int thread = warp.first_thread + lane;
    if (time < block_barrier_ || other == thread) return true;
    if (other / kWarpSize != thread / kWarpSize) return false;
    return time < warp_barrier_[thread / kWarpSize] || time < lane_barrier_[thread][other % kWarpSize];
  }

  void check_last_write(const Warp& warp, int lane, Access access, const History& history, const char* hazard) const {
    if (!is_ordered(warp, lane, history.writer, history.write_time) && !(history.atomic && access == Access::kAtomic)) {
      fail_race(warp, lane, hazard, history.writer, history);
    }
  }

  void check_read(const Warp& warp, int lane, Access access, History& history) {
    if (history.write_time < block_start_) fail_uninitialised(warp, lane, history);
    check_last_write(warp, lane, access, history, "read after write");
    if (access == Access::kAtomic) return;
    if (history.read_time < block_barrier_) {
      history.readers = 0;
      history.earlier_reader = kNobody;
    } else if (history.readers_first_thread != warp.first_thread) {
      history.earlier_reader = history.readers_first_thread + first_lane(history.readers);
      history.readers = 0;
    } else if (history.read_time != clock_) {
      history.readers = unordered_readers(warp, lane, history);
    }
    history.readers |= Lanes{1} << lane;
    history.readers_first_thread = warp.first_thread;
    history.read_time = clock_;
  }

  void check_write(const Warp& warp, int lane, Access access, History& history) {
    check_last_write(warp, lane, access, history, "write after write");
    if (history.read_time >= block_barrier_) check_reads(warp, lane, history);
    // An atomic must not hide its own thread's plain write, with which the other threads' atomics race.
    if (access == Access::kAtomic && !history.atomic && history.write_time == clock_) return;
    history.writer = warp.first_thread + lane;
    history.write_time = clock_;
    history.atomic = access == Access::kAtomic;
  }

  Lanes unordered_readers(const Warp& warp, int lane, const History& history) const;
  void check_reads(const Warp& warp, int lane, const History& history) const;
  u32 offset_in_array(const History& history) const;
  [[noreturn]] void fail_bounds(const Warp& warp, int lane, Access access, u32 array_number, u32 offset,
                                u32 width) const;
  [[noreturn]] void fail_uninitialised(const Warp& warp, int lane, const History& history) const;
  [[noreturn]] void fail_race(const Warp& warp, int lane, const char* hazard, int other, const History& history) const;

  // The clock runs on across blocks and launches, so old history expires without being cleared.
  u32 clock_, block_start_, block_barrier_;
  u32 warp_barrier_[kMaxWarps];               // the last __syncwarp of the whole warp
  u32 lane_barrier_[kMaxThreads][kWarpSize];  // the last that ordered a thread after a lane of its warp
  u32 grain_bits_, array_count_;
  SharedArray arrays_[kMaxArrays];
  History history_[kCapacity];
  alignas(16) u8 bytes_[kCapacity];
};

extern SharedMemory shared_memory;
