#pragma once

#include "prov_efa_like/verbs/exposures.hpp"

namespace netshm::net::verbs {

/// RDMA read over a bounded pool of RcLinks. After any failure, a pull's bytes come in datagrams.
///
/// The side that wants to read repeats a request with its LinkEnd until the peer accepts or
/// refuses. A peer has at most one link, for both directions, so two requests that cross make one.
class RcReader final : public RemoteReader {
 public:
  RcReader(const Attachment& attachment, size_t pool_size);
  ~RcReader();

  size_t expose(Channel& channel, SingleCopySource& source,
                MutableBytes descriptor) noexcept override;
  void withdraw(SingleCopySource& source) noexcept override;
  bool pull(SingleCopySink& sink) noexcept override;
  bool abandon(SingleCopySink& sink) noexcept override;
  void start(TransportHost& host) override { host_ = &host; }
  size_t eager_limit() const override { return kLongestUnpinned; }
  void on_sideband(SidebandChannel& channel, Bytes bytes) noexcept override;
  void forget(SidebandChannel& channel) noexcept override;
  bool poll() override;
  Time deadline() const override { return attachment_.doorbell->has_rung(rings_) ? kAtOnce : due_; }

  /// Has the next completion make the device's descriptor readable, and collects earlier ones.
  void arm();

 private:
  /// For a peer to which RC has failed. Each new try may stall a message, so the pauses grow.
  struct Backoff {
    unsigned failures = 0;
    Time until;
  };

  RcLink* find(const SidebandChannel& channel);
  RcLink* least_recently_used_idle();
  bool has_room() { return links_.size() < pool_size_ || least_recently_used_idle(); }
  /// The channel's link, which is made if need be. Null if the pool has no room.
  RcLink* use(SidebandChannel& channel);
  size_t mtu_for(const SidebandChannel& channel) const;
  void back_off(const RcLink& link) noexcept;

  /// Removes a link whose other end is gone, and fails its pulls.
  void drop(RcLink& link);
  /// As drop(), but first stops the reads that the other end may still be making.
  void cut(RcLink& link);
  /// As cut(), and tells the peer.
  void close(RcLink& link);
  /// Fails the pulls of a link that is not accepted. The link stays, and the next pull asks again.
  void give_up(RcLink& link);

  void on_request(SidebandChannel& channel, const LinkEnd& theirs);
  void on_released(const SidebandChannel& channel, uint64_t ticket);
  void ask_for_release(Pull& pull, Time now);
  void follow_port();
  void collect();
  void advance(RcLink& link, Time now);

  const Attachment& attachment_;
  TransportHost* host_ = nullptr;
  const size_t pool_size_;
  const Completions completions_;
  Exposures exposures_;
  std::list<RcLink> links_;  // the most recently used is last
  std::unordered_map<const SidebandChannel*, Backoff> backoffs_;
  Pulls ended_;  // one that `must_release` waits here for the peer to deregister: see Exposures
  PortState port_state_ = attachment_.adapter.state();
  Time due_ = kNever;  // when poll() next looks at the links and at `ended_`
  bool reading_ = false;
  uint64_t rings_ = 0;  // of the doorbell, as far as we have heard them
  uint64_t last_link_id_ = 0;
};

}  // namespace netshm::net::verbs
