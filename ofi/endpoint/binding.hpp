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

  /// Each takes what `flags` says of this direction, and ignores the rest. Both directions are
  /// asked for room first, so that a refusal binds nothing.
  void require_room_for(const CompletionQueue& queue, uint64_t flags) const;
  void require_room_for(const Counter& counter, uint64_t flags) const;
  void bind(CompletionQueue& queue, uint64_t flags);
  void bind(Counter& counter, uint64_t flags);
  bool empty() const { return uses_.empty(); }

  /// From now on the context reports here. This comes before it starts, or events might be missed.
  void connect(Context& ctx);
  /// From now on reading here, or from `events`, drives the context, which must have started.
  void drive(EventQueue* events);
  /// Also makes the context let go of this direction's buffers.
  void disconnect();

 private:
  using Slot = EventCounter* Bindings::*;

  bool is_meant_by(uint64_t flags) const { return flags & (transmit_ ? FI_TRANSMIT : FI_RECV); }
  std::vector<Slot> counters_meant_by(uint64_t flags) const;

  const bool transmit_;
  Bindings bindings_;
  bool foreign_ = false;  // one of them is that of a foreign owner
  Context* ctx_ = nullptr;
  std::vector<Use<Object>> uses_;
  std::vector<Waitable*> waitables_;
};

}  // namespace netshm
