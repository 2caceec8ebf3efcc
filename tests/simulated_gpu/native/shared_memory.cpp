#include "shared_memory.h"

#include <cstring>

SharedMemory shared_memory;

void SharedMemory::start_launch(const Kernel& kernel, const Launch& launch) {
  array_count_ = kernel.shared_array_count;
  std::memcpy(arrays_, kernel.shared_arrays, array_count_ * sizeof(SharedArray));
  arrays_[0].stop = arrays_[0].start + launch.dynamic_shared_bytes;
  grain_bits_ = __builtin_ctz(kernel.shared_grain);
}

void SharedMemory::start_block() {
  if (clock_ >> 31) {  // long before it wraps around
    std::memset(history_, 0, sizeof history_);
    std::memset(warp_barrier_, 0, sizeof warp_barrier_);
    std::memset(lane_barrier_, 0, sizeof lane_barrier_);
    clock_ = 0;
  }
  block_start_ = block_barrier_ = ++clock_;
}

void SharedMemory::synchronise_lanes(const Warp& warp, Lanes lanes) {
  ++clock_;
  if (lanes == kAllLanes) {
    warp_barrier_[warp.first_thread / kWarpSize] = clock_;
    return;
  }
  // Order is transitive: each lane also learns of the barriers that the others went through.
  auto* barriers = lane_barrier_ + warp.first_thread;
  u32 merged[kWarpSize] = {};
  for_each_lane(lanes, [&](int lane) {
    for (int other = 0; other < kWarpSize; ++other) {
      if (barriers[lane][other] > merged[other]) merged[other] = barriers[lane][other];
    }
    merged[lane] = clock_;
  });
  for_each_lane(lanes, [&](int lane) { std::memcpy(barriers[lane], merged, sizeof merged); });
}

Lanes SharedMemory::unordered_readers(const Warp& warp, int lane, const History& history) const {
  Lanes unordered = 0;
  for_each_lane(history.readers, [&](int reader) {
    if (!is_ordered(warp, lane, history.readers_first_thread + reader, history.read_time))
      unordered |= Lanes{1} << reader;
  });
  return unordered;
}

void SharedMemory::check_reads(const Warp& warp, int lane, const History& history) const {
  if (history.earlier_reader != kNobody) fail_race(warp, lane, "write after read", history.earlier_reader, history);
  if (const Lanes readers = unordered_readers(warp, lane, history)) {
    fail_race(warp, lane, "write after read", history.readers_first_thread + first_lane(readers), history);
  }
}

u32 SharedMemory::offset_in_array(const History& history) const {
  const u32 offset = static_cast<u32>(&history - history_) << grain_bits_;
  const SharedArray* array = arrays_;
  while (offset < array->start || offset >= array->stop) ++array;
  return offset - array->start;
}

void SharedMemory::fail_bounds(const Warp& warp, int lane, Access access, u32 array_number, u32 offset,
                               u32 width) const {
  if (array_number >= array_count_) {
    warp.fail(lane, "out of bounds", "%s of %u bytes far from every shared array", describe(access), width);
  }
  const SharedArray& array = arrays_[array_number];
  warp.fail(lane, "out of bounds", "%s of %u bytes at offset %d of a %s shared array of %u bytes", describe(access),
            width, static_cast<s32>(offset - array.start), array_number ? "static" : "dynamic",
            array.stop - array.start);
}

void SharedMemory::fail_uninitialised(const Warp& warp, int lane, const History& history) const {
  warp.fail(lane, "uninitialised read", "nothing has written offset %u of a shared array, or a barrier is missing",
            offset_in_array(history));
}

void SharedMemory::fail_race(const Warp& warp, int lane, const char* hazard, int other, const History& history) const {
  const auto& index = warp.block->thread_index;
  warp.fail(lane, "race", "%s by thread (%d, %d, %d) at offset %u of a shared array, with no barrier between them",
            hazard, static_cast<int>(index[0][other]), static_cast<int>(index[1][other]),
            static_cast<int>(index[2][other]), offset_in_array(history));
}
