#include "ofi/shareable_memory.hpp"

#include "core/memory_map.hpp"

namespace netshm {

void* ShareableMemory::allocate(size_t size) {
  if (size == 0) fail(FI_EINVAL, "an allocation of shareable memory cannot be empty");
  Descriptor file = make_sealed_file("netshm memory", size);
  Mapping mapping(file, size);
  void* memory = mapping.data();
  const std::lock_guard guard(mutex_);
  allocations_.emplace(memory, Allocation{std::move(file), std::move(mapping), Use(&domain_)});
  return memory;
}

void ShareableMemory::release(void* memory) {
  const std::lock_guard guard(mutex_);
  if (memory && allocations_.erase(memory) == 0)
    fail(FI_EINVAL, "{:#x} is not an allocation of this domain", uintptr_t(memory));
}

}  // namespace netshm
