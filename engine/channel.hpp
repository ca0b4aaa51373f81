#pragma once

#include <netshm/stats.h>

#include "engine/unexpected.hpp"

namespace netshm {

/// Up to here, to copy a payload is cheaper for a path than to borrow it.
constexpr size_t kShortestLoan = 1024;

/// A reliable, ordered stream of bytes in each direction between two engines. A path derives from
/// it, owns it and moves the bytes; the engine keeps its protocol state here. Everything is guarded
/// by the engine's lock, and none of these methods calls the engine back.
class Channel {
 public:
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Appends as much of `head` and then `body` as there is room for, and returns how much. With
  /// `lend`, the path may read `body` until `released` has passed it.
  virtual size_t write(Bytes head, Bytes body, bool lend) noexcept = 0;
  /// The same for all or nothing of a frame without a ticket.
  virtual bool write_whole(uint64_t opening, uint64_t tag, uint64_t data,
                           const void* payload) noexcept = 0;
  /// Sends off what was written. If `may_hold`, a path may wait briefly for more of a burst.
  virtual void push(bool /*may_hold*/) noexcept {}
  /// Stops reading all that was lent.
  virtual void return_loans() {}
  /// Breaks the channel off. The engine hears of it from a later poll.
  virtual void abort(int error, const char* cause) noexcept = 0;
  /// Something waits for the peer: make sure that its death would be noticed.
  virtual void probe() noexcept {}

  // Single-copy transfers, where the path has them.
  /// Lets the peer fetch the source: sets `direct`, and returns the size of the descriptor, or 0.
  virtual size_t expose(Outbound& /*offer*/, MutableBytes /*descriptor*/) noexcept { return 0; }
  /// After this the peer does not read an exposed source.
  virtual void withdraw(Outbound& /*offer*/) noexcept {}
  /// Starts to fetch `expected` bytes by the descriptor in `staging`, or returns false. A later
  /// poll reports to Receiver::pulled.
  virtual bool pull(Inbound& /*sink*/) noexcept { return false; }
  /// After this nobody writes the target of a pull, and no report comes.
  virtual void abandon(Inbound& /*sink*/) noexcept {}

  /// The frame that is on its way out.
  struct Outgoing {
    bool active() const { return sent < head_size + body.size(); }

    size_t sent = 0;
    size_t head_size = 0;
    Outbound* op = nullptr;
    bool lend = false;
    IoList body;
    Buffer copy;  // of a body that had to be let go of in mid-frame
    std::array<std::byte, kLongestHead> head;
  };

  /// The frame that is on its way in, if it comes in pieces.
  struct Incoming {
    bool idle() const { return (left | head_size) == 0; }

    size_t left = 0;  // of the payload
    size_t head_size = 0;
    Inbound* sink = nullptr;
    Buffer head;  // only while one is split
  };

  /// What we have granted to the peer.
  struct Allowance {
    int64_t spent = 0;
    int64_t window = kInitialCredit;
    int64_t unsent_grant = 0;
    int64_t debt = 0;          // the cost of the replies that we owe
    size_t defiant_bytes = 0;  // of payload since we asked for headers only
    bool headers_only = false;
    bool untold = false;
  };

  // The path sets these.
  netshm_path_stats& stats;
  const bool instant;  // what is written has reached the peer
  bool open = false;
  size_t eager_limit = kLongestPayload;
  uint64_t released = 0;  // bytes of our stream that the peer has

  // The rest is the engine's.
  Peer* peer = nullptr;
  bool express = false;  // nothing stands before the next short message
  bool headers_only = false;
  int64_t credit = kInitialCredit;
  uint64_t written = 0;
  uint64_t last_reply_end = 0;
  uint32_t pending = 0;  // requests, of which `started` have left the queue
  uint32_t started = 0;
  uint32_t loose_reads = 0;
  uint32_t loose_writes = 0;
  uint32_t unconfirmed = 0;  // brief accesses of the peer that have succeeded since the last answer
  size_t buffered = 0;
  Allowance allowance;
  Incoming incoming;
  Outgoing outgoing;

  List<Outbound, &Outbound::queue_hook> requests, answers, streams, unreleased, briefs;
  List<Inbound, &Inbound::queue_hook> owed;
  List<Outbound, &Outbound::channel_hook> outbounds;
  List<Inbound, &Inbound::channel_hook> inbounds;
  List<Unexpected, &Unexpected::channel_hook> unexpected;
  Hook pump_hook;
  Hook allowance_hook;
  Hook engine_hook;

 protected:
  Channel(netshm_path_stats& path_stats, bool is_instant)
      : stats(path_stats), instant(is_instant) {}
};

/// The peer sent what no correct peer sends, so the channel must be closed.
class Violation : public Error {
 public:
  explicit Violation(const char* what)
      : Error(FI_EIO, std::string("protocol violation: ") + what) {}
};

}  // namespace netshm
