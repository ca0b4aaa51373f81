#pragma once

#include "engine/completion_buffer.hpp"
#include "engine/peer.hpp"
#include "engine/request.hpp"

namespace netshm {

/// The queue and the counters of one direction of an endpoint.
struct Bindings {
  CompletionBuffer* queue = nullptr;
  bool selective = false;
  EventCounter* messages = nullptr;  // sends or receives
  EventCounter* reads = nullptr;     // ours, or those of others
  EventCounter* writes = nullptr;
};

constexpr uint64_t message_flag(Kind kind) { return kind == Kind::message ? FI_MSG : FI_TAGGED; }

/// The flags in the completion of a send or a one-sided request. Only an atomic needs `fetches`.
constexpr uint64_t completion_flags(Kind kind, bool fetches) {
  switch (kind) {
    case Kind::write: return FI_RMA | FI_WRITE;
    case Kind::read: return FI_RMA | FI_READ;
    case Kind::atomic: return FI_ATOMIC | (fetches ? FI_READ : FI_WRITE);
    default: return FI_SEND | message_flag(kind);
  }
}

/// Turns the end of an operation into a completion and a count. Guarded by the context's lock.
class CompletionWriter {
 public:
  Bindings tx;
  Bindings rx;
  bool source_errors = false;  // FI_SOURCE_ERR
  Reading* reading = nullptr;  // of the call that is making progress

  [[gnu::always_inline]] void sent(const CompletionContext& completion, uint64_t flags,
                                   size_t size) const {
    if (!tell(completion, tx_counter(flags), 0, size, 0)) return;
    if (wants_entry(tx, completion.flags)) write(*tx.queue, {completion.context, flags, size});
  }

  /// `entry` lacks only its source.
  [[gnu::always_inline]] void received(const CompletionContext& completion, const Completion& entry,
                                       const Peer& sender) const {
    if (!tell(completion, rx.messages, 0, entry.size, entry.data)) return;
    if (wants_entry(rx, completion.flags) || (rx.queue && entry.flags & FI_MULTI_RECV)) {
      write_arrival(entry, sender);
    }
  }

  /// Writes to the receive queue, which must exist.
  [[gnu::always_inline]] void write_arrival(Completion entry, const Peer& sender) const {
    entry.source = sender.names.source;
    if (source_errors && sender.stranger()) [[unlikely]]
      return write_source_error(entry, sender);
    write(*rx.queue, entry);
  }
  [[gnu::cold, gnu::noinline]] void write_source_error(Completion entry, const Peer& sender) const {
    rx.queue->write_error(entry, {FI_EADDRNOTAVAIL, 0, sender.whole_address().bytes()});
  }

  void send_failed(const CompletionContext& completion, uint64_t flags,
                   const Failure& failure) const {
    if (!tell(completion, tx_counter(flags), failure.error, 0, 0)) return;
    if (tx.queue) tx.queue->write_error({completion.context, flags}, failure);
  }
  void receive_failed(const CompletionContext& completion, const Completion& entry,
                      const Failure& failure) const {
    const size_t size = entry.size + failure.overflow;
    if (!tell(completion, rx.messages, failure.error, size, entry.data)) return;
    if (rx.queue) rx.queue->write_error(entry, failure);
  }

  /// Whether the application can wait for this send's success. An inject shows only in a counter.
  [[gnu::always_inline]] bool reports_success_of(const CompletionContext& completion) const {
    return !(completion.flags & kSilent) || (tx.messages && !completion.listener);
  }
  /// Whether anybody would hear of send_failed().
  bool reports_failure_of(const CompletionContext& completion) const {
    if (completion.listener) return completion.listener != &null_listener;
    return tx.queue || tx.messages || tx.writes;
  }

  /// Whether the application must read a queue before more work is accepted.
  [[gnu::always_inline]] bool tx_crowded() const { return tx.queue && tx.queue->crowded(); }
  bool rx_crowded() const { return rx.queue && rx.queue->crowded(); }
  /// Wakes whoever sleeps on anything of the transmit side.
  void wake_senders() const {
    if (tx.queue) tx.queue->notify();
    for (EventCounter* counter : {tx.messages, tx.reads, tx.writes}) {
      if (counter) counter->wake_sleepers();
    }
  }

 private:
  [[gnu::always_inline]] void write(CompletionBuffer& queue, const Completion& entry) const {
    if (reading && reading->buffer == &queue && reading->room > 0 && queue.empty()) [[likely]] {
      reading->add(entry);
    } else {
      queue.write(entry);
    }
  }
  [[gnu::always_inline]] static bool wants_entry(const Bindings& side, uint64_t flags) {
    return !(flags & kSilent) && side.queue && (!side.selective || flags & FI_COMPLETION);
  }
  EventCounter* tx_counter(uint64_t flags) const {
    if (flags & FI_SEND) return tx.messages;
    return flags & FI_READ ? tx.reads : tx.writes;
  }
  /// Tells the operation's listener, or if it has none the `counter`, which may be null. Returns
  /// whether the queue is to hear of it too.
  [[gnu::always_inline]] static bool tell(const CompletionContext& completion,
                                          EventCounter* counter, int error, size_t size,
                                          uint64_t data) {
    if (completion.listener) [[unlikely]] {
      completion.listener->completed(completion.context, error, size, data);
      return completion.flags & FI_COMPLETION;
    }
    if (counter) counter->count(error == 0);
    return true;
  }
};

}  // namespace netshm
