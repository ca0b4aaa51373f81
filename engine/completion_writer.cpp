#include "engine/completion_writer.hpp"

namespace netshm {

void CompletionWriter::send_failed(const CompletionContext& completion, uint64_t flags,
                                   const Failure& failure) const {
  if (completion.listener) {
    if (!tell_listener(completion, failure.error, 0, 0)) return;
  } else if (EventCounter* counter = tx_counter(flags)) {
    counter->count(false);
  }
  if (tx.queue) tx.queue->write_error({completion.context, flags}, failure);
}

void CompletionWriter::receive_failed(const CompletionContext& completion, const Completion& entry,
                                      const Failure& failure) const {
  if (completion.listener) {
    if (!tell_listener(completion, failure.error, entry.size + failure.overflow, entry.data))
      return;
  } else if (rx.messages) {
    rx.messages->count(false);
  }
  if (rx.queue) rx.queue->write_error(entry, failure);
}

void CompletionWriter::wake_senders() const {
  if (tx.queue) tx.queue->notify();
  for (EventCounter* counter : {tx.messages, tx.reads, tx.writes}) {
    if (counter) counter->wake_sleepers();
  }
}

}  // namespace netshm
