#pragma once

#include <unordered_map>

#include "prov_efa_like/verbs/rc_link.hpp"

namespace netshm::net::verbs {

/// RDMA read over a bounded pool of links. Whatever goes wrong here only ends a pull, whose bytes
/// then come in datagrams. Memory is registered for one transfer, so no registration can go stale.
///
/// Who wants to read sends a request with its end until the peer accepts or refuses. A peer has one
/// link at most, which serves both directions, so two requests that cross make one link.
class RcReader final : public RemoteReader {
 public:
  RcReader(const Port& port, ibv_pd* domain, const CompletionChannel& channel, size_t pool_size);

  size_t expose(SidebandChannel& channel, SingleCopySource& source,
                MutableBytes descriptor) noexcept override;
  void withdraw(SingleCopySource& source) noexcept override { exposures_.erase(&source); }
  bool pull(SidebandChannel& channel, SingleCopySink& sink) noexcept override;
  void abandon(SingleCopySink& sink) noexcept override;
  size_t eager_limit() const override { return 64 * kKiB; }
  void on_sideband(SidebandChannel& channel, Bytes bytes) noexcept override;
  void forget(SidebandChannel& channel) noexcept override;
  bool poll(TransportHost& host) override;
  Time deadline() const override { return ended_.empty() ? due_ : kAtOnce; }

  /// The next completion makes the channel readable. Those before it show in deadline().
  void arm();

 private:
  struct LinkMessage {
    enum class Kind : uint32_t { request, accept, refuse, close };

    Kind kind;
    LinkEnd from;
    LinkEnd to;  // in all but a request
  };

  struct Exposure {
    const SidebandChannel* channel;
    Registrations registrations;
  };

  RcLink* find(const SidebandChannel& channel);
  RcLink* least_recently_used_idle();
  bool has_room() { return links_.size() < pool_size_ || least_recently_used_idle(); }
  /// The channel's link, which is made if need be. Null if there is no room for it.
  RcLink* use(SidebandChannel& channel);
  void drop(RcLink& link);
  /// Tells the peer too.
  void close(RcLink& link);
  void on_request(SidebandChannel& channel, const LinkEnd& theirs);
  void give_up(RcLink& link);
  void request(RcLink& link, Time now);
  void collect();
  void advance(Time now);

  const Port& port_;
  ibv_pd* const domain_;
  const size_t pool_size_;
  const Completions completions_;
  std::unordered_map<const SingleCopySource*, Exposure> exposures_;
  std::list<RcLink> links_;  // the most recently used is last
  Pulls ended_;
  Time due_ = kNever;
  bool reading_ = false;
  uint64_t last_link_id_ = 0;
  uint64_t next_address_ = 0;
};

}  // namespace netshm::net::verbs
