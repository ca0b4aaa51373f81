#pragma once

#include <netshm/collective.h>

#include "collectives/schedule.hpp"
#include "core/base/abi.hpp"
#include "core/base/io_list.hpp"

namespace netshm::collectives {

/// Up to this many bytes, latency counts for more than bandwidth.
constexpr size_t kSmall = 16 * kKiB;

/// The arguments of one member's call.
struct Arguments {
  fi_collective_op collective;
  const void* source = nullptr;
  void* result = nullptr;
  size_t count = 0;  // elements in a *share*, which is one member's part of the data
  fi_datatype datatype = FI_VOID;
  fi_op op = FI_NOOP;
  Rank root = 0;
  uint64_t flags = 0;
  Place source_place = Place::host;
  Place result_place = Place::host;
};

/// Writes the steps of the member `self`. It touches none of the call's buffers.
void plan(const Arguments& call, const Layout& layout, Rank self, Schedule& schedule);

}  // namespace netshm::collectives
