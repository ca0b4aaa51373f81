#pragma once

#include "collectives/algorithms.hpp"
#include "core/hmem/copy.hpp"

namespace netshm::collectives {

/// Tells which of a schedule's addresses are on a device, and does its local steps.
class Buffers {
 public:
  Buffers() = default;
  Buffers(const Arguments& call, size_t members) {
    const fi_collective_op kind = call.collective;
    const size_t share = call.count * atomics::size_of(call.datatype);
    const bool gives_all = kind == FI_ALLTOALL || kind == FI_REDUCE_SCATTER || kind == FI_SCATTER;
    const bool gets_all = kind == FI_ALLTOALL || kind == FI_ALLGATHER || kind == FI_GATHER;
    source_.append(call.source, share * (gives_all ? members : 1), call.source_place);
    result_.append(call.result, share * (gets_all ? members : 1), call.result_place);
  }

  IoList at(const std::byte* start, size_t size) const {
    for (const IoList* buffer : {&source_, &result_}) {
      if (!buffer->on_host() && uintptr_t(start) - uintptr_t(buffer->start()) < buffer->size()) {
        return {start, size, buffer->place(0)};
      }
    }
    return {start, size};
  }

  /// Copies the step's bytes, or with a `kernel` combines them. On a device that takes a call for
  /// each chunk. Returns whether the step is complete.
  bool advance(const Step& step, atomics::Kernel kernel, size_t element) {
    if (at(step.to, step.size).on_host() && at(step.from, step.size).on_host()) {
      if (kernel) {
        kernel(step.to, step.from, nullptr, step.size / element);
      } else {
        std::memmove(step.to, step.from, step.size);
      }
      return true;
    }
    const size_t size = std::min(step.size - done_, hmem::kChunkSize);
    // Like memmove, this goes backwards if it must, since a call may work in place.
    const size_t offset = step.to > step.from ? step.size - done_ - size : done_;
    const IoList to = at(step.to + offset, size);
    hmem::Chunk from;
    hmem::Chunk sum;
    from.start_filling(at(step.from + offset, size));
    if (kernel) sum.start_filling(to);
    from.wait();
    sum.wait();
    if (kernel) kernel(sum.data(), from.data(), nullptr, size / element);
    hmem::Chunk& result = kernel ? sum : from;
    result.start_draining(to);
    result.wait();
    done_ = (done_ + size) % step.size;
    return done_ == 0;
  }

 private:
  IoList source_, result_;
  size_t done_ = 0;  // bytes of the current step
};

}  // namespace netshm::collectives
