#pragma once

#include <mutex>
#include <unordered_map>

#include "core/object.hpp"

namespace netshm {

/// A domain's allocator of <netshm/memory.h>. Its memory is like any other memfd of the process.
/// Thread-safe.
class ShareableMemory {
 public:
  explicit ShareableMemory(Object& domain) : domain_(domain) {}

  void* allocate(size_t size);
  void release(void* memory);

 private:
  struct Allocation {
    Descriptor file;  // only while it is open can the memory be passed on
    Mapping mapping;
    Use<Object> domain;
  };

  Object& domain_;
  std::mutex mutex_;
  std::unordered_map<void*, Allocation> allocations_;
};

}  // namespace netshm
