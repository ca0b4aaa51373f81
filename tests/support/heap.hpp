#pragma once

#include <malloc.h>

#include <cstddef>

// Present only under a sanitizer, which has a heap of its own.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace netshm::test {

inline size_t heap_in_use() {
  if (__sanitizer_get_current_allocated_bytes) return __sanitizer_get_current_allocated_bytes();
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace netshm::test
