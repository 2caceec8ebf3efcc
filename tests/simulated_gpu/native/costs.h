// What a warp's accesses would cost a real GPU. Counted only for a launch that asks.
#pragma once

#include "machine.h"

void count_global_request(Costs& costs, bool is_load, Lanes lanes, const u64* addresses);
void count_shared_request(Costs& costs, Lanes lanes, const u64* addresses, u32 width);

// A block pays once for a sector that it loads, and once for one that it stores. The next block pays again.
void forget_sectors();
