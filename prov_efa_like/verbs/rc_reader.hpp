#pragma once

#include "prov_efa_like/verbs/exposures.hpp"

namespace netshm::net::verbs {

/// RDMA read over a bounded pool of links. Whatever goes wrong here only ends a pull, whose bytes
/// then come in datagrams.
///
/// Who wants to read sends a request with its end until the peer accepts or refuses. A peer has one
/// link at most, which serves both directions, so two requests that cross make one link.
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
  Time deadline() const override {
    return !ended_.empty() || attachment_.doorbell->has_rung(rings_) ? kAtOnce : due_;
  }

  /// The next completion makes the channel readable. Those before it show in deadline().
  void arm();

 private:
  /// A peer to which RC has failed. Each try may stall a message, so they grow rare.
  struct Backoff {
    unsigned failures = 0;
    Time until;
  };

  RcLink* find(const SidebandChannel& channel);
  RcLink* least_recently_used_idle();
  bool has_room() { return links_.size() < pool_size_ || least_recently_used_idle(); }
  /// The channel's link, which is made if need be. Null if there is no room for it.
  RcLink* use(SidebandChannel& channel);
  size_t mtu_for(const SidebandChannel& channel) const;
  void back_off(const RcLink& link) noexcept;

  /// For a link whose other end is gone.
  void drop(RcLink& link);
  /// For one whose other end may still be reading.
  void cut(RcLink& link);
  /// Tells the peer too.
  void close(RcLink& link);
  /// Ends the pulls of a link that is not accepted. It stays, for the next pull to ask again.
  void give_up(RcLink& link);

  void on_request(SidebandChannel& channel, const LinkEnd& theirs);
  void on_released(const SidebandChannel& channel, uint64_t ticket);
  void ask_for_releases(Time now);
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
  Pulls releasing_;  // have ended, and wait for their sources to be deregistered: see Exposures
  Pulls ended_;
  PortState port_state_ = attachment_.adapter.state();
  Time due_ = kNever;
  bool reading_ = false;
  uint64_t rings_ = 0;  // of the doorbell
  uint64_t last_link_id_ = 0;
};

}  // namespace netshm::net::verbs
