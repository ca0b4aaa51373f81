// Making connections.
//
//   caller                               listener
//   hello(nonce)          ->
//                         <-  challenge(cookie)       keeps no state; or redirect, to a context
//   hello(nonce, cookie)  ->
//                         <-  welcome(its own nonce)
//
// The cookie shows that the caller receives at the address that it claims. It also covers the
// connection that the listener has with that address, so an old hello cannot replace a newer one.
// The connection's id is a keyed hash of both nonces: a replayed handshake gets a fresh nonce, and
// so an id that only holders of the key can compute. It is the same from either side, so two who
// call each other at once end up with one connection.
//
// A welcome is also how a silent peer is asked whether it still knows us; if not, it says reset.
#include "prov_efa_like/transport.hpp"

namespace netshm::net {
namespace {

using Refusal = Handshake::Refusal;

constexpr Duration kCookieLife = 8s;  // and up to twice that
constexpr Duration kFirstHelloRetry = 1ms;
constexpr Duration kSlowestHelloRetry = 100ms;
constexpr Duration kLongestPauseInCall = kSlowestHelloRetry + 50ms;  // if we run at all
// A peer whose port is closed has this long to start.
constexpr Duration kStartingGraceOnNic = 300ms;
// If later hellos draw no ICMP error, it may have started and they were lost, or its host may be
// holding back its refusals.
constexpr Duration kPatienceAfterIcmpError = 700ms;

/// For a packet that answers `question` at once.
uint32_t echo_age_of(const Handshake& question) {
  return std::max(static_cast<uint32_t>(question.age_ns / 1000), 1U);
}

/// Zero if `answer` does not tell.
Duration round_trip_of(const Handshake& answer, Duration our_age) {
  if (answer.echoed_age_us == 0) return {};
  return (static_cast<uint32_t>(our_age / 1us) - answer.echoed_age_us + 1) * 1us;
}

}  // namespace

Connection& NicTransport::add(const ContextAddress& name) {
  const uint64_t nonce = random_word();
  const auto place = connections_.try_emplace(name).first;
  try {
    place->second = std::make_unique<Connection>(*this, device_state_, place->first);
  } catch (const std::exception&) {
    connections_.erase(place);
    throw;
  }
  place->second->nonce = nonce;
  return *place->second;
}

void NicTransport::file_under(Connection& connection, uint64_t key) {
  by_key_[key] = &connection;
  if (connection.key != key) by_key_.erase(std::exchange(connection.key, key));
}

Channel* NicTransport::connect(const ContextAddress& peer, const char*& /*why_not*/) {
  if (const auto known = connections_.find(peer); known != connections_.end()) {
    return known->second.get();
  }
  Connection& connection = add(peer);
  call(connection, device_->now());
  return &connection;
}

void NicTransport::call(Connection& connection, Time now) {
  connection.phase = Connection::Phase::calling;
  connection.device_address = connection.name.address;
  connection.patience = Patience(now);
  connection.cookie = connection.attempts = 0;
  if (!succeeds([&] { file_under(connection, connection.nonce); })) {
    return end(connection, Fate::replaced, FI_ENOMEM, "we are out of memory");
  }
  send_hello(connection, now);
}

Handshake NicTransport::handshake(PacketType type, unsigned path) const {
  return {.type = type,
          .path = static_cast<uint8_t>(path % device_->traits().paths),
          .from_context = name_.context,
          .locator = WireAddress::of(device_->address()),
          .from = WireAddress::of(name_.address),
          .incarnation = incarnation_,
          .age_ns = static_cast<uint64_t>((device_->now() - born_) / 1ns),
          .largest_datagram = static_cast<uint32_t>(device_->traits().sizes.front()),
          .inject_size = static_cast<uint32_t>(inject_size_),
          .window = static_cast<uint32_t>(device_state_.grants.first_window())};
}

int NicTransport::send(Handshake packet, const Address& to) {
  packet.signature = packet.signature_by(key_);
  return device_state_.send(to, packet.path, bytes_of(packet));
}

void NicTransport::send_hello(Connection& connection, Time now, uint32_t echoed_age_us) {
  const Duration waited = connection.patience.waited(now, kLongestPauseInCall);
  if (connection.error != 0 && waited >= kPatienceAfterIcmpError) {
    return end(connection, Fate::lost, connection.error, connection.cause);
  }
  if (device_state_.peer_timeout > 0s && waited >= device_state_.peer_timeout &&
      connection.attempts >= 4) {
    return end(connection, Fate::lost, FI_ETIMEDOUT,
               "it did not answer within FI_NET_PEER_TIMEOUT");
  }
  // After some silence every other one tries another path. Only the first path hears of ICMP
  // errors.
  const uint32_t attempt = connection.attempts++;
  Handshake hello =
      handshake(PacketType::hello, attempt >= 4 && attempt % 2 ? attempt / 2 : connection.path);
  hello.to_context = connection.name.context;
  hello.nonce = connection.nonce;
  hello.cookie = connection.cookie;
  hello.echoed_age_us = echoed_age_us;
  const int error = send(hello, connection.device_address);
  if (error == ENETUNREACH || error == EHOSTUNREACH || error == EINVAL || error == EACCES) {
    on_unreachable(connection, FI_EHOSTUNREACH, "there is no route to it", now);
    if (connection.phase == Connection::Phase::over) return;
  }
  if (attempt >= 4) ask_if_alive(connection);
  // A host sends only a few refusals a second, which a hurry would use up.
  connection.resend_at =
      now + std::min<Duration>(std::max(kFirstHelloRetry, 2 * connection.round_trip) *
                                   (1 << std::min(attempt, 10U)),
                               kSlowestHelloRetry);
  if (connection.error != 0) connection.resend_at = now + kSlowestHelloRetry;
  watch(connection);
}

void NicTransport::on_unreachable(Connection& connection, int error, const char* cause, Time now) {
  connection.error = error;
  connection.cause = cause;
  if (connection.patience.waited(now, kLongestPauseInCall) >= kStartingGraceOnNic)
    end(connection, Fate::lost, error, cause);
}

void NicTransport::send_welcome(const Connection& connection, unsigned path) {
  Handshake welcome = handshake(PacketType::welcome, path);
  welcome.to_context = connection.name.context;
  welcome.nonce = connection.nonce;
  welcome.echo = connection.peer_nonce;
  send(welcome, connection.device_address);
}

void NicTransport::refuse(const Handshake& hello, const Address& locator, Refusal reason) {
  // It tells nothing of us, and bears no signature for a stranger to guess the key from.
  const Handshake refusal{.type = PacketType::refusal,
                          .refusal = reason,
                          .echo = hello.nonce,
                          .locator = WireAddress::of(device_->address())};
  device_state_.send(locator, hello.path, bytes_of(refusal));
}

void NicTransport::on_handshake(Bytes bytes, Time now) {
  Handshake packet;
  if (bytes.size() < sizeof packet) return;  // later versions may be longer, but not shorter
  packet = load<Handshake>(bytes.data());
  const auto address_in = [this](const WireAddress& wire) {
    return host_->format().parse(wire.bytes.data(), std::min<size_t>(wire.size, wire.bytes.size()));
  };
  const auto locator = address_in(packet.locator);
  if (!locator) return;
  if (packet.type == PacketType::refusal) return on_reply(packet, *locator, now);
  const bool same_version = packet.version == kProtocolVersion;
  if (!same_version || packet.signature != packet.signature_by(key_)) {
    if (packet.type == PacketType::hello)
      refuse(packet, *locator, same_version ? Refusal::key : Refusal::version);
    return;
  }
  if (packet.type != PacketType::hello && packet.type != PacketType::welcome &&
      packet.type != PacketType::reset) {
    return on_reply(packet, *locator, now);
  }

  // A sender can only be checked at its locator, so that must vouch for the name.
  const auto address = address_in(packet.from);
  if (!address || packet.from_context >= limits::kContexts || packet.nonce == 0 ||
      packet.largest_datagram < sizeof(Handshake) ||
      !(packet.from_context == 0 ? *address == *locator : device_->same_host(*address, *locator))) {
    return;
  }
  const ContextAddress from{*address, packet.from_context};
  if (packet.type == PacketType::hello) {
    on_hello(packet, from, *locator, now);
  } else {
    on_welcome(packet, from, *locator, now);
  }
}

uint64_t NicTransport::cookie_for(const Handshake& hello, const Connection* incumbent,
                                  Time now) const {
  const int64_t period = (now - born_ + kCookieLife) / kCookieLife;
  const bool established = incumbent && incumbent->phase != Connection::Phase::calling;
  const uint64_t present = established ? incumbent->peer_nonce : 0;
  return cookie_key_
      .sign({bytes_of(period), bytes_of(present), bytes_of(hello.nonce), bytes_of(hello.from),
             bytes_of(hello.from_context), bytes_of(hello.locator)})
      .words[0];
}

void NicTransport::on_hello(const Handshake& hello, const ContextAddress& from,
                            const Address& locator, Time now) {
  if (leaving_) return;
  if (hello.to_context >= contexts_.size()) return refuse(hello, locator, Refusal::context);
  const auto known = connections_.find(from);
  Connection* connection = known == connections_.end() ? nullptr : known->second.get();
  if (connection && connection->phase == Connection::Phase::over) return;  // it will ask again

  Handshake reply = handshake(PacketType::challenge, hello.path);
  reply.echo = hello.nonce;
  reply.echoed_age_us = echo_age_of(hello);
  if (hello.to_context != name_.context) {
    reply.type = PacketType::redirect;
    reply.locator = WireAddress::of(contexts_[hello.to_context]);
    send(reply, locator);
    return;
  }
  if (connection && connection->phase == Connection::Phase::established &&
      connection->peer_nonce == hello.nonce) {
    return send_welcome(*connection, hello.path);
  }
  reply.cookie = cookie_for(hello, connection, now);
  if (hello.cookie != reply.cookie &&
      hello.cookie != cookie_for(hello, connection, now - kCookieLife)) {
    send(reply, locator);
    return;
  }

  if (connection && connection->phase == Connection::Phase::established) {
    connection = supersede(*connection, hello, now);
  }
  if (!connection) {
    if (!host_->admits(from.address)) {
      return refuse(hello, locator, Refusal::resources);
    }
    connection = &add(from);
  }
  establish(*connection, hello, locator, now);
  if (connection->phase == Connection::Phase::established) send_welcome(*connection, hello.path);
}

/// Also for a reset.
void NicTransport::on_welcome(const Handshake& welcome, const ContextAddress& from,
                              const Address& locator, Time now) {
  const auto known = connections_.find(from);
  Connection* connection = known == connections_.end() ? nullptr : known->second.get();
  const bool ours = connection && connection->nonce == welcome.echo;
  const bool calling = ours && connection->phase == Connection::Phase::calling;
  const bool current = ours && !calling && connection->peer_nonce == welcome.nonce;
  if (welcome.type == PacketType::reset) {
    if (!current || connection->phase != Connection::Phase::established) return;
    if (supersede(*connection, welcome, now)) call(*connection, now);
  } else if (calling) {
    establish(*connection, welcome, locator, now);
  } else if (!current) {
    Handshake reset = handshake(PacketType::reset, welcome.path);
    reset.nonce = welcome.echo;
    reset.echo = welcome.nonce;
    send(reset, locator);
  }
}

/// A challenge, a redirect or a refusal.
void NicTransport::on_reply(const Handshake& reply, const Address& locator, Time now) {
  Connection* connection = find(reply.echo);
  if (!connection || connection->phase != Connection::Phase::calling) return;
  if (reply.type == PacketType::refusal) {
    const auto refused = [&](int error, const char* cause) {
      end(*connection, Fate::lost, error, cause);
    };
    switch (reply.refusal) {
      case Refusal::version: return refused(FI_EOPNOTSUPP, "its wire protocol has another version");
      case Refusal::key: return refused(FI_EACCES, "its authorisation key is not ours");
      case Refusal::context: return refused(FI_EINVAL, "it has no such context");
      default: return refused(FI_ECONNREFUSED, "it takes no more peers");
    }
  }
  if (reply.type == PacketType::redirect) {
    if (connection->device_address == locator ||
        !device_->same_host(connection->name.address, locator))
      return;
    connection->device_address = locator;
  } else if (reply.type != PacketType::challenge ||
             std::exchange(connection->cookie, reply.cookie) == reply.cookie) {
    return;
  }
  connection->path = reply.path;
  connection->error = 0;
  connection->attempts = 0;
  connection->round_trip = round_trip_of(reply, now - born_);
  send_hello(*connection, now, echo_age_of(reply));
}

void NicTransport::establish(Connection& connection, const Handshake& theirs,
                             const Address& locator, Time now) {
  const auto [low, high] = std::minmax(connection.nonce, theirs.nonce);
  const uint64_t id = key_.sign({bytes_of(low), bytes_of(high)}).words[0];
  if (!succeeds([&] {
        file_under(connection, id);
        if (!connection.session) host_->accepted(connection, connection.name);
      })) {
    return end(connection, Fate::replaced, FI_ENOMEM, "we are out of memory");
  }
  connection.phase = Connection::Phase::established;
  connection.peer_nonce = theirs.nonce;
  connection.peer_incarnation = theirs.incarnation;
  connection.device_address = locator;
  connection.error = 0;
  if (theirs.echoed_age_us != 0) connection.round_trip = round_trip_of(theirs, now - born_);
  connection.stream.establish(
      {id, std::min<size_t>(theirs.largest_datagram, device_->traits().sizes.front()),
       theirs.window, theirs.path, connection.round_trip},
      now);
  ask_if_alive(connection);
  host_->opened(connection, {theirs.incarnation, theirs.inject_size});
  if (!connection.send_hook.is_linked()) waiting_.push_back(connection);
}

/// The peer no longer knows this connection. Returns it, ready for a new handshake, if nothing is
/// lost by that; otherwise its operations fail, and it is gone.
Connection* NicTransport::supersede(Connection& connection, const Handshake& theirs, Time now) {
  // Bytes that were written after the new incarnation began cannot have been meant for the old
  // one, nor have reached it. Delay on the way only makes it seem younger.
  const Duration age(std::min<uint64_t>(theirs.age_ns, now.time_since_epoch() / 1ns));
  const Time born = theirs.incarnation != connection.peer_incarnation ? now - age : now;
  const bool all_for_the_new =
      theirs.incarnation != connection.peer_incarnation && connection.stream.unacked_since() > born;
  if (host_->restarted(connection, born, all_for_the_new)) {
    if (reader_) reader_->forget(connection);
    connection.nonce = random_word();
    return &connection;
  }
  end(connection, Fate::replaced, FI_ECONNRESET, "it has restarted, or given us up");
  bury(connection);
  return nullptr;
}

}  // namespace netshm::net
