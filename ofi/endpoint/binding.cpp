#include "ofi/endpoint/binding.hpp"

namespace netshm {

std::vector<EndpointSide::Slot> EndpointSide::counters_meant_by(uint64_t flags) const {
  std::vector<Slot> slots;
  if (is_meant_by(flags)) slots.push_back(&Bindings::messages);
  if (flags & (transmit_ ? FI_READ : FI_REMOTE_READ)) slots.push_back(&Bindings::reads);
  if (flags & (transmit_ ? FI_WRITE : FI_REMOTE_WRITE)) slots.push_back(&Bindings::writes);
  return slots;
}

void EndpointSide::require_room_for(const CompletionQueue& /*queue*/, uint64_t flags) const {
  if (is_meant_by(flags) && bindings_.queue)
    fail(FI_EINVAL, "fi_ep_bind: this direction has a completion queue already");
}

void EndpointSide::require_room_for(const Counter& /*counter*/, uint64_t flags) const {
  for (const Slot slot : counters_meant_by(flags)) {
    if (bindings_.*slot) fail(FI_EINVAL, "fi_ep_bind: these events have a counter already");
  }
}

void EndpointSide::bind(CompletionQueue& queue, uint64_t flags) {
  if (!is_meant_by(flags)) return;
  queue.buffer().expect_entries();
  waitables_.reserve(waitables_.size() + 1);
  uses_.emplace_back(&queue);
  waitables_.push_back(&queue);
  foreign_ |= queue.buffer().has_owner();
  bindings_.queue = &queue.buffer();
  bindings_.selective = flags & FI_SELECTIVE_COMPLETION;
}

void EndpointSide::bind(Counter& counter, uint64_t flags) {
  const std::vector<Slot> slots = counters_meant_by(flags);
  if (slots.empty()) return;
  waitables_.reserve(waitables_.size() + 1);
  uses_.emplace_back(&counter);
  waitables_.push_back(&counter);
  foreign_ |= counter.has_owner();
  for (const Slot slot : slots) bindings_.*slot = &counter;
}

void EndpointSide::connect(Context& ctx) {
  ctx_ = &ctx;
  const Lock::Guard guard(ctx.lock());
  ctx.collect_accesses();
  (transmit_ ? ctx.completions().tx : ctx.completions().rx) = bindings_;
  // A local peer that has a region mapped does not know of the new counter, and must map it anew.
  if (!transmit_ && (bindings_.reads || bindings_.writes)) ctx.close_windows({});
  if (foreign_) ctx.note_foreign_owner();
}

void EndpointSide::drive(EventQueue* events) {
  if (events && std::ranges::find(waitables_, events) == waitables_.end())
    waitables_.push_back(events);
  for (Waitable* waitable : waitables_) waitable->add_context(*ctx_, this);
}

void EndpointSide::disconnect() {
  if (!ctx_) return;
  for (Waitable* waitable : waitables_) waitable->remove_context(*ctx_, this);
  std::exchange(ctx_, nullptr)->unbind(transmit_);
}

}  // namespace netshm
