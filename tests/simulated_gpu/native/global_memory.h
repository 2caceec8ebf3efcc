// Device memory. Each array has a vast range of addresses to itself, so an address names its array, an overrun never
// reaches a neighbour, and a stale pointer never reaches a successor.
#pragma once

#include "machine.h"

constexpr int kRangeBits = 38;
constexpr u64 kRangeMask = (u64{1} << kRangeBits) - 1;
constexpr u64 kArrayStart = u64{1} << 36;  // within its range, leaving room for underruns
constexpr u64 kFirstRange = 1 << 10;       // above every host address
constexpr u64 kRangeCount = 1 << 20;

struct DeviceArray {
  u8* bytes;     // null once freed
  u16* written;  // a bit for each byte
  u64 size;
  s32 device;
  bool all_written;  // spares the bits of an array that the host has filled
};

extern DeviceArray device_arrays[kRangeCount];

// An address outside every range gives an array that was never allocated.
inline DeviceArray& array_at(u64 address) {
  const u64 range = address >> kRangeBits;
  return device_arrays[range < kRangeCount ? range : 0];
}

// Wraps around for an address before the array.
inline u64 offset_in_array(u64 address) { return (address & kRangeMask) - kArrayStart; }

inline bool holds(const DeviceArray& array, u64 offset, u64 size) {
  return array.bytes && offset <= array.size && size <= array.size - offset;
}

// Says why `holds` is false.
void describe_bad_range(Fault& fault, const char* action, u64 address, u64 size);
