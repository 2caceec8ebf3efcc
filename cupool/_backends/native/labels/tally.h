// The weights of the labels in one window, in a hash table, so that a tap costs the same however many labels there are.
#pragma once

#include "runtime/step.h"

namespace cupool {

// Weights are added as integers with this unit, which is exact and faster than adding doubles in memory.
constexpr double kWholeWeight = 0x1p62;

class Tally {
 public:
  explicit Tally(double tie) : tie_(int64_t(tie * kWholeWeight)) { allocate(kFewestSlots); }

  // Calls `each_tap(add)`, which calls `add(label, weight)` up to `taps` times. Weights are in units of kWholeWeight.
  template <class EachTap>
  void count(Index taps, const EachTap& each_tap) {
    while (kSlotsForEachLabel * (used_count_ + taps + 1) > Index(slots_.size())) grow();
    // Copies, since the compiler must assume that a store to a slot changes the members.
    Slot *const slots = slots_.data(), **used = used_.data() + used_count_;
    const int shift = shift_;
    Slot held = held_;
    each_tap([&](uint64_t label, double weight) {
      if (label != held.label) {
        used = enter(slots, shift, used, held);
        held = {label, 0};
      }
      held.weight += int64_t(weight) | 1;
    });
    held_ = held;
    used_count_ = used - used_.data();
  }

  // The smallest of the labels that tie for the most weight. This empties the table.
  uint64_t take_winner() {
    Slot **const used = used_.data(), **const end = enter(slots_.data(), shift_, used + used_count_, held_);
    int64_t most = 0;
    for (Slot** slot = used; slot < end; slot++) most = std::max(most, (*slot)->weight);
    const int64_t enough = most - tie_;
    uint64_t winner = UINT64_MAX;
    for (Slot** slot = used; slot < end; slot++) {
      winner = std::min(winner, (*slot)->label | -uint64_t((*slot)->weight < enough));
      (*slot)->weight = 0;
    }
    held_.weight = used_count_ = 0;
    return winner;
  }

 private:
  // With so many, the labels of a small window seldom collide, and the table still fits in the first cache.
  static constexpr Index kFewestSlots = 1024;
  // In a fuller table, the mispredicted branches of probing would take most of the time.
  static constexpr Index kSlotsForEachLabel = 4;

  struct Slot {
    uint64_t label = 0;
    int64_t weight = 0;  // zero only in an empty slot
  };

  // Fibonacci hashing with linear probing. An empty slot and the label's own share a branch, which is then predictable.
  static Slot* find(Slot* slots, int shift, uint64_t label) {
    uint64_t at = label * 0x9E3779B97F4A7C15 >> shift;
    while (std::min<uint64_t>(slots[at].weight, slots[at].label ^ label)) at = (at + 1) & UINT64_MAX >> shift;
    return slots + at;
  }

  // Adds to the label's slot, which is listed at `used` if that makes it a used one. Returns the end of that list.
  static Slot** enter(Slot* slots, int shift, Slot** used, Slot entry) {
    Slot* slot = *used = find(slots, shift, entry.label);
    const int64_t before = slot->weight;
    *slot = {entry.label, before + entry.weight};
    return used + ((before == 0) & (entry.weight != 0));
  }

  void allocate(Index size) {
    slots_.assign(size, {});
    used_.resize(size / kSlotsForEachLabel);
    shift_ = 64 - __builtin_ctzll(size);
  }

  void grow() {
    const std::vector<Slot> old = std::move(slots_);
    allocate(2 * old.size());
    for (Index i = 0; i < used_count_; i++) {
      const Slot slot = *used_[i];
      *(used_[i] = find(slots_.data(), shift_, slot.label)) = slot;
    }
  }

  const int64_t tie_;
  std::vector<Slot> slots_;
  std::vector<Slot*> used_;
  Slot held_;  // the latest taps, which have one label and are not in the table yet
  Index used_count_ = 0;
  int shift_;
};

}  // namespace cupool
