#pragma once

#include "ofi/completion_queue.hpp"
#include "ofi/counter.hpp"
#include "ofi/endpoint/endpoint_core.hpp"

namespace netshm {

/// The queue and counters that are bound to one direction of an endpoint.
class EndpointSide {
 public:
  explicit EndpointSide(bool transmit) : transmit_(transmit) {}
  EndpointSide(const EndpointSide&) = delete;
  EndpointSide& operator=(const EndpointSide&) = delete;
  ~EndpointSide() { disconnect(); }

  /// Each heeds the flags of this direction, and ignores the rest. The caller asks both directions
  /// for room before it binds either, so that a refused fi_ep_bind binds nothing.
  void require_room_for(const CompletionQueue& queue, uint64_t flags) const;
  void require_room_for(const Counter& counter, uint64_t flags) const;
  void bind(CompletionQueue& queue, uint64_t flags);
  void bind(Counter& counter, uint64_t flags);
  bool empty() const { return uses_.empty(); }

  /// Has the context report to this queue and these counters. It must come before the context
  /// starts, or the first events could be missed.
  void connect(Context& ctx);
  /// From now on reading the queue, a counter or `events` polls the context, which has started.
  void drive(EventQueue* events);
  /// Also makes the context let go of this direction's buffers.
  void disconnect();

 private:
  using Slot = EventCounter* Bindings::*;

  bool is_meant_by(uint64_t flags) const { return flags & (transmit_ ? FI_TRANSMIT : FI_RECV); }
  std::vector<Slot> counters_meant_by(uint64_t flags) const;

  const bool transmit_;
  Bindings bindings_;
  bool foreign_ = false;  // the queue or a counter belongs to an fi_peer(3) owner
  Context* ctx_ = nullptr;
  std::vector<Use<Object>> uses_;
  std::vector<Waitable*> waitables_;
};

}  // namespace netshm
