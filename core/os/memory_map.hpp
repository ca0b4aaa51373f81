// This process's memory mappings, and the memfds in which it shares memory.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/os/descriptor.hpp"

namespace netshm {

size_t page_size();

/// A run of addresses with one kind of memory behind it, as /proc/self/maps shows it.
struct MemoryArea {
  uintptr_t start = 0;
  uintptr_t end = 0;
  int protection = 0;  // PROT_*
  bool shared = false;
  dev_t device = 0;
  ino_t inode = 0;      // 0 for private anonymous memory
  uint64_t offset = 0;  // of `start` in the file
  std::string name;

  size_t size() const { return end - start; }
};

/// The areas between two addresses, in order and clipped to them. Throws where there is no /proc.
std::vector<MemoryArea> memory_areas(uintptr_t start, uintptr_t end);

/// Whether vm.overcommit_memory is 2. The first touch of a memfd's page then raises SIGBUS if the
/// host has reached its commit limit.
bool overcommit_is_forbidden();

/// A memfd of zeros that cannot shrink. It has no pages until they are touched or allocated.
Descriptor make_sparse_sealed_file(const char* name, size_t size);
/// The same, but no mapping of it can raise SIGBUS: without overcommit its pages are allocated now.
Descriptor make_sealed_file(const char* name, size_t size);

/// Asks that these pages come from one NUMA node. A negative node, or a refusal, changes nothing.
void prefer_node(void* pages, size_t size, int node);

}  // namespace netshm
