// Who may go by a name. A peer is known by the address that it advertises, its name. A caller that
// answers a challenge at that address has proved the name, and takes it from its present holder. A
// caller behind a NAT cannot prove it: that caller may be the holder after a restart, another peer
// with the same private address, or a forger. It gets the name only while no living peer has it.
#pragma once

#include <utility>

#include "core/base/clock.hpp"
#include "core/security/token.hpp"

namespace netshm::net {

/// What the handshake has shown of a peer. While we are still calling, only `token` counts: it is
/// that of the address which the application gave.
struct PeerIdentity {
  Token token = Token::unknown;
  uint64_t nonce = 0;
  uint64_t incarnation = 0;
  uint64_t advertised = 0;  // a hash of the peer's own name; we may have called a forwarded port
  uint64_t alias = 0;       // see ReceivedHandshake::alias; 0 unless the peer called us
  bool unproven = false;    // the peer called from elsewhere than the address that it advertises
  bool has_tcp = false;     // and so have we
};

enum class Verdict {
  granted,
  undecided,  // the name's holder is being probed, and the caller will ask again
  refused,
};

/// A caller's claim to the name of an established peer, which keeps it by answering a probe.
class NameContest {
 public:
  /// Returns whether the claim begins a new contest, for which the holder must be probed.
  bool on_claim(Time now) {
    const bool begins = now - std::exchange(last_claim_, now) > kPauseBetweenContests;
    if (begins) since_ = now;
    return begins;
  }
  Verdict decide(const PeerIdentity& holder, Time heard_at, Time now) {
    if (heard_at > since_) {
      last_claim_ = {};  // the next claim probes again
      return Verdict::refused;
    }
    // A holder that has proved the name keeps it until its connection fails.
    const bool lost = holder.unproven && now - since_ >= kFatalSilence;
    return lost ? Verdict::granted : Verdict::undecided;
  }

 private:
  static constexpr Duration kFatalSilence = 3s;
  static constexpr Duration kPauseBetweenContests = 500ms;  // hellos are repeated much sooner

  Time since_;
  Time last_claim_;
};

}  // namespace netshm::net
