#include "global_memory.h"

#include <sys/mman.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>

DeviceArray device_arrays[kRangeCount];

namespace {

// From this size, memory comes straight from the system and costs nothing until it is touched.
constexpr u64 kMappedBytes = 1 << 20;
// A freed range waits for this many others before it is used again; without reuse the table would grow for ever.
constexpr std::size_t kQuarantine = 1 << 14;

std::deque<u64> freed_ranges;
u64 next_range = kFirstRange;

u64 bitmap_bytes(u64 size) { return (size / 16 + 1) * sizeof(u16); }

void* zeroed(u64 size) {
  if (size < kMappedBytes) return std::calloc(size + 1, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

void release(void* memory, u64 size) {
  if (size < kMappedBytes) {
    std::free(memory);
  } else if (memory) {
    munmap(memory, size);
  }
}

// One end of a copy; `array` is null on the host.
struct Span {
  DeviceArray* array;
  u64 offset;
  u8* bytes;

  bool is_written(u64 index) const {
    return !array || array->all_written || array->written[(offset + index) / 16] >> (offset + index) % 16 & 1;
  }

  // The number of bytes from `index` to the end of its word of the bitmap, or to `size`.
  u64 run(u64 index, u64 size) const {
    const u64 to_word_end = 16 - (offset + index) % 16;
    return to_word_end < size - index ? to_word_end : size - index;
  }
  u16 bits(u64 index, u64 count) const { return ((1u << count) - 1) << (offset + index) % 16; }

  // `size` if there is none.
  u64 first_unwritten(u64 size) const {
    if (!array || array->all_written) return size;
    for (u64 index = 0; index < size; index += run(index, size)) {
      if (bits(index, run(index, size)) & ~array->written[(offset + index) / 16]) {
        while (is_written(index)) ++index;
        return index;
      }
    }
    return size;
  }

  void mark_written(u64 start, u64 stop) const {
    if (!array || array->all_written) return;
    if (stop - start == array->size) {
      array->all_written = true;
      return;
    }
    for (u64 index = start; index < stop; index += run(index, stop)) {
      array->written[(offset + index) / 16] |= bits(index, run(index, stop));
    }
  }
};

bool find_span(Span& span, Fault& fault, const char* action, u64 address, u64 size) {
  if (address >> kRangeBits < kFirstRange) {
    span = {nullptr, 0, reinterpret_cast<u8*>(address)};
    return true;
  }
  DeviceArray& array = array_at(address);
  const u64 offset = offset_in_array(address);
  if (!holds(array, offset, size)) {
    describe_bad_range(fault, action, address, size);
    return false;
  }
  span = {&array, offset, array.bytes + offset};
  return true;
}

}  // namespace

void describe_bad_range(Fault& fault, const char* action, u64 address, u64 size) {
  const DeviceArray& array = array_at(address);
  const bool freed = !array.bytes && array.size;
  std::strcpy(fault.kind, freed ? "use after free" : "out of bounds");
  if (array.bytes || freed) {
    std::snprintf(fault.detail, sizeof fault.detail,
                  "%s of %" PRIu64 " bytes at offset %" PRId64 " of a %sglobal array of %" PRIu64 " bytes", action,
                  size, static_cast<s64>(offset_in_array(address)), freed ? "freed " : "", array.size);
  } else {
    std::snprintf(fault.detail, sizeof fault.detail, "%s of %" PRIu64 " bytes at %#" PRIx64 ", which is in no array",
                  action, size, address);
  }
}

// Zero when the host has no room.
EXPORT u64 allocate_array(u64 size, s32 device) {
  const bool reuse = freed_ranges.size() > kQuarantine;
  const DeviceArray array{static_cast<u8*>(zeroed(size)), static_cast<u16*>(zeroed(bitmap_bytes(size))), size, device};
  if (!array.bytes || !array.written || (!reuse && next_range == kRangeCount)) {
    release(array.bytes, size);
    release(array.written, bitmap_bytes(size));
    return 0;
  }
  const u64 range = reuse ? freed_ranges.front() : next_range++;
  if (reuse) freed_ranges.pop_front();
  device_arrays[range] = array;
  return range << kRangeBits | kArrayStart;
}

EXPORT void free_array(u64 address) {
  DeviceArray& array = array_at(address);
  release(array.bytes, array.size);
  release(array.written, bitmap_bytes(array.size));
  array.bytes = nullptr;
  freed_ranges.push_back(address >> kRangeBits);
}

// -1 for the host.
EXPORT s32 device_of(u64 address) { return address >> kRangeBits < kFirstRange ? -1 : array_at(address).device; }

EXPORT bool copy_bytes(u64 destination, u64 source, u64 size, Fault* fault) {
  Span to, from;
  if (!find_span(to, *fault, "write", destination, size) || !find_span(from, *fault, "read", source, size))
    return false;
  const u64 unwritten = from.first_unwritten(size);
  if (unwritten < size && !to.array) {
    std::strcpy(fault->kind, "uninitialised read");
    std::snprintf(fault->detail, sizeof fault->detail,
                  "nothing has written offset %" PRIu64 " of a global array of %" PRIu64 " bytes",
                  from.offset + unwritten, from.array->size);
    return false;
  }
  std::memmove(to.bytes, from.bytes, size);
  // Moving unwritten bytes within the device is harmless, but it initialises nothing.
  to.mark_written(0, unwritten);
  for (u64 index = unwritten; index < size; ++index) {
    if (from.is_written(index)) to.mark_written(index, index + 1);
  }
  return true;
}

EXPORT bool set_bytes(u64 destination, s32 value, u64 size, Fault* fault) {
  Span to;
  if (!find_span(to, *fault, "write", destination, size)) return false;
  if (value == 0 && to.array && size == to.array->size && size >= kMappedBytes) {
    // Dropped pages read as zeros, so cupy.zeros can be larger than the host's memory.
    madvise(to.bytes, size, MADV_DONTNEED);
  } else {
    std::memset(to.bytes, value, size);
  }
  to.mark_written(0, size);
  return true;
}
