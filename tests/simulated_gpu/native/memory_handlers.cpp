// Loads, stores and atomics. Every access passes through `locate`, which checks and counts it.
#include <cinttypes>
#include <cstring>

#include "costs.h"
#include "global_memory.h"
#include "lanewise.h"
#include "shared_memory.h"

namespace {

[[noreturn]] __attribute__((cold)) void fail_global(const Warp& warp, int lane, Access access, u64 address, u32 width) {
  const DeviceArray& array = array_at(address);
  const u64 offset = offset_in_array(address);
  const s32 device = warp.block->launch.device;
  if (!holds(array, offset, width)) {
    Fault fault;
    describe_bad_range(fault, describe(access), address, width);
    warp.fail(lane, fault.kind, "%s", fault.detail);
  }
  if (array.device != device) {
    warp.fail(lane, "wrong device", "%s on an array of device %d, launched on device %d", describe(access),
              array.device, device);
  }
  warp.fail(lane, "uninitialised read",
            "%s of %u bytes at offset %" PRIu64 " of a global array of %" PRIu64 " bytes, not all of them written",
            describe(access), width, offset, array.size);
}

// The lanes that are not in the same array as the first, or not wholly inside it, are left out and returned.
template <Access kAccess>
Lanes locate_in_one_array(Lanes lanes, const Warp& warp, const u64* __restrict addresses, u32 width, u8** places) {
  const Launch& launch = warp.block->launch;
  const int first = first_lane(lanes);
  const DeviceArray array = array_at(addresses[first]);
  const u64 first_offset = offset_in_array(addresses[first]);
  if (!holds(array, first_offset, width) || array.device != launch.device) {
    fail_global(warp, first, kAccess, addresses[first], width);
  }

  const u64 start = addresses[first] - first_offset, last_offset = array.size - width;
  u8* others[kWarpSize];
  u8** const found = lanes == warp.active ? places : others;  // keep the places of lanes that are done
  u64 outside = 0;
  for (u64 lane = 0; lane < kWarpSize; ++lane) {
    const u64 offset = addresses[lane] - start;
    outside |= (offset | (last_offset - offset)) >> 63 << lane;
    found[lane] = array.bytes + offset;
  }
  if (found != places) for_each_lane(lanes, [&](int lane) { places[lane] = found[lane]; });
  if (array.all_written) return lanes & outside;

  // Blocks that were left out of an earlier launch leave holes that are nobody's fault.
  const bool must_be_written = kAccess != Access::kStore && !launch.chosen_blocks;
  const u32 width_bits = (1u << width) - 1;
  for_each_lane_quickly(lanes & ~outside, [&](int lane) {
    const u64 offset = addresses[lane] - start;
    u16& written = array.written[offset / 16];
    const u16 bits = width_bits << offset % 16;
    if (must_be_written && bits & ~written) fail_global(warp, lane, kAccess, addresses[lane], width);
    if (kAccess != Access::kLoad) written |= bits;
  });
  return lanes & outside;
}

inline u8* locate_local(const Warp& warp, int lane, Access access, u32 offset, u32 width) {
  const u32 size = warp.block->kernel.local_bytes;
  if (u64{offset} + width > size) {
    warp.fail(lane, "out of bounds", "%s of %u bytes at offset %d of the thread's %u bytes of local memory",
              describe(access), width, static_cast<s32>(offset), size);
  }
  return warp.local_memory + u64{size} * lane + offset;
}

inline u8* locate_parameter(const Warp& warp, int lane, Access access, u32 offset, u32 width) {
  const u32 size = warp.block->kernel.parameter_bytes;
  if (u64{offset} + width > size || access != Access::kLoad) {
    warp.fail(lane, "out of bounds", "%s of %u bytes at offset %d of the %u read-only bytes of parameters",
              describe(access), width, static_cast<s32>(offset), size);
  }
  return const_cast<u8*>(warp.block->launch.parameters) + offset;
}

// In a generic address, the number of the range is the space, for the spaces that are not in device memory.
inline Space space_of(u64 generic_address) {
  const u64 range = generic_address >> kRangeBits;
  const bool windowed = range >= static_cast<u64>(Space::kShared) && range <= static_cast<u64>(Space::kParameter);
  return windowed ? static_cast<Space>(range) : Space::kGlobal;
}

template <Access kAccess>
void locate_in(Space space, Lanes lanes, const Warp& warp, const u64* addresses, u32 width, u8** places) {
  Counters& counters = warp.block->launch.counters;
  const bool counts_costs = warp.block->launch.counts_costs;
  const auto count = [&](Traffic& traffic) {
    (kAccess == Access::kLoad ? traffic.loads : traffic.stores)[std::countr_zero(width)] += std::popcount(lanes);
  };
  const auto each = [&](auto find) {
    for_each_lane(lanes, [&](int lane) { places[lane] = find(lane, addresses[lane]); });
  };
  switch (space) {
    case Space::kGlobal:
      count(counters.global);
      if (counts_costs) count_global_request(counters.costs, kAccess == Access::kLoad, lanes, addresses);
      [[fallthrough]];
    case Space::kConstant:
      while (lanes) lanes = locate_in_one_array<kAccess>(lanes, warp, addresses, width, places);
      return;
    case Space::kShared:
      count(counters.shared);
      if (counts_costs) count_shared_request(counters.costs, lanes, addresses, width);
      return each([&](int lane, u32 address) { return shared_memory.locate<kAccess>(warp, lane, address, width); });
    case Space::kLocal:
      count(counters.local);
      return each([&](int lane, u32 address) { return locate_local(warp, lane, kAccess, address, width); });
    case Space::kParameter:
      return each([&](int lane, u32 address) { return locate_parameter(warp, lane, kAccess, address, width); });
    case Space::kGeneric:
      while (lanes) {
        const Space first = space_of(addresses[first_lane(lanes)]);
        Lanes alike = 0;
        for_each_lane(lanes, [&](int lane) { alike |= Lanes{space_of(addresses[lane]) == first} << lane; });
        locate_in<kAccess>(first, alike, warp, addresses, width, places);
        lanes &= ~alike;
      }
  }
}

// Fills `places` with the host address of each active lane's bytes. The first operand is the base address.
template <Access kAccess>
__attribute__((noinline)) void locate(const Warp& warp, const Instruction& instruction, u32 width, u8** places) {
  const u64* bases = warp.source(instruction.operands[0]);
  u64 addresses[kWarpSize], used_bits = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    addresses[lane] = bases[lane] + instruction.offset;
    used_bits |= addresses[lane] & warp.write_mask[lane];
  }
  if (used_bits & (width - 1)) {
    for_each_lane(warp.active, [&](int lane) {
      if (const u32 excess = addresses[lane] % width) {
        warp.fail(lane, "misaligned", "%s of %u bytes at %u past a multiple of %u", describe(kAccess), width, excess,
                  width);
      }
    });
  }
  locate_in<kAccess>(instruction.space, warp.active, warp, addresses, width, places);
}

