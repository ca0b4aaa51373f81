#pragma once

#include "peer_api/transport.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"
#include "prov_efa_like/reliable/retry_pacer.hpp"
#include "prov_efa_like/tcp/link_table.hpp"

namespace netshm::net {

constexpr const char* kEncryptionDiffers = "only one of us has set FI_NET_ENCRYPT";

/// Why a connection is over, as TransportHost::closed reports it. `cause` is a literal, or a string
/// of the connection's Call.
struct Ending {
  Fate fate = Fate::lost;
  int error = 0;
  const char* cause = nullptr;
};

/// Our call to a peer, from the first hello until the connection is established. It decides when
/// and on which of the device's paths the next hello leaves, and when we give up.
///
/// A hello takes the way of the last reply. After a long silence or an ICMP error it goes both in a
/// datagram and over TCP.
class Call {
 public:
  /// `round_trip` is zero if it is not known. `links` is null if we have no TCP.
  Call(const Pass& pass, Duration round_trip, const LinkTable* links, Time now)
      : pass_(pass),
        patience_(now),
        round_trip_(round_trip),
        links_(links),
        tries_both_(links && links->lacks_datagrams) {}

  bool uses_tcp() const { return links_ && (links_->is_forced || tries_both_ || by_tcp_); }
  bool uses_datagrams() const {
    return !links_ || (!links_->is_forced && (tries_both_ || !by_tcp_));
  }

  /// What our hellos are signed with.
  const Pass& pass() const { return pass_; }
  /// The cookie of the peer's challenge, and the incarnation that sent it. Zero until one has come.
  uint64_t cookie() const { return cookie_; }
  uint64_t challenger() const { return challenger_; }
  Duration round_trip() const { return round_trip_; }

  Time hello_due() const { return hello_due_; }
  /// Whether several hellos in a row have had no reply.
  bool meets_silence() const { return attempts_ >= 4; }
  Duration age() const { return patience_.waited(); }
  /// In a silence, every other hello tries another path. Only path 0 hears ICMP errors.
  unsigned next_path() const { return meets_silence() && attempts_ % 2 ? attempts_ / 2 : path_; }
  /// The detour by which the last reply has come. The next hellos take that alone, for a while.
  const std::optional<Detour>& detour() const { return detour_; }
  bool tries_all_detours() const { return attempts_ >= kHellosBeforeTcp || unreachable_; }

  void on_hello_sent(RetryPacer& pacer, Time now) {
    const Duration backoff =
        std::max(kFirstHelloRetry, 2 * round_trip_) * (1 << std::min(attempts_++, 10U));
    // A host sends only a few ICMP errors a second, and quick retries would use them up.
    const Duration wanted =
        unreachable_ ? kSlowestHelloRetry : std::min(backoff, kSlowestHelloRetry);
    const Duration so_far = waited(now);
    pause_ = wanted < kSlowestHelloRetry ? wanted : pacer.pause(wanted, now, so_far / 2);
    hello_due_ = now + pause_;
    tries_both_ |= attempts_ >= kHellosBeforeTcp;
  }

  /// A hello has taken this link. If that has connected, any ICMP errors are a firewall's.
  void on_link(const TcpLink& link) { listens_on_tcp_ |= link.has_connected(); }

