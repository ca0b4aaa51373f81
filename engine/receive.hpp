#pragma once

#include <optional>

#include "core/base/clock.hpp"
#include "engine/lazy_index.hpp"
#include "engine/request.hpp"

namespace netshm {

/// The messages that a receive accepts.
struct Pattern {
  bool accepts(uint64_t message_tag, fi_addr_t sender) const {
    return accepts_tag(message_tag) && accepts_sender(sender);
  }
  bool accepts_tag(uint64_t message_tag) const { return ((tag ^ message_tag) & ~ignore) == 0; }
  bool accepts_sender(fi_addr_t sender) const {
    return likely(source == sender || source == FI_ADDR_UNSPEC);
  }

  fi_addr_t source;  // an index of the address vector, or FI_ADDR_UNSPEC
  uint64_t tag;
  uint64_t ignore;
};

/// A posted receive. The time of posting one is that of its stores, so a *plain* one, which has one
/// host buffer for one message, sets only the fields that the fast path reads.
class Receive : public Pattern {
 public:
  /// The buffers, and how far they are filled.
  struct Room {
    IoList buffers;
    size_t used = 0;
    size_t minimum = 0;    // FI_OPT_MIN_MULTI_RECV
    uint32_t filling = 0;  // messages still arriving in it
  };

  /// A plain one.
  [[gnu::always_inline]] Receive(Kind of_kind, const Pattern& pattern,
                                 const CompletionContext& its_completion, iovec buffer)
      : Pattern(pattern),
        completion(its_completion),
        place(static_cast<std::byte*>(buffer.iov_base)),
        plain_below(buffer.iov_len + 1),
        kind(of_kind) {}
  Receive(Kind of_kind, const Pattern& pattern, const CompletionContext& its_completion,
          const IoList& buffers, size_t minimum)
      : Receive(of_kind, pattern, its_completion, {buffers.start(), buffers.size()}) {
    room_ = {.buffers = buffers, .minimum = minimum};
    // The message that uses a multi-receive buffer up does not take the fast path.
    if (takes_many()) plain_below -= std::min(std::max<size_t>(minimum, 1), plain_below);
    if (buffers.parts().size() != 1 || !buffers.on_host()) plain_below = 0;
  }

  bool takes_many() const { return completion.flags & FI_MULTI_RECV; }
  bool queued() const { return queue_hook.is_linked(); }
  size_t size() const { return room_ ? room_->buffers.size() : plain_below - 1; }
  bool is_filling() const { return room_ && room_->filling > 0; }
  Room& room() {
    if (!room_) room_ = {.buffers = {place, size()}};
    return *room_;
  }
  /// Sets aside so many more bytes of its room(), which must have been asked for.
  [[gnu::always_inline]] void use(size_t bytes) {
    room_->used += bytes;
    const size_t step = std::min(bytes, plain_below);
    place += step;
    plain_below -= step;
  }

  Hook queue_hook;
  IndexNodes index_nodes;
  CompletionContext completion;
  std::byte* place;
  size_t plain_below;  // a shorter message can take the fast path, which copies it to `place`
  Time posted;         // set for a directed receive; see Peer::posting_time
  void* owner_entry;   // set only in a queue that has a ReceiveOwner
  Kind kind;

 private:
  std::optional<Room> room_;
};

}  // namespace netshm
