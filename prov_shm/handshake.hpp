// How two contexts make a link, over a Unix socket.
//
//   caller                      listener
//   hello      ->                            these two only with an authorisation key, so that
//              <-  challenge                 no memory goes to a peer that has not proved it
//   join       ->                            with the caller's memfd and a ring in it
//              <-  welcome, or refusal       the same for the listener
//   ready      ->                            both sides have now mapped the other's memfd
//
// The join is signed with the caller's pass (core/security/admission.hpp). Without an authorisation
// key it needs no challenge: both sides belong to one user, and the signature only has to keep an
// honest caller out of the wrong job.
//
// The kernel limits the descriptors that a user has in flight, so a join may have to wait. The
// caller then sends `calling`, which keeps the listener from making a second link meanwhile.
#pragma once

#include "peer_api/provider.hpp"
#include "prov_shm/control.hpp"
#include "prov_shm/ring_poller.hpp"

namespace netshm::shm {

constexpr const char* kNoResources = "one of us is out of descriptors, memory or rings";

/// One link's handshake. If it fails, it aborts the link.
class Handshake {
 public:
  /// What all handshakes of one context tell their peers.
  struct Identity {
    ContextAddress name;
    Admission admission;
    bool names_have_tokens;  // true under an owner such as `net`, whose addresses we use
    PeerInfo info;
    const Outbox::Shared& memory;
    RingPoller& rings;
    uint64_t cookie = random_word();
  };

  Handshake(Link& link, Identity& self) : link_(link), self_(self) {}

  /// Starts as the caller, once the link's socket is connected to the listener of `peer`.
  void call(const ContextAddress& peer);
  /// Throws a Violation if the message is malformed, and any other error for a shortage.
  void hear(const ControlMessage& message, const Descriptor& file, const AddressFormat& format);
  void refuse(ControlMessage::Refusal reason);

  /// Whether the kernel had no room for our last message, so that speak() must be called again.
  bool owes_message() const { return owes_message_; }
  /// Sends the message that goes with the present state.
  void speak();

  bool is_done() const { return state_ == State::done; }
  /// Whether the peer may have begun to write its ring.
  bool peer_may_write() const { return state_ == State::sent_welcome || is_done(); }
  /// Whether we are the listener, and the caller is known to be `peer`.
  bool is_call_from(const ContextAddress& peer) const {
    return (state_ == State::listening || state_ == State::sent_welcome) && peer_name_ == peer &&
           peer_name_.address.may_be(peer.address);
  }
  const ContextAddress& peer_name() const { return peer_name_; }
  const PeerInfo& peer_info() const { return peer_info_; }

 private:
  enum class State : uint8_t {
    listening,
    sent_challenge,
    sent_welcome,
    sent_hello,
    sent_join,
    done
  };

  void advance(State state);
  void meet(const ControlMessage& message, const Descriptor& file);
  void learn_name(const ControlMessage& message, const AddressFormat& format);
  bool has_key() const { return !self_.admission.key().empty(); }
  bool expect_pass(Credential credential);
  bool admits_unchallenged(const ControlMessage& message);
  Signature proof(bool by_caller, const ContextAddress& listener) const;

  Link& link_;
  Identity& self_;
  State state_ = State::listening;
  bool owes_message_ = false;
  const uint64_t nonce_ = random_word();
  uint64_t peer_nonce_ = 0;
  Pass pass_;  // what the caller signs with; a listener derives the same
  ContextAddress peer_name_;
  PeerInfo peer_info_;
};

}  // namespace netshm::shm
