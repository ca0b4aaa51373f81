#include "prov_shm/handshake.hpp"

namespace netshm::shm {
namespace {

/// Whether a send is worth repeating. After any other error, we will read a refusal or a hang-up.
bool is_shortage(int error) {
  return error == ETOOMANYREFS || error == EAGAIN || error == ENOBUFS || error == ENOMEM;
}

}  // namespace

void Handshake::call(const ContextAddress& peer) {
  peer_name_ = peer;
  // On the entry `shm` no name has a token, and being of the same user is enough.
  const Token token = peer.address.token();
  pass_ = self_.admission.pass_to(self_.names_have_tokens ? token : Token::none);
  advance(has_key() ? State::sent_hello : State::sent_join);
}

void Handshake::advance(State state) {
  state_ = state;
  speak();
}

Signature Handshake::proof(bool by_caller, const ContextAddress& listener) const {
  // Without a challenge, the caller has not heard the listener's nonce, so both take it as 0. The
  // XOR and the maximum stand for the two nonces, and come out alike on either side.
  const uint64_t own = has_key() || state_ == State::sent_join ? nonce_ : 0;
  const uint64_t nonces = own ^ peer_nonce_;
  const uint64_t larger = std::max(own, peer_nonce_);
  return pass_.secret.sign({bytes_of(by_caller), bytes_of(nonces), bytes_of(larger),
                            bytes_of(listener.context), listener.address.bytes()});
}

void Handshake::speak() {
  using Type = ControlMessage::Type;
  ControlMessage message{.context = self_.name.context,
                         .inject_size = self_.info.inject_size,
                         .incarnation = self_.info.incarnation,
                         .nonce = nonce_,
                         .name_size = static_cast<uint8_t>(self_.name.address.size()),
                         .credential = pass_.credential};
  copy_bytes(message.name.data(), self_.name.address.bytes());
  switch (state_) {
    case State::sent_hello: message.type = Type::hello; break;
    case State::sent_challenge:
      message.type = Type::challenge;
      message.proof = proof(false, self_.name);
      break;
    case State::sent_join:
      message.type = Type::join;
      message.proof = proof(true, peer_name_);
      break;
    default: message.type = Type::welcome;
  }

  const bool shares = state_ == State::sent_join || state_ == State::sent_welcome;
  if (shares) {
    if (!link_.inbox.index && !self_.rings.add(link_)) {
      return refuse(ControlMessage::Refusal::resources);
    }
    message.token = self_.admission.token();
    message.ring = *link_.inbox.index;
    message.doorbell = self_.memory.doorbell.id();
    message.cookie = self_.cookie;
    message.cookie_address = reinterpret_cast<uintptr_t>(&self_.cookie);
  }
  const int error =
      send_control(link_.socket, message, shares ? &self_.memory.segment.file() : nullptr);
  if (error == ETOOMANYREFS && !owes_message_ && state_ == State::sent_join && !has_key()) {
    message.type = Type::calling;
    send_control(link_.socket, message);
  }
  owes_message_ = is_shortage(error);
}

/// Takes in what a join or a welcome tells of the peer, and maps its segment.
void Handshake::meet(const ControlMessage& message, const Descriptor& file) {
  if (!file) fail(FI_ENOMEM, "no descriptor was left for a peer's shared memory");
  if (message.ring >= kRings) throw Violation("a malformed handshake message");
  link_.outbox.attach(file, message.ring, message.doorbell);
  link_.process.identify(unix_socket::credentials_of(link_.socket).pid, message.cookie,
                         message.cookie_address);
  peer_info_ = {std::max<uint64_t>(message.incarnation, 1), message.inject_size,
                stated_token(message.token)};
}

void Handshake::learn_name(const ControlMessage& message, const AddressFormat& format) {
  const auto address = message.name_size <= Address::kCapacity
                           ? format.parse(message.name.data(), message.name_size)
                           : std::nullopt;
  if (!address || message.context >= limits::kContexts) throw Violation("a malformed name");
  const ContextAddress name{address->with_token(stated_token(message.token)), message.context};
  if (link_.session && (name != peer_name_ || !name.address.may_be(peer_name_.address)))
    throw Violation("a caller with two names");
  peer_name_ = name;
}

void Handshake::refuse(ControlMessage::Refusal reason) {
  send_control(link_.socket, {.type = ControlMessage::Type::refusal, .refusal = reason});
  switch (reason) {
    case ControlMessage::Refusal::version:
      return link_.abort(FI_EOPNOTSUPP, "its shared-memory layout has another version");
    case ControlMessage::Refusal::key:
      return link_.abort(FI_EACCES, "its authorisation key is not ours, or it is another endpoint");
    default: link_.abort(FI_ENOMEM, kNoResources);
  }
}

/// Sets `pass_` to what a caller with this credential must have. Returns false if none will do.
bool Handshake::expect_pass(Credential credential) {
  const std::optional<Pass> pass = self_.admission.expected(credential);
  if (pass) pass_ = *pass;
  return pass.has_value();
}

bool Handshake::admits_unchallenged(const ControlMessage& message) {
  if (state_ != State::listening || has_key()) return false;
  if (self_.admission.is_public() && message.credential != Credential::token) return true;
  peer_nonce_ = message.nonce;
  return expect_pass(message.credential) && message.proof == proof(true, self_.name);
}

void Handshake::hear(const ControlMessage& message, const Descriptor& file,
                     const AddressFormat& format) {
  using Type = ControlMessage::Type;
  const auto is = [&](State state, Type type) { return state_ == state && message.type == type; };
  if (message.type == Type::refusal) return refuse(message.refusal);

  if (is(State::listening, Type::hello) && has_key() && expect_pass(message.credential)) {
    peer_nonce_ = message.nonce;
    advance(State::sent_challenge);
  } else if (message.type == Type::calling && admits_unchallenged(message)) {
    learn_name(message, format);
  } else if (is(State::sent_hello, Type::challenge)) {
    peer_nonce_ = message.nonce;
    if (message.proof != proof(false, peer_name_)) return refuse(ControlMessage::Refusal::key);
    advance(State::sent_join);
  } else if ((message.type == Type::join && admits_unchallenged(message)) ||
             (is(State::sent_challenge, Type::join) && message.proof == proof(true, self_.name))) {
    meet(message, file);
    learn_name(message, format);
    advance(State::sent_welcome);
  } else if (is(State::sent_join, Type::welcome)) {
    meet(message, file);
    const int error = send_control(link_.socket, {.type = Type::ready});
    if (error == 0) state_ = State::done;
    if (is_shortage(error)) refuse(ControlMessage::Refusal::resources);
  } else if (is(State::sent_welcome, Type::ready)) {
    state_ = State::done;
  } else {
    refuse(ControlMessage::Refusal::key);
  }
}

}  // namespace netshm::shm
