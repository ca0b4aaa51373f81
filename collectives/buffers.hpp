#pragma once

#include "collectives/algorithms.hpp"
#include "core/hmem/copy.hpp"

namespace netshm::collectives {

/// Tells which of a schedule's addresses are on a device, and does the steps that touch them.
class Buffers {
 public:
  Buffers() = default;
  Buffers(const Arguments& call, size_t members);

  IoList at(const std::byte* start, size_t size) const;
  bool touches_device(const Step& step) const {
    return !at(step.to, step.size).on_host() || !at(step.from, step.size).on_host();
  }

  /// Copies one more chunk, or with a `kernel` combines it. Returns whether the step is complete.
  bool advance(const Step& step, atomics::Kernel kernel, size_t element);

 private:
  IoList source_, result_;
  size_t done_ = 0;  // bytes of the current step
};

}  // namespace netshm::collectives
