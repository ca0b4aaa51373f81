// The operations that the latency and stream tests time, and the buffers that they use.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "tools/bench/pair.hpp"
#include "tools/bench/pattern.hpp"

namespace netshm::tool {

/// The number of messages of that size in a window, which is shorter for large ones.
size_t window_for(size_t size, size_t full_window);
size_t whole_pages(size_t size);

/// A step moves a window of messages. All share one source and one destination, as in other
/// benchmarks, except that --verify gives each slot of the window its own.
class TransferWorkload : public PairWorkload {
 protected:
  TransferWorkload(const Rank& rank, size_t window, Waiting waiting);

  void send(size_t slot) {
    if (verify_) [[unlikely]] {
      fill_source(slot);
    } else if (touches_) {
      endpoint_.touch(source(slot), size_, write_lines);
    }
    if (more_) {
      endpoint_.send_with(slot + 1 < window_ ? FI_MORE : 0, partner_, source(slot), size_, kTag);
    } else if (as_mpi_) {
      endpoint_.send_data(partner_, source(slot), size_, kTag);
    } else {
      endpoint_.send(partner_, source(slot), size_, kTag);
    }
  }
  void receive(size_t slot) {
    endpoint_.receive(destination(slot), size_, kTag, as_mpi_ ? partner_ : FI_ADDR_UNSPEC);
  }

  /// Starts the RMA or atomic operation. The last write of a window waits for delivery.
  void access(size_t slot) {
    switch (operation_) {
      case Operation::kWrite: return write(slot);
      case Operation::kRead: return read(slot);
      default: return fetch_add(slot);
    }
  }

  /// Waits for the step's operations, which have brought a window of data here.
  void finish_step() {
    endpoint_.drain();
    if (verify_) [[unlikely]] {
      check_step();
    } else if (touches_) {
      endpoint_.touch(destination(0), size_, read_lines);
    }
  }

  void drain() { endpoint_.drain(); }

  void prepare(size_t size) override;
  void batch_ended() override;

  const Operation operation_;
  size_t size_ = 0;
  size_t window_ = 0;

 private:
  static constexpr uint64_t kTag = 1;

  std::byte* source(size_t slot) const { return endpoint_.memory() + offset_ + slot * stride_; }
  std::byte* destination(size_t slot) const { return source(slot) + half_; }
  uint64_t remote(const std::byte* local) const {
    return remote_base_ + (local - endpoint_.memory());
  }

  void write(size_t slot);
  void read(size_t slot);
  void fetch_add(size_t slot);
  void fill_source(size_t slot);
  void check_step();

  const bool verify_;
  const bool more_;
  const bool as_mpi_;
  const bool touches_;
  const size_t offset_;
  const size_t full_window_;
  const size_t half_;  ///< where the destinations start
  size_t stride_ = 0;
  uint64_t remote_base_ = 0;
  uint64_t remote_key_ = 0;
  uint64_t filled_ = 0;   ///< messages so far, at this size
  uint64_t checked_ = 0;  ///< how many of them have been verified
};

}  // namespace netshm::tool
