// The state of an operation that has started and not ended, at its sender and at its receiver.
#pragma once

#include "engine/lazy_index.hpp"
#include "engine/request.hpp"
#include "peer_api/owner.hpp"

namespace netshm {

class Outstanding;
class Receiver;
class Receive;
struct Unexpected;

/// The remote memory that an operation names.
struct RegionList {
  std::span<const fi_rma_iov> all() const { return {ranges.data(), count}; }
  void assign(Bytes raw) {
    count = raw.size() / sizeof(fi_rma_iov);
    copy_bytes(ranges.data(), raw);
  }

  size_t count = 0;
  std::array<fi_rma_iov, limits::kIovecs> ranges;
};

/// Whether the operation's flags let it complete as soon as the channel has a copy of it.
constexpr bool has_inject_level(uint64_t flags) {
  constexpr uint64_t kLevels = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
  return (flags & kLevels) == FI_INJECT_COMPLETE;
}

/// Whether it is a send for EarlySends, if it is short enough. A fenced one is not, as its
/// completion says that all before it have completed.
constexpr bool may_complete_early(Kind kind, const CompletionContext& completion) {
  constexpr uint64_t kWaits = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE |
                              FI_MATCH_COMPLETE | FI_FENCE;
  return is_matched(kind) && !(completion.flags & kWaits) && !completion.listener;
}

/// Bytes to send: one of our requests, or the response to a peer's read or fetch.
struct Outbound : SingleCopySource {
  enum class Stage : uint8_t {
    queued,
    writing,            // a frame of it is on its way into the channel
    unacknowledged,     // waits for the path's acknowledgement
    awaiting,           // waits for a response or a CTS that names its id
    awaiting_in_order,  // waits for the response that its place in the stream brings
    streaming,          // has its CTS, and waits to send more data
    collecting,         // its response's bytes are arriving
  };

  bool completes_when_copied() const {
    return has_inject_level(completion.flags) && !(frame.flags & Frame::kHasId) &&
           frame.length <= limits::kInjectSize;
  }
  /// Whether its last frame was an RTS with a payload.
  bool is_in_head_start() const {
    return frame.flags & Frame::kRts && frame.length > 0 && cleared == 0;
  }
  /// For one that has started: whether it is a message that may have no receive yet.
  bool awaits_match() const {
    return is_matched(frame.kind) && frame.flags & Frame::kHasId && cleared == 0;
  }
  /// Whether the application's buffer is still needed.
  bool reads_buffer() const { return source.size() > 0 && copy.size() == 0; }

  Hook queue_hook;
  Hook session_hook;
  Hook region_hook;
  Hook early_hook;
  Hook cancel_hook;
  IndexNodes index_nodes;  // see cancellation.hpp
  Outstanding* owner = nullptr;
  Stage stage = Stage::queued;
  bool exposed = false;
  bool is_queued_inject = false;  // it counts against the limit on those
  bool promised = false;          // a Drain waits for it
  bool unordered = false;         // a read or a rendezvous write, which later frames can pass
  bool completed = false;  // its success was reported early, and only a failure still would be
  bool holds_up_early_sends = false;  // they go on when it has ended
  uint32_t held_by_path = 0;          // bytes of an early send that the path has copied
  uint32_t repeats = 0;               // further inline accesses that share this Outbound
  int error = 0;                      // why its source may no longer be read
  uint32_t sink = 0;                  // after the CTS: the peer's id for it
  Frame frame{};
  RequestHeader request{};
  RegionList regions;
  IoList result;
  Buffer copy;  // holds the source, if the caller's buffer was ours for the call alone
  CompletionContext completion;
  uint64_t start = 0;  // in the stream: the start of its first frame, and the end of its last
  uint64_t end = 0;
  size_t cleared = 0;  // bytes that the CTS asks for
  size_t streamed = 0;
};

/// Bytes to receive, called a *sink*. It lives on until the sender has had its response.
struct Inbound final : SingleCopySink {
  /// The part that has chosen the target.
  class Consumer {
   public:
    /// The bytes have arrived, or `sink.error` says why not. `failure` is set if we gave the sink
    /// up.
    virtual void finished(Inbound& sink, const Failure* failure) = 0;

   protected:
    ~Consumer() = default;
  };
  enum class Stage : uint8_t { filling, pulling, owes_cts, cleared, owes_response };

  /// Passes the report on to its receiver.
  void pulled(bool succeeded) noexcept override;

  Hook reply_hook;
  Hook session_hook;
  Hook region_hook;
  Receiver* receiver = nullptr;
  Consumer* consumer = nullptr;
  Stage stage = Stage::filling;
  int error = 0;
  Frame frame{};
  RequestHeader request{};
  RegionList regions;
  size_t received = 0;      // what lies beyond the end of the target is dropped
  uint32_t head_start = 0;  // the bytes that come with the RTS
  Buffer operands;          // of an atomic

  // What the consumer needs.
  Receive* receive = nullptr;
  Unexpected* unexpected = nullptr;
  Outbound* outbound = nullptr;  // the request that it answers, or the response to a fetch
};

}  // namespace netshm
