#pragma once

#include "ofi/endpoint/station.hpp"

namespace netshm {

/// The queue and counters that are bound to one direction of an endpoint.
class Binding {
 public:
  explicit Binding(bool transmit) : transmit_(transmit) {}
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  ~Binding() { disconnect(); }

  /// Each takes what `flags` says of this direction, and ignores the rest.
  void bind(CompletionQueue& queue, uint64_t flags);
  void bind(Counter& counter, uint64_t flags);
  bool empty() const { return uses_.empty(); }
  const Bindings& outlets() const { return outlets_; }

  /// From now on the engine reports here. This comes before it starts, or events might be missed.
  void connect(Engine& engine);
  /// From now on reading here, or from `events`, drives the engine, which must have started.
  void drive(EventQueue* events);
  /// Also makes the engine let go of this direction's buffers.
  void disconnect();

 private:
  void assign(Counter*& slot, Counter& counter);

  const bool transmit_;
  Bindings outlets_;
  bool lent_ = false;  // one of them is that of a foreign owner
  Engine* engine_ = nullptr;
  std::vector<Use<Object>> uses_;
  std::vector<Waitable*> driven_by_;
};

}  // namespace netshm
