#pragma once

#include <mutex>
#include <unordered_map>

#include "core/tables/region_table.hpp"
#include "ofi/object.hpp"

namespace netshm {

/// A domain's allocator of <netshm/memory.h>. Thread-safe.
class ShareableMemory {
 public:
  ShareableMemory(Object& domain, RegionTable& regions) : domain_(domain), regions_(regions) {}

  void* allocate(size_t size);
  void release(void* memory);

 private:
  struct Allocation {
    Descriptor file;  // kept open, to be passed to local peers
    Mapping mapping;
    Use<Object> domain;

    MutableBytes bytes() const { return {static_cast<std::byte*>(mapping.data()), mapping.size()}; }
  };

  Object& domain_;
  RegionTable& regions_;
  std::mutex mutex_;
  std::unordered_map<void*, Allocation> allocations_;
};

}  // namespace netshm
