#include "ofi/endpoint/binding.hpp"

namespace netshm {

void Binding::bind(CompletionQueue& queue, uint64_t flags) {
  if (!(flags & (transmit_ ? FI_TRANSMIT : FI_RECV))) return;
  if (outlets_.queue) fail(FI_EINVAL, "fi_ep_bind: this direction has a completion queue already");
  queue.expect_entries();
  uses_.emplace_back(&queue);
  lent_ |= queue.lent();
  outlets_.queue = &queue;
  outlets_.selective = flags & FI_SELECTIVE_COMPLETION;
}

void Binding::assign(Counter*& slot, Counter& counter) {
  if (slot) fail(FI_EINVAL, "fi_ep_bind: these events have a counter already");
  uses_.emplace_back(&counter);
  lent_ |= counter.lent();
  slot = &counter;
}

void Binding::bind(Counter& counter, uint64_t flags) {
  if (flags & (transmit_ ? FI_SEND : FI_RECV)) assign(outlets_.messages, counter);
  if (flags & (transmit_ ? FI_READ : FI_REMOTE_READ)) assign(outlets_.reads, counter);
  if (flags & (transmit_ ? FI_WRITE : FI_REMOTE_WRITE)) assign(outlets_.writes, counter);
}

void Binding::connect(Engine& engine) {
  engine_ = &engine;
  const Lock::Guard guard(engine.lock());
  (transmit_ ? engine.reporter.tx : engine.reporter.rx) = outlets_;
  engine.has_foreign_owner |= lent_;
}

void Binding::drive(EventQueue* events) {
  if (!driven_by_.empty()) return;
  driven_by_ = {outlets_.queue, outlets_.messages, outlets_.reads, outlets_.writes, events};
  std::erase(driven_by_, nullptr);
  for (Waitable* waitable : driven_by_) waitable->add_engine(*engine_);
}

void Binding::disconnect() {
  if (!engine_) return;
  for (Waitable* waitable : driven_by_) waitable->remove_engine(*engine_);
  std::exchange(engine_, nullptr)->disown(transmit_);
}

}  // namespace netshm
