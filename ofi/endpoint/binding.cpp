#include "ofi/endpoint/binding.hpp"

namespace netshm {

constexpr uint64_t kTransmitEvents = FI_SEND | FI_READ | FI_WRITE;
constexpr uint64_t kReceiveEvents = FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;

bool EndpointBindings::bind(const fid* other, uint64_t flags) {
  if (auto* queue = object_behind<CompletionQueue>(other)) {
    bind(*queue, flags);
  } else if (auto* counter = object_behind<Counter>(other)) {
    bind(*counter, flags);
  } else {
    return false;
  }
  return true;
}

/// Checks the arguments of fi_ep_bind for an object that can report `known` events. Returns the
/// events that `flags` names in the directions that this endpoint has.
uint64_t EndpointBindings::events_in(uint64_t flags, uint64_t known, const Object& object) const {
  allow_flags(flags, known | FI_SELECTIVE_COMPLETION, "fi_ep_bind");
  if (!object.is_child_of(domain_)) fail(FI_EDOMAIN, "fi_ep_bind: an object of another domain");
  return flags & ((transmits_ ? kTransmitEvents : 0) | (receives_ ? kReceiveEvents : 0));
}

void EndpointBindings::bind(CompletionQueue& queue, uint64_t flags) {
  const uint64_t events = events_in(flags, FI_TRANSMIT | FI_RECV, queue);
  if (events == 0) return;
  if ((events & FI_TRANSMIT && tx_.queue) || (events & FI_RECV && rx_.queue))
    fail(FI_EINVAL, "fi_ep_bind: this direction has a completion queue already");
  queue.buffer().expect_entries();
  waitables_.emplace_back(&queue);
  foreign_ |= queue.buffer().has_owner();
  for (Bindings* side : {&tx_, &rx_}) {
    if (!(events & (side == &tx_ ? FI_TRANSMIT : FI_RECV))) continue;
    side->queue = &queue.buffer();
    side->selective = flags & FI_SELECTIVE_COMPLETION;
  }
}

void EndpointBindings::bind(Counter& counter, uint64_t flags) {
  const uint64_t events = events_in(flags, kTransmitEvents | kReceiveEvents, counter);
  if (events == 0) return;
  if (events & counted_events_) fail(FI_EINVAL, "fi_ep_bind: these events have a counter already");
  waitables_.emplace_back(&counter);
  counted_events_ |= events;
  foreign_ |= counter.has_owner();
  if (events & FI_SEND) tx_.messages = &counter;
  if (events & FI_READ) tx_.reads = &counter;
  if (events & FI_WRITE) tx_.writes = &counter;
  if (events & FI_RECV) rx_.messages = &counter;
  if (events & FI_REMOTE_READ) rx_.reads = &counter;
  if (events & FI_REMOTE_WRITE) rx_.writes = &counter;
}

void EndpointBindings::connect(Context& ctx) {
  ctx_ = &ctx;
  const Lock::Guard guard(ctx.lock());
  ctx.collect_accesses();
  if (transmits_) ctx.completions().tx = tx_;
  if (receives_) ctx.completions().rx = rx_;
  // A local peer that has a region mapped does not know of the new counter, and must map it anew.
  if (rx_.reads || rx_.writes) ctx.close_windows({});
  if (foreign_) ctx.note_foreign_owner();
}

void EndpointBindings::drive(EventQueue* events) {
  if (events && std::ranges::count(waitables_, events, &Use<Waitable>::get) == 0)
    waitables_.emplace_back(events);
  for (const auto& waitable : waitables_) waitable->add_context(*ctx_, this);
}

void EndpointBindings::disconnect() {
  if (!ctx_) return;
  for (const auto& waitable : waitables_) waitable->remove_context(*ctx_, this);
  if (transmits_) ctx_->unbind(true);
  if (receives_) ctx_->unbind(false);
  waitables_.clear();
}

}  // namespace netshm
