#include "ofi/endpoint/binding.hpp"

namespace netshm {

void EndpointSide::bind(CompletionQueue& queue, uint64_t flags) {
  if (!(flags & (transmit_ ? FI_TRANSMIT : FI_RECV))) return;
  if (bindings_.queue) fail(FI_EINVAL, "fi_ep_bind: this direction has a completion queue already");
  queue.buffer().expect_entries();
  waitables_.reserve(waitables_.size() + 1);
  uses_.emplace_back(&queue);
  waitables_.push_back(&queue);
  foreign_ |= queue.buffer().has_owner();
  bindings_.queue = &queue.buffer();
  bindings_.selective = flags & FI_SELECTIVE_COMPLETION;
}

void EndpointSide::assign(EventCounter*& slot, Counter& counter) {
  if (slot) fail(FI_EINVAL, "fi_ep_bind: these events have a counter already");
  waitables_.reserve(waitables_.size() + 1);
  uses_.emplace_back(&counter);
  waitables_.push_back(&counter);
  foreign_ |= counter.has_owner();
  slot = &counter;
}

void EndpointSide::bind(Counter& counter, uint64_t flags) {
  if (flags & (transmit_ ? FI_SEND : FI_RECV)) assign(bindings_.messages, counter);
  if (flags & (transmit_ ? FI_READ : FI_REMOTE_READ)) assign(bindings_.reads, counter);
  if (flags & (transmit_ ? FI_WRITE : FI_REMOTE_WRITE)) assign(bindings_.writes, counter);
}

void EndpointSide::connect(Context& ctx) {
  ctx_ = &ctx;
  const Lock::Guard guard(ctx.lock());
  ctx.collect_accesses();
  (transmit_ ? ctx.completions().tx : ctx.completions().rx) = bindings_;
  // Peers with a window would not know of a new counter.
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
