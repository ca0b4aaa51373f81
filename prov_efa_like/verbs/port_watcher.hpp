#pragma once

#include <fcntl.h>
#include <poll.h>

#include <thread>

#include "core/os/background_thread.hpp"
#include "core/settings/settings.hpp"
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
  PortWatcher(ibv_context* context, const Port& port, const Settings& settings)
      : context_(context),
        port_(port),
        timeout_(settings.peer_timeout),
        state_(PortState{port.address.lid, port.partition_index,
                         static_cast<uint8_t>(port.gid.gid_index)}) {
    checked(fcntl(context->async_fd, F_SETFL, O_NONBLOCK), "fcntl");
    state_ = look();  // the port may have changed before the device was opened
    thread_.emplace("netshm-port", settings.progress_cpus, [this] { watch(); });
  }
  ~PortWatcher() {
    stop_.ring();
    thread_.reset();
  }

  PortState state() const { return state_.load(std::memory_order_relaxed); }

 private:
  // A port that is down is also polled: a GID may return without an event, and the outage is timed.
  static constexpr Duration kLookWhileDown = 100ms;

  void watch() {
    Patience outage(Clock::now());
    for (;;) {
      std::array<pollfd, 2> sources{{{context_->async_fd, POLLIN}, {stop_.fd(), POLLIN}}};
      const PortState before = state();
      poll(sources.data(), sources.size(),
           before.usable ? -1 : static_cast<int>(kLookWhileDown / 1ms));
      if (sources[1].revents != 0) return;
      if (!read_events()) {
        log::warn("{} has failed for good", port_.device);
        state_ = {before.lid, before.partition_index, before.gid_index, false, FI_EIO};
        return;
      }
      PortState after = look();
      if (after.usable != before.usable) {
        log::warn("{} {}", port_.domain,
                  after.usable ? "is back" : "is down, or has lost our GID or partition");
        outage = Patience(Clock::now());
      }
      if (after.lid != before.lid)
        log::warn("{} has a new LID, so the addresses of its endpoints are void", port_.domain);
      if (!after.usable && timeout_ > 0s &&
          outage.waited(Clock::now(), 2 * kLookWhileDown) >= timeout_)
        after.failure = FI_ENETDOWN;
      state_ = after;
    }
  }
  /// Returns false if the device is gone for good.
  bool read_events() const {
    bool alive = true;
    for (ibv_async_event event{}; ibv_get_async_event(context_, &event) == 0;) {
      log::info("{}: {}", port_.device, ibv_event_type_str(event.event_type));
      alive &= event.event_type != IBV_EVENT_DEVICE_FATAL;
      ibv_ack_async_event(&event);
    }
    return alive && errno != EIO;  // EIO means that the driver has been unloaded
  }
  PortState look() const {
    PortState found = state();
    found.usable = false;
    succeeds([&] {
      const PortTables tables(context_, port_.number);
      if (tables.link().state != IBV_PORT_ACTIVE) return;
      const auto gid_index = tables.find_gid(port_.gid);
      const auto partition = tables.find_partition(port_.address.partition);
      if (!gid_index || !partition) return;
      found = {port_.is_roce() ? uint16_t{0} : tables.link().lid, partition->index, *gid_index};
    });
    return found;
  }

  ibv_context* const context_;
  const Port& port_;
  const Duration timeout_;
  std::atomic<PortState> state_;
  Doorbell stop_;
  std::optional<BackgroundThread> thread_;
};

}  // namespace netshm::net::verbs
