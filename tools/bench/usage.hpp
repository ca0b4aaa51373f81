// What this process holds of the machine, as the kernel and the allocator tell it.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tools/support/posix.hpp"

namespace netshm::tool {

/// Allocated by malloc and not yet freed, whether it was touched or not.
double heap_bytes();
/// Private memory that is resident, however it was allocated.
double resident_bytes();
double open_descriptors();
/// Of all its threads.
Seconds processor_time();

/// Mappings of a memfd, or of a file in /dev/shm.
struct SharedMappings {
  static SharedMappings now();
  /// The pages that exist behind these mappings, whichever process touched them.
  double resident_bytes() const;

  std::vector<std::span<std::byte>> ranges;
  double proportional_bytes = 0;  ///< each resident page, divided among those who have it mapped
};

struct InterfaceBytes {
  static InterfaceBytes of(const std::string& interface);
  double received = 0;
  double sent = 0;
};

}  // namespace netshm::tool
