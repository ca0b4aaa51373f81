#pragma once

#include <list>

#include "prov_efa_like/device/remote_reader.hpp"
#include "prov_efa_like/verbs/adapter.hpp"
#include "prov_efa_like/verbs/link_message.hpp"

namespace netshm::net::verbs {

/// Paces a question that may be lost, and bounds the wait for its answer.
class Retries {
 public:
  /// Returns true once all tries have gone unanswered. Until then, calls `ask` when a try is due.
  bool expired(Time now, const auto& ask) {
    if (now < due_) return false;
    if (count_ == kMost) return true;
    ask();
    due_ = now + kFirstPause * (1 << count_++);
    return false;
  }
  Time due() const { return due_; }

 private:
  static constexpr Duration kFirstPause = 10ms;
  static constexpr uint32_t kMost = 7;

  uint32_t count_ = 0;
  Time due_ = kAtOnce;
};

/// A fetch of `sink->expected` bytes. Its reads start once both sides have registered memory.
struct Pull {
  SingleCopySink* sink;
  uint64_t ticket;
  std::optional<RemoteRanges> source;
  Pending<DeviceRanges> target;
  Retries preparing;
  size_t requested = 0;
  size_t reads = 0;  // under way
  bool succeeded = false;
  bool must_release = false;  // the peer may have told us the keys of a transient range
  Retries releasing;

  SidebandChannel& channel() const { return static_cast<SidebandChannel&>(*sink->channel); }
};

using Pulls = std::list<Pull>;

/// An RC queue pair to one peer, and the pulls that go through it, in order. Both sides may read.
/// Workers create, connect and destroy the queue pair.
class RcLink {
 public:
  static constexpr size_t kDepth = 16;

  enum class Stage { creating, created, connecting, connected, failed };

  /// The link's completions carry `its_id`, and its packets have at most `mtu` bytes.
  RcLink(const Attachment& attachment, const Completions& completions, SidebandChannel& its_channel,
         uint64_t its_id, size_t mtu);

  Stage stage() const { return stage_; }
  /// The queue pair's number is filled in from Stage::created on.
  const LinkEnd& ours() const { return ours_; }
  /// Takes the result of a worker's step, and starts to connect once both ends are known.
  void settle();
  void send(LinkMessage message) const;

  /// Prepares the first pulls, and posts the reads that there is room for. Pulls that cannot be
  /// prepared move to `ended`. Returns when to call again. The link may fail in this call.
  Time advance(Pulls& ended, Time now);
  void on_located(const LinkMessage& message, Pulls& ended);
  bool is_reading() const { return reads_ > 0; }
  /// The oldest read has succeeded.
  void on_read(Pulls& ended);
  /// A read has failed, which halts the queue pair.
  void on_error() { stage_ = Stage::failed; }

  /// Waits until the device can touch no memory for this link. This is slow, and fails the link.
  void halt();

  SidebandChannel& channel;
  const uint64_t id;
  Pulls pulls;
  std::optional<LinkEnd> theirs;  // from the peer's request or accept
  bool accepted = false;          // the peer has connected its side
  bool owes_answer = false;       // to the peer's request
  Retries requests;

 private:
  bool prepare(Pull& pull, Time now);
  bool post_read(Pull& pull);

  const Attachment& attachment_;
  const PortState port_state_;
  Stage stage_ = Stage::creating;
  Pending<std::shared_ptr<QueuePair>> step_;
  std::shared_ptr<QueuePair> pair_;
  LinkEnd ours_;
  size_t reads_ = 0;
};

}  // namespace netshm::net::verbs
