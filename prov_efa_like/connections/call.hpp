#pragma once

#include "peer_api/transport.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"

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
class Call {
 public:
  /// `round_trip` is zero if it is not known.
  Call(const Pass& pass, Duration round_trip, Time now)
      : pass_(pass), patience_(now), round_trip_(round_trip) {}

  /// What our hellos are signed with.
  const Pass& pass() const { return pass_; }
  /// The cookie of the peer's challenge, and the incarnation that sent it. Zero until one has come.
  uint64_t cookie() const { return cookie_; }
  uint64_t challenger() const { return challenger_; }
  Duration round_trip() const { return round_trip_; }

  Time hello_due() const { return hello_due_; }
  /// Whether several hellos in a row have had no reply.
  bool meets_silence() const { return attempts_ >= 4; }
  /// In a silence, every other hello tries another path. Only path 0 hears ICMP errors.
  unsigned next_path() const { return meets_silence() && attempts_ % 2 ? attempts_ / 2 : path_; }
  void on_hello_sent(Time now);

  /// A challenge or a redirect has come by `path`.
  void on_reply(unsigned path, Duration round_trip);
  /// Returns false if it repeats the last challenge.
  bool on_challenge(uint64_t cookie, uint64_t incarnation);
  /// The peer is a public endpoint, which takes only this pass.
  void on_public_peer(const Pass& pass) { pass_ = pass; }
  Ending on_refusal(Handshake::Refusal refusal, const Admission& admission);

  // These return an Ending if the call has failed. A `timeout` of zero means never.
  std::optional<Ending> on_unreachable(int error, const char* cause, Time now);
  std::optional<Ending> check_timeouts(Duration timeout, Time now);

 private:
  Pass pass_;
  Patience patience_;  // since the first hello
  Duration round_trip_;
  Time hello_due_ = kNever;
  uint64_t cookie_ = 0;
  uint64_t challenger_ = 0;
  uint32_t attempts_ = 0;  // hellos since the last reply
  unsigned path_ = 0;
  std::optional<Ending> unreachable_;  // the network's last error since the last reply
  std::string advice_;
};

}  // namespace netshm::net
