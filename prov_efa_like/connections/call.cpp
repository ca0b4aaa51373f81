#include "prov_efa_like/connections/call.hpp"

namespace netshm::net {

constexpr Duration kFirstHelloRetry = 1ms;
constexpr Duration kSlowestHelloRetry = 100ms;
constexpr Duration kLongestPauseInCall = kSlowestHelloRetry + 50ms;  // unless we are suspended
// A peer whose port is closed has this long to start.
constexpr Duration kStartingGraceOnNic = 300ms;
// When later hellos draw no ICMP error, the peer may have started and those hellos been lost, or
// its host may be limiting the rate of its errors. We then wait this long.
constexpr Duration kPatienceAfterIcmpError = 700ms;

void Call::on_hello_sent(Time now) {
  const Duration backoff =
      std::max(kFirstHelloRetry, 2 * round_trip_) * (1 << std::min(attempts_++, 10U));
  // A host sends only a few ICMP errors a second, and quick retries would use them up.
  hello_due_ = now + (unreachable_ ? kSlowestHelloRetry : std::min(backoff, kSlowestHelloRetry));
}

void Call::on_reply(unsigned path, Duration round_trip) {
  path_ = path;
  round_trip_ = round_trip;
  attempts_ = 0;
  unreachable_.reset();
}

bool Call::on_challenge(uint64_t cookie, uint64_t incarnation) {
  if (std::exchange(cookie_, cookie) == cookie) return false;
  challenger_ = incarnation;
  return true;
}

Ending Call::on_refusal(Handshake::Refusal refusal, const Admission& admission) {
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
    case address:
      return lost(FI_EADDRNOTAVAIL, "the endpoint there has another address, and no wildcard");
    default: return lost(FI_ECONNREFUSED, "it takes no more peers");
  }
}

std::optional<Ending> Call::on_unreachable(int error, const char* cause, Time now) {
  unreachable_ = Ending{Fate::lost, error, cause};
  if (patience_.waited(now, kLongestPauseInCall) < kStartingGraceOnNic) return {};
  return unreachable_;
}

std::optional<Ending> Call::check_timeouts(Duration timeout, Time now) {
  const Duration waited = patience_.waited(now, kLongestPauseInCall);
  if (unreachable_ && waited >= kPatienceAfterIcmpError) return unreachable_;
  if (timeout == 0s || waited < timeout || !meets_silence()) return {};
  return Ending{Fate::lost, FI_ETIMEDOUT, "it did not answer within FI_NET_PEER_TIMEOUT"};
}

}  // namespace netshm::net