template <class T>
inline T read(const u8* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class T, int kCount>
void load(Warp& warp, const Instruction& instruction) {
  u8* places[kWarpSize];
  locate<Access::kLoad>(warp, instruction, sizeof(T) * kCount, places);
  for (int element = 0; element < kCount; ++element) {
    u64* row = warp.destination(instruction.operands[1 + element]);
    for_each_lane_quickly(warp.active, [&](int lane) { row[lane] = read<T>(places[lane] + sizeof(T) * element); });
  }
}

template <class T, int kCount>
void store(Warp& warp, const Instruction& instruction) {
  u8* places[kWarpSize];
  locate<Access::kStore>(warp, instruction, sizeof(T) * kCount, places);
  for (int element = 0; element < kCount; ++element) {
    const u64* row = warp.source(instruction.operands[1 + element]);
    for_each_lane_quickly(warp.active, [&](int lane) {
      const T value = static_cast<T>(row[lane]);
      std::memcpy(places[lane] + sizeof(T) * element, &value, sizeof value);
    });
  }
}

// Most loads in a short kernel read a parameter at a fixed offset, which is the same for every lane.
template <class T>
void load_parameter(Warp& warp, const Instruction& instruction) {
  const u8* place = locate_parameter(warp, first_lane(warp.active), Access::kLoad, instruction.offset, sizeof(T));
  const u64 value = read<T>(place);
  warp.write(instruction.operands[0], [value](int) { return value; });
}

template <class T>
void define_transfers(const char* types) {
  define_handler("parameter", types, 1, load_parameter<T>);
  define_handler("ld", types, 2, load<T, 1>);
  define_handler("st", types, 2, store<std::make_unsigned_t<T>, 1>);
  define_handler("ld.v2", types, 3, load<T, 2>);
  define_handler("st.v2", types, 3, store<std::make_unsigned_t<T>, 2>);
  if constexpr (sizeof(T) < 8) {
    define_handler("ld.v4", types, 5, load<T, 4>);
    define_handler("st.v4", types, 5, store<std::make_unsigned_t<T>, 4>);
  }
}

// The operands are the address, the old value, and two sources, of which only compare-and-swap uses the second.
template <class T, class Update>
void define_atomic(const char* operation, const char* types, Update) {
  define_handler(operation, types, 4, [](Warp& warp, const Instruction& instruction) {
    u8* places[kWarpSize];
    locate<Access::kAtomic>(warp, instruction, sizeof(T), places);
    u64* result = warp.destination(instruction.operands[1]);
    const u64 *first = warp.source(instruction.operands[2]), *second = warp.source(instruction.operands[3]);
    for_each_lane(warp.active, [&](int lane) {
      const T old = read<T>(places[lane]);
      const T updated = Update{}(old, from_register<T>(first[lane]), from_register<T>(second[lane]));
      std::memcpy(places[lane], &updated, sizeof updated);
      result[lane] = to_register(old);
    });
  });
}

template <class T>
void define_arithmetic_atomics(const char* type) {
  define_atomic<T>("atom.add", type, [](T old, T a, T) { return old + a; });
  define_atomic<T>("atom.min", type, [](T old, T a, T) { return a < old ? a : old; });
  define_atomic<T>("atom.max", type, [](T old, T a, T) { return a > old ? a : old; });
}

template <class T>
void define_bit_atomics(const char* type) {
  define_atomic<T>("atom.and", type, [](T old, T a, T) { return old & a; });
  define_atomic<T>("atom.or", type, [](T old, T a, T) { return old | a; });
  define_atomic<T>("atom.xor", type, [](T old, T a, T) { return old ^ a; });
  define_atomic<T>("atom.exch", type, [](T, T a, T) { return a; });
  define_atomic<T>("atom.cas", type, [](T old, T expected, T a) { return old == expected ? a : old; });
}

}  // namespace

void define_memory_handlers() {
  define_transfers<u8>("b8 u8");
  define_transfers<s8>("s8");
  define_transfers<u16>("b16 u16");
  define_transfers<s16>("s16");
  define_transfers<u32>("b32 u32 f32");
  define_transfers<s32>("s32");
  define_transfers<u64>("b64 u64 s64 f64");
  define_arithmetic_atomics<s32>("s32");
  define_arithmetic_atomics<u32>("u32");
  define_arithmetic_atomics<s64>("s64");
  define_arithmetic_atomics<u64>("u64");
  define_atomic<float>("atom.add", "f32", [](float old, float a, float) { return old + a; });
  define_atomic<double>("atom.add", "f64", [](double old, double a, double) { return old + a; });
  define_bit_atomics<u16>("b16");
  define_bit_atomics<u32>("b32");
  define_bit_atomics<u64>("b64");
}
