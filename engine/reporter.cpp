#include "engine/reporter.hpp"

namespace netshm {

void Reporter::send_failed(const CompletionContext& ending, uint64_t flags,
                           const Failure& failure) const {
  if (ending.listener) {
    if (!tell_listener(ending, failure.error, 0, 0)) return;
  } else if (Counter* counter = tx_counter(flags)) {
    counter->count(false);
  }
  if (tx.queue) tx.queue->write_error({ending.context, flags}, failure);
}

void Reporter::receive_failed(const CompletionContext& ending, const Completion& entry,
                              const Failure& failure) const {
  if (ending.listener) {
    if (!tell_listener(ending, failure.error, entry.size + failure.overflow, entry.data)) return;
  } else if (rx.messages) {
    rx.messages->count(false);
  }
  if (rx.queue) rx.queue->write_error(entry, failure);
}

void Reporter::wake_senders() const {
  if (tx.queue) tx.queue->notify();
  for (Counter* counter : {tx.messages, tx.reads, tx.writes}) {
    if (counter) counter->notify();
  }
}

}  // namespace netshm
