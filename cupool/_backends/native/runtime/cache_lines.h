// An allocator whose memory starts on a cache line, so that no vector load straddles two.
#pragma once

#include <cstdlib>
#include <new>

namespace cupool {

// C++17's aligned `new` would do, but macOS has it only from 10.13 on, and python.org's Python targets 10.9.
template <class Element>
struct OnCacheLines {
  using value_type = Element;
  static constexpr size_t kCacheLine = 64;

  OnCacheLines() = default;
  template <class Other>
  OnCacheLines(OnCacheLines<Other>) {}

  Element* allocate(size_t count) {
    void* memory;
    if (posix_memalign(&memory, kCacheLine, count * sizeof(Element)) != 0) throw std::bad_alloc();
    return static_cast<Element*>(memory);
  }
  void deallocate(Element* elements, size_t) { std::free(elements); }
  bool operator==(OnCacheLines) const { return true; }
  bool operator!=(OnCacheLines) const { return false; }
};

}  // namespace cupool
