#pragma once

#include <thread>

#include "prov_efa_like/verbs/ports.hpp"
#include "prov_efa_like/verbs/worker.hpp"

namespace netshm::net::verbs {

/// What may change about a port while it is open.
struct alignas(8) PortState {
  uint16_t lid = 0;
  uint16_t partition_index = 0;
  uint8_t gid_index = 0;
  bool usable = true;    // the port is active, and still has our GID and our partition
  uint16_t failure = 0;  // FI_EIO, or FI_ENETDOWN once unusable for the peer timeout

  /// Whether routes and queue pairs that were made under `other` still hold.
  bool routes_like(const PortState& other) const {
    return lid == other.lid && partition_index == other.partition_index &&
           gid_index == other.gid_index;
  }
};

/// Reads a device's asynchronous events on a thread of its own, and queries the port after each.
/// Thread-safe.
class PortWatcher {
 public:
  PortWatcher(ibv_context* context, const Port& port, const Settings& settings);
  ~PortWatcher();

  PortState state() const { return state_.load(std::memory_order_relaxed); }

 private:
  void watch();
  /// Returns false if the device is gone for good.
  bool read_events() const;
  PortState look() const;

  ibv_context* const context_;
  const Port& port_;
  const Duration timeout_;
  std::atomic<PortState> state_;
  Doorbell stop_;
  std::thread thread_;
};

}  // namespace netshm::net::verbs
