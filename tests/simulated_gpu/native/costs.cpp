#include "costs.h"

#include <algorithm>
#include <unordered_set>

namespace {

constexpr u64 kSectorBytes = 32;
constexpr u32 kBanks = 32;
constexpr u32 kBankBytes = 4;

std::unordered_set<u64> loaded_sectors, stored_sectors;

// The different values of address / unit among the lanes.
class Distinct {
 public:
  Distinct(Lanes lanes, const u64* addresses, u64 unit) {
    for_each_lane(lanes, [&](int lane) { values_[size_++] = addresses[lane] / unit; });
    std::sort(values_, values_ + size_);
    size_ = std::unique(values_, values_ + size_) - values_;
  }
  const u64* begin() const { return values_; }
  const u64* end() const { return values_ + size_; }

 private:
  u64 values_[kWarpSize];
  int size_ = 0;
};

}  // namespace

void count_global_request(Costs& costs, bool is_load, Lanes lanes, const u64* addresses) {
  for (const u64 sector : Distinct(lanes, addresses, kSectorBytes)) {
    if (is_load) {
      costs.sectors_loaded += loaded_sectors.insert(sector).second;
    } else {
      costs.sectors_stored += stored_sectors.insert(sector).second;
    }
  }
}

// A wavefront takes one word from each bank. Accesses of 8 bytes go by half warps, and those of 16 by quarters.
void count_shared_request(Costs& costs, Lanes lanes, const u64* addresses, u32 width) {
  u64 offsets[kWarpSize];
  std::transform(addresses, addresses + kWarpSize, offsets, [](u32 address) { return address; });
  const u32 unit = std::max(width, kBankBytes), group_size = kBanks * kBankBytes / unit;
  for (u32 first = 0; first < kWarpSize; first += group_size) {
    const Lanes group = lanes & kAllLanes >> (kWarpSize - group_size) << first;
    if (!group) continue;
    u32 depth[kBanks] = {}, deepest = 0;
    for (const u64 word : Distinct(group, offsets, unit)) deepest = std::max(deepest, ++depth[word % group_size]);
    costs.bank_conflicts += deepest - 1;
  }
}

void forget_sectors() {
  loaded_sectors.clear();
  stored_sectors.clear();
}
