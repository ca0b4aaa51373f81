#pragma once

#include "collectives/algorithms.hpp"
#include "core/hmem/copy.hpp"

namespace netshm::collectives {

/// Tells which of a schedule's addresses are on a device, and does its local steps.
class Buffers {
 public:
  Buffers() = default;
  Buffers(const Arguments& call, size_t members);

  IoList at(const std::byte* start, size_t size) const;

  /// Copies the step's bytes, or with a `kernel` combines them. On a device that takes a call for
  /// each chunk. Returns whether the step is complete.
  bool advance(const Step& step, atomics::Kernel kernel, size_t element);

 private:
  IoList source_, result_;
  size_t done_ = 0;  // bytes of the current step
};

}  // namespace netshm::collectives
