#include "prov_efa_like/connections/refusals.hpp"

namespace netshm::net {

using Refusal = Handshake::Refusal;

constexpr Duration kPauseBetweenWarnings = 1s;

void Refusals::refuse(const ReceivedHandshake& question, Refusal reason, const char* why,
                      Time now) {
  writer_.refuse(question, reason);
  if (now < next_warning_ || question.route.remote.empty()) return;
  next_warning_ = now + kPauseBetweenWarnings;
  const AddressFormat& format = schedule_.host().format();
  log::warn("peer {}, calling from {}, is refused: {}", format.to_text(question.sender.address),
            format.to_text(question.route.remote), why);
}

void Refusals::refuse_stranger(const ReceivedHandshake& question, Time now) {
  const Credential credential = question.packet.credential;
  if (!admission_.key().empty()) {
    refuse(question, Refusal::key, "it lacks our authorisation key, or wants another endpoint",
           now);
  } else if (credential == Credential::token) {
    writer_.refuse(question, Refusal::token);  // the caller wants an earlier holder of our port
  } else if (credential == Credential::user_key && admission_.is_public()) {
    writer_.refuse(question, Refusal::is_public);  // the caller will try again without a key
  } else {
    refuse(question, Refusal::user_key,
           "it has neither our whole address nor our user's key; see FI_NET_USER_KEY", now);
  }
}

std::pair<int, const char*> Refusals::error_for(Refusal refusal) {
  // A listener that has no authorisation key cannot tell that we have one.
  if (!admission_.key().empty() && (refusal == Refusal::token || refusal == Refusal::user_key))
    refusal = Refusal::key;
  switch (refusal) {
    case Refusal::version: return {FI_EOPNOTSUPP, "its wire protocol has another version"};
    case Refusal::key:
      return {FI_EACCES, "its authorisation key is not ours, or another endpoint has its port now"};
    case Refusal::token: return {FI_ECONNREFUSED, "it is gone, and another endpoint has its port"};
    case Refusal::user_key: return {FI_EACCES, advice_.insert(admission_.advice()).first->c_str()};
    case Refusal::context: return {FI_EINVAL, "it has no such context"};
    case Refusal::encryption: return {FI_EACCES, "only one of us has set FI_NET_ENCRYPT"};
    case Refusal::name: return {FI_EADDRINUSE, "it has another peer with our address"};
    case Refusal::address:
      return {FI_EADDRNOTAVAIL, "the endpoint there has another address, and no wildcard"};
    default: return {FI_ECONNREFUSED, "it takes no more peers"};
  }
}

}  // namespace netshm::net
