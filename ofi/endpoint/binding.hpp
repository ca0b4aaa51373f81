#pragma once

#include "ofi/domain.hpp"

namespace netshm {

/// The completion queues and counters that are bound to an endpoint. A context of a scalable
/// endpoint has only one direction, and ignores the flags of the other.
class EndpointBindings {
 public:
  EndpointBindings(const Domain& domain, bool transmits, bool receives)
      : domain_(domain), transmits_(transmits), receives_(receives) {}

  bool transmits() const { return transmits_; }
  bool receives() const { return receives_; }
  bool empty() const { return waitables_.empty(); }

  /// Takes a completion queue or a counter; returns false for anything else. If it throws, it has
  /// bound nothing.
  bool bind(const fid* other, uint64_t flags);
  /// Has the context report to these queues and counters. It must come before the context starts,
  /// or the first events could be missed.
  void connect(Context& ctx);
  /// From now on reading a queue, a counter or `events` polls the context, which has started.
  void drive(EventQueue* events);
  /// Lets go of the queues and counters, and makes the context let go of the application's buffers.
  void disconnect();

 private:
  uint64_t events_in(uint64_t flags, uint64_t known, const Object& object) const;
  void bind(CompletionQueue& queue, uint64_t flags);
  void bind(Counter& counter, uint64_t flags);

  const Domain& domain_;
  const bool transmits_;
  const bool receives_;
  Bindings tx_;
  Bindings rx_;
  uint64_t counted_events_ = 0;
  bool foreign_ = false;  // a queue or a counter belongs to an fi_peer(3) owner
  Context* ctx_ = nullptr;
  std::vector<Use<Waitable>> waitables_;
};

}  // namespace netshm
