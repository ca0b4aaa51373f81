#include "ofi/shareable_memory.hpp"

#include "core/os/memory_map.hpp"

namespace netshm {

void* ShareableMemory::allocate(size_t size) {
  if (size == 0) fail(FI_EINVAL, "an allocation of shareable memory cannot be empty");
  Descriptor file = make_sealed_file("netshm memory", size);
  Mapping mapping(file, size);
  mapping.include_in_core_dumps();
  void* memory = mapping.data();
  const std::lock_guard guard(mutex_);
  const auto added =
      allocations_.emplace(memory, Allocation{std::move(file), std::move(mapping), &domain_});
  // If this fails the memory still works, and is treated like a memfd that the application sealed.
  succeeds([&] { regions_.add_own_memory(added.first->second.bytes()); });
  return memory;
}

void ShareableMemory::release(void* memory) {
  if (!memory) return;
  const std::lock_guard guard(mutex_);
  const auto found = allocations_.find(memory);
  if (found == allocations_.end())
    fail(FI_EINVAL, "{:#x} is not an allocation of this domain", uintptr_t(memory));
  regions_.remove_own_memory(found->second.bytes());
  allocations_.erase(found);
}

}  // namespace netshm