  /// A challenge or a redirect has come by `path`.
  void on_reply(unsigned path, Duration round_trip, bool by_tcp,
                const std::optional<Detour>& detour = {}) {
    detour_ = detour;
    by_tcp_ = by_tcp;
    tries_both_ = false;
    path_ = path;
    round_trip_ = round_trip;
    attempts_ = 0;
    unreachable_.reset();
  }
  /// Returns false if it repeats the last challenge.
  bool on_challenge(uint64_t cookie, uint64_t incarnation) {
    if (std::exchange(cookie_, cookie) == cookie) return false;
    challenger_ = incarnation;
    return true;
  }
  /// The peer is a public endpoint, which takes only this pass.
  void on_public_peer(const Pass& pass) { pass_ = pass; }
  Ending on_refusal(Handshake::Refusal refusal, const Admission& admission) {
    using enum Handshake::Refusal;
    const auto lost = [](int error, const char* cause) { return Ending{Fate::lost, error, cause}; };
    // A listener that has no authorisation key cannot tell that we have one.
    if (!admission.key().empty() && (refusal == token || refusal == user_key)) refusal = key;
    switch (refusal) {
      case version: return lost(FI_EOPNOTSUPP, "its wire protocol has another version");
      case key:
        return lost(FI_EACCES,
                    "its authorisation key is not ours, or another endpoint has its port now");
      case token: return lost(FI_ECONNREFUSED, "it is gone, and another endpoint has its port");
      case user_key: return lost(FI_EACCES, (advice_ = admission.advice()).c_str());
      case context: return lost(FI_EINVAL, "it has no such context");
      case encryption: return lost(FI_EACCES, kEncryptionDiffers);
      case name: return lost(FI_EADDRINUSE, "it has another peer with our address");
      case tcp_only: return lost(FI_ECONNREFUSED, "it has FI_NET_TCP=yes, and we have no TCP");
      case address:
        return lost(FI_EADDRNOTAVAIL, "the endpoint there has another address, and no wildcard");
      default: return lost(FI_ECONNREFUSED, "it takes no more peers");
    }
  }

  // These return an Ending if the call has failed. A `timeout` of zero means never.
  std::optional<Ending> on_unreachable(int error, const char* cause, Time now) {
    unreachable_ = Ending{Fate::lost, error, cause};
    tries_both_ = true;
    if (waited(now) < kStartingGrace || listens_on_tcp_) return {};
    return unreachable_;
  }
  std::optional<Ending> on_link_ended(const TcpLink& link, Time now) {
    on_link(link);
    if (link.error() != ECONNREFUSED) return {};
    listens_on_tcp_ = false;
    if (links_->is_forced) {
      return on_unreachable(FI_ECONNREFUSED,
                            "nothing listens at its TCP port, and FI_NET_TCP allows no other way",
                            now);
    }
    // Otherwise it may be a firewall's refusal, of a peer that is only slow to answer datagrams.
    if (!links_->has_reached(link.route.remote)) return {};
    return on_unreachable(FI_ECONNREFUSED, "nothing listens at its port", now);
  }
  std::optional<Ending> check_timeouts(Duration timeout, Time now) {
    const Duration waited = this->waited(now);
    if (unreachable_ && !listens_on_tcp_ && waited >= kPatienceAfterIcmpError) return unreachable_;
    if (timeout == 0s || waited < timeout || !meets_silence()) return {};
    return Ending{Fate::lost, FI_ETIMEDOUT, "it did not answer within FI_NET_PEER_TIMEOUT"};
  }

 private:
  static constexpr Duration kFirstHelloRetry = 1ms;
  static constexpr uint32_t kHellosBeforeTcp = 8;  // about 0.2 s
  static constexpr Duration kSlowestHelloRetry = 100ms;
  // A peer whose port is closed has this long to start.
  static constexpr Duration kStartingGrace = 300ms;
  // When later hellos draw no ICMP error, the peer may have started and those hellos been lost, or
  // its host may be limiting the rate of its errors. We then wait this long.
  static constexpr Duration kPatienceAfterIcmpError = 700ms;

  /// A longer gap between two looks is time in which we were suspended.
  Duration waited(Time now) {
    return patience_.waited(now, std::max(pause_, kSlowestHelloRetry) + 50ms);
  }

  Pass pass_;
  Duration pause_{};  // after the last hello
  std::optional<Detour> detour_;
  Patience patience_;  // since the first hello
  Duration round_trip_;
  const LinkTable* const links_;
  bool tries_both_;
  bool listens_on_tcp_ = false;
  bool by_tcp_ = false;  // the last reply
  Time hello_due_ = kNever;
  uint64_t cookie_ = 0;
  uint64_t challenger_ = 0;
  uint32_t attempts_ = 0;  // hellos since the last reply
  unsigned path_ = 0;
  std::optional<Ending> unreachable_;  // the network's last error since the last reply
  std::string advice_;
};

}  // namespace netshm::net
