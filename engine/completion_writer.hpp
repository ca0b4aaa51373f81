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

/// Tells by an operation's flags whether its success writes an entry.
class EntryFilter {
 public:
  [[gnu::always_inline]] explicit EntryFilter(const Bindings& side)
      : tested_(kSilent | (side.selective ? FI_COMPLETION : 0)),
        wanted_(side.queue ? tested_ & ~kSilent : UINT64_MAX) {}
  [[gnu::always_inline]] bool passes(uint64_t flags) const {
    if (__builtin_constant_p(flags & kSilent) && flags & kSilent) return false;
    return (flags & tested_) == wanted_;
  }

 private:
  const uint64_t tested_;
  const uint64_t wanted_;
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
  class Arrivals;

  Bindings tx;
  Bindings rx;
  bool source_errors = false;  // FI_SOURCE_ERR
  Reading* reading = nullptr;  // of the call that is making progress

  [[gnu::always_inline]] void sent(const CompletionContext& completion, uint64_t flags,
                                   size_t size) const {
    if (!tell(completion, tx_counter(flags), 0, size, 0)) return;
    if (EntryFilter(tx).passes(completion.flags))
      write(*tx.queue, {completion.context, flags, size});
  }

  /// `entry` lacks only its source.
  [[gnu::always_inline]] void received(const CompletionContext& completion, const Completion& entry,
                                       const Peer& sender) const {
    if (!tell(completion, rx.messages, 0, entry.size, entry.data)) return;
    if (EntryFilter(rx).passes(completion.flags) || (rx.queue && entry.flags & FI_MULTI_RECV)) {
      write_arrival(entry, sender);
    }
  }

  /// Writes to the receive queue, which must exist.
  [[gnu::always_inline]] void write_arrival(const Completion& arrival, const Peer& sender) const {
    // Field by field: a copy of the whole would wait for the stores that have just filled it in.
    const Completion entry{arrival.context, arrival.flags, arrival.size,       arrival.buffer,
                           arrival.data,    arrival.tag,   sender.names.source};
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
  /// Whether the fi_cq_read that is making progress has all the entries that it asked for.
  bool is_reader_served() const { return reading && reading->room == 0; }
  bool rx_crowded() const { return rx.queue && rx.queue->crowded(); }
  /// Wakes whoever sleeps on anything of the transmit side. For `for_room`, see
  /// Wakeable::announce_room.
  void wake_senders(bool for_room) const {
    if (tx.queue) tx.queue->wake_sleepers(for_room);
    for (EventCounter* counter : {tx.messages, tx.reads, tx.writes}) {
      if (counter) counter->wake_sleepers(for_room);
    }
  }

 private:
  /// Whether entries for this queue may go straight to the caller's array.
  [[gnu::always_inline]] bool is_read_now(const CompletionBuffer* queue) const {
    return reading && reading->buffer == queue && queue->empty();
  }
  [[gnu::always_inline]] void write(CompletionBuffer& queue, const Completion& entry) const {
    if (is_read_now(&queue) && reading->room > 0) [[likely]] {
      reading->add(entry);
    } else {
      queue.write(entry);
    }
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

/// CompletionWriter::received for a run of messages from one sender. It asks once what is the same
/// for all of them, and counts them together.
class CompletionWriter::Arrivals {
 public:
  [[gnu::always_inline]] Arrivals(const CompletionWriter& writer, const Peer& sender)
      : writer_(writer), sender_(sender), filter_(writer.rx) {
    if (writer.is_read_now(writer.rx.queue) && !(writer.source_errors && sender.stranger())) {
      array_.next = writer.reading->next;
      array_.stride = writer.reading->stride;
      array_.room = writer.reading->room;
    }
  }

  /// Whether the completion goes to the caller's array, or nowhere.
  [[gnu::always_inline]] bool is_direct(const CompletionContext& completion) const {
    return likely(!completion.listener) &&
           (likely(array_.room > 0) || !filter_.passes(completion.flags));
  }
  [[gnu::always_inline]] void add_direct(const CompletionContext& completion,
                                         const Completion& entry) {
    ++uncounted_;
    if (filter_.passes(completion.flags)) [[likely]]
      array_.add_without_source(entry);
  }
  /// Any completion. None that follows it is written to the array, which could overtake it.
  [[gnu::always_inline]] void add(const CompletionContext& completion, const Completion& entry) {
    finish();
    writer_.received(completion, entry, sender_);
  }
  [[gnu::always_inline]] void finish() {
    if (Reading* reading = writer_.reading; array_.next) {
      reading->add_sources(reading->room - array_.room, sender_.names.source);
      reading->next = std::exchange(array_.next, nullptr);
      reading->room = std::exchange(array_.room, 0);
    }
    if (writer_.rx.messages && uncounted_ > 0) writer_.rx.messages->count_many(uncounted_);
    uncounted_ = 0;
  }

 private:
  const CompletionWriter& writer_;
  const Peer& sender_;
  const EntryFilter filter_;
  Reading array_{};  // a copy, which can stay in registers
  size_t uncounted_ = 0;
};

}  // namespace netshm
