#include "prov_efa_like/connections/handshake.hpp"

#include "core/base/assert.hpp"
#include "prov_efa_like/connections/name_claims.hpp"

namespace netshm::net {
namespace {

using Phase = Connection::Phase;
using Refusal = Handshake::Refusal;

constexpr Duration kCookieLife = 8s;  // and up to twice that
constexpr Duration kFirstHelloRetry = 1ms;
constexpr Duration kSlowestHelloRetry = 100ms;
constexpr Duration kLongestPauseInCall = kSlowestHelloRetry + 50ms;  // if we run at all
// A peer whose port is closed has this long to start.
constexpr Duration kStartingGraceOnNic = 300ms;
// If later hellos draw no ICMP error, it may have started and they were lost, or its host may be
// limiting the rate of its errors.
constexpr Duration kPatienceAfterIcmpError = 700ms;

uint32_t own_features(bool encrypt) {
  return encrypt ? Handshake::kEncrypts | (Aead::has_aes() ? Handshake::kHasAes : 0) : 0;
}

}  // namespace

Handshaker::Handshaker(const Parts& parts, const EndpointConfig& config, uint8_t context,
                       std::vector<Address> contexts, const Settings& settings)
    : rails_(parts.rails),
      device_state_(rails_[0].state),
      device_(device_state_.device),
      schedule_(parts.schedule),
      connections_(parts.connections),
      reachability_(parts.reachability),
      context_(context),
      contexts_(std::move(contexts)),
      admission_(config.key, config.name.token(), settings),
      features_(own_features(settings.encrypt)),
      writer_(rails_, config, context, features_, reachability_.keepalive_period()) {
  if (!settings.encrypt) return;
  if (admission_.key().empty())
    fail(FI_EINVAL, "FI_NET_ENCRYPT needs a key: set FI_NET_AUTH_KEY, or auth_key in the hints");
  NETSHM_ASSERT(!device_.remote_reader());  // its bytes would bypass the cipher
  cipher_buffers_ = std::make_unique<PacketCipher::Buffers>(device_.traits());
  for (size_t i = 1; i < rails_.size(); ++i) cipher_buffers_->fit(rails_[i].device->traits());
}

void Handshaker::on_packet(Bytes bytes, const Arrival& arrival, Time now) {
  auto received = ReceivedHandshake::parse(bytes, arrival, device_, schedule_.host().format());
  if (!received) return;
  const Handshake& packet = received->packet;
  if (packet.type == PacketType::refusal) return on_refusal(packet, now);
  if (packet.version != kProtocolVersion) {
    if (packet.type == PacketType::hello) writer_.refuse(*received, Refusal::version);
    return;
  }
  if (!authenticate(*received)) {
    if (packet.type == PacketType::hello || packet.type == PacketType::inquiry)
      refusals_.refuse_stranger(*received, now);
    return;
  }
  switch (packet.type) {
    case PacketType::hello: return on_hello(*received, now);
    case PacketType::challenge:
    case PacketType::redirect: return on_challenge(*received, now);
    case PacketType::welcome: return on_welcome(*received, now);
    case PacketType::reset: return on_reset(*received, now);
    case PacketType::inquiry:
      if (!call_answered_by(packet) && !connections_.find(incoming_id_of(packet)))
        writer_.reset(*received);
      return;
    default: return;
  }
}

/// A reply that keeps no state is signed as our question was, and needs the connection that asked.
/// Any other packet is signed with a pass to us.
bool Handshaker::authenticate(ReceivedHandshake& received) {
  const Handshake& packet = received.packet;
  const Connection* asker = nullptr;
  switch (packet.type) {
    case PacketType::challenge:
    case PacketType::redirect: asker = call_answered_by(packet); break;
    case PacketType::reset: asker = connection_meant_by(packet); break;
    default: {
      const std::optional<Pass> pass = admission_.expected(packet.credential);
      return pass && received.authenticate(*pass);
    }
  }
  return asker && received.authenticate(asker->pass);
}

Connection* Handshaker::call_answered_by(const Handshake& reply) const {
  Connection* connection = connections_.find(reply.echo);
  return connection && connection->phase == Phase::calling ? connection : nullptr;
}

/// For the reply to an inquiry.
Connection* Handshaker::connection_meant_by(const Handshake& reply) const {
  Connection* connection = connections_.find(incoming_id_of(reply));
  return connection && connection->phase == Phase::established && connection->nonce == reply.echo
             ? connection
             : nullptr;
}

// The caller.

void Handshaker::call(Connection& connection, Time now) {
  connection.phase = Phase::calling;
  connection.route = {connection.name.address};
  connection.identity = {};
  connection.reach = {};
  connection.patience = Patience(now);
  connection.cookie = connection.attempts = 0;
  if (!succeeds([&] {
        connection.pass = admission_.pass_to(connection.peer_token);
        connections_.set_ids(connection, connection.nonce, connection.nonce);
      })) {
    return connection.end(Fate::replaced, FI_ENOMEM, "we are out of memory");
  }
  send_hello(connection, now, 0);
}

void Handshaker::send_hello(Connection& connection, Time now, uint32_t echoed_age_us) {
  NETSHM_ASSERT(connection.phase == Phase::calling);
  const Duration waited = connection.patience.waited(now, kLongestPauseInCall);
  if (connection.error != 0 && waited >= kPatienceAfterIcmpError)
    return connection.end(Fate::lost, connection.error, connection.cause);
  if (device_state_.peer_timeout > 0s && waited >= device_state_.peer_timeout &&
      connection.attempts >= 4) {
    return connection.end(Fate::lost, FI_ETIMEDOUT, "it did not answer within FI_NET_PEER_TIMEOUT");
  }
  // After some silence every other hello tries another path. Only the first hears ICMP errors.
  const uint32_t attempt = connection.attempts++;
  const unsigned path = attempt >= 4 && attempt % 2 ? attempt / 2 : connection.path;
  const int error = writer_.hello(connection, path, echoed_age_us);
  if (error == ENETUNREACH || error == EHOSTUNREACH || error == EINVAL || error == EACCES) {
    on_unreachable(connection, FI_EHOSTUNREACH, "there is no route to it", now);
    if (connection.phase == Phase::over) return;
  }
  if (attempt >= 4) connection.ask_if_alive();
  const Duration backoff =
      std::max(kFirstHelloRetry, 2 * connection.round_trip) * (1 << std::min(attempt, 10U));
  // A host sends only a few ICMP errors a second, and quick retries would use them up.
  connection.resend_at =
      now + (connection.error != 0 ? kSlowestHelloRetry : std::min(backoff, kSlowestHelloRetry));
  connection.watch();
}

void Handshaker::on_unreachable(Connection& connection, int error, const char* cause, Time now) {
  connection.error = error;
  connection.cause = cause;
  if (connection.patience.waited(now, kLongestPauseInCall) >= kStartingGraceOnNic)
    connection.end(Fate::lost, error, cause);
}

void Handshaker::on_refusal(const Handshake& refusal, Time now) {
  // It is not signed, so it is believed as far as an ICMP error is.
  if (Connection* established = connection_meant_by(refusal))
    return Reachability::on_port_unreachable(*established, now);
  Connection* connection = call_answered_by(refusal);
  if (!connection) return;
  if (refusal.refusal == Refusal::is_public) {
    if (connection->pass.credential != Credential::user_key) return;
    connection->pass = admission_.pass_to(Token::none);
    return send_hello(*connection, now, 0);
  }
  const auto [error, cause] = refusals_.error_for(refusal.refusal);
  connection->end(Fate::lost, error, cause);
}

/// Also for a redirect.
void Handshaker::on_challenge(const ReceivedHandshake& reply, Time now) {
  const Handshake& packet = reply.packet;
  Connection* connection = call_answered_by(packet);
  Route& route = connection->route;
  if (packet.type == PacketType::redirect) {
    if (route.remote == reply.locator || !device_.same_host(route.remote, reply.locator)) return;
    route.remote = reply.locator;
  } else {
    if (std::exchange(connection->cookie, packet.cookie) == packet.cookie) return;
    connection->peer_incarnation = packet.incarnation;
    route.local = reply.route.local;
    connection->reach.behind_nat =
        reply.destination != (route.local ? *route.local : device_.address());
  }
  connection->path = packet.path;
  connection->error = 0;
  connection->attempts = 0;
  connection->round_trip = writer_.round_trip_of(packet, now);
  send_hello(*connection, now, HandshakeWriter::echoed_age_of(packet));
}

void Handshaker::on_welcome(const ReceivedHandshake& welcome, Time now) {
  const Handshake& packet = welcome.packet;
  Connection* connection = call_answered_by(packet);
  if (!connection || !agrees_on_encryption(packet) ||
      !connection->may_lead_to(welcome.sender.address))
    return;
  connection->route.single_path = packet.flags & Handshake::kSinglePath;
  establish(*connection, welcome, true, now);
}

// The listener.

void Handshaker::on_hello(const ReceivedHandshake& hello, Time now) {
  const Handshake& packet = hello.packet;
  if (!listening_ || hello.route.remote.empty()) return;
  if (packet.to_context >= contexts_.size()) return writer_.refuse(hello, Refusal::context);
  // Otherwise whoever carries a hello to the wrong endpoint could connect the two.
  if (hello.alias != 0 && !device_.traits().wildcard)
    return writer_.refuse(hello, Refusal::address);
  if (packet.to_context != context_) {
    return writer_.redirect(hello,
                            device_.on_host_of(contexts_[packet.to_context], hello.destination));
  }
  std::vector<Connection*> namesakes = connections_.named(hello.sender);
  // Our call to an earlier holder of the caller's port is not answered by this, and will be
  // refused.
  std::erase_if(namesakes, [&](const Connection* each) {
    return each->phase == Phase::calling && !each->may_lead_to(hello.sender.address);
  });
  Connection* incumbent = incumbent_for(hello, namesakes);
  if (incumbent && incumbent->phase == Phase::over) return;  // the caller will ask again
  if (!incumbent || incumbent->phase != Phase::established ||
      incumbent->peer_nonce != packet.nonce) {
    if (check_cookie(hello, incumbent, now)) accept(hello, namesakes, now);
    return;
  }
  // Our welcome was lost, and the caller's mapping may have changed since.
  if (incumbent->route.remote != hello.route.remote) {
    if (!check_cookie(hello, incumbent, now)) return;
    incumbent->route = {hello.route.remote, hello.route.local, true};
  }
  writer_.welcome(*incumbent, packet.path);
}

/// Sends a challenge unless the hello has a valid cookie.
bool Handshaker::check_cookie(const ReceivedHandshake& hello, const Connection* incumbent,
                              Time now) {
  const Handshake& packet = hello.packet;
  const bool established = incumbent && incumbent->phase != Phase::calling;
  const uint64_t replaced = established ? incumbent->peer_nonce : 0;
  const auto cookie_of = [&](int64_t period) {
    return cookie_key_
        .sign({bytes_of(period), bytes_of(replaced), bytes_of(packet.nonce),
               bytes_of(packet.from_context), hello.sender.address.bytes(), hello.locator.bytes(),
               hello.route.remote.bytes(), hello.destination.bytes()})
        .words[0];
  };
  const int64_t period = writer_.age(now) / kCookieLife;
  const uint64_t cookie = cookie_of(period);
  if (packet.cookie == cookie || packet.cookie == cookie_of(period - 1)) return true;
  writer_.challenge(hello, cookie);
  return false;
}

void Handshaker::accept(const ReceivedHandshake& hello, std::span<Connection* const> namesakes,
                        Time now) {
  if (!agrees_on_encryption(hello.packet)) {
    return refusals_.refuse(hello, Refusal::encryption,
                            refusals_.error_for(Refusal::encryption).second, now);
  }
  const Verdict verdict = judge_claim(hello, namesakes, device_, now);
  if (verdict == Verdict::undecided) return;
  if (verdict == Verdict::refused)
    return refusals_.refuse(hello, Refusal::name, "a living peer has that address", now);

  Connection* connection = incumbent_for(hello, namesakes);
  const bool we_called = connection && connection->phase == Phase::calling;
  if (connection && !we_called) connection = supersede(*connection, hello, now);
  if (!connection) {
    if (!schedule_.host().admits(hello.sender.address))
      return writer_.refuse(hello, Refusal::resources);
    connection = &connections_.add(hello.sender);
  }
  connection->route = hello.route;
  connection->route.single_path = hello.name_unproven() || hello.alias != 0;
  connection->identity = {.alias = hello.alias, .unproven = hello.name_unproven()};
  establish(*connection, hello, we_called, now);
}

// Both.

/// Each direction has its own id, which only those can compute who have its receiver's token. So
/// whoever takes a dead peer's port learns from our packets nothing that we would accept.
uint64_t Handshaker::id_of(uint64_t nonce, uint64_t other_nonce, Token receivers) const {
  const auto [low, high] = std::minmax(nonce, other_nonce);
  const auto hash = [&, low = low, high = high](Token token) {
    return admission_.key().sign({bytes_of(low), bytes_of(high), bytes_of(token)}).words[0];
  };
  // Both ids give the same first_offset().
  return hash(receivers) / kFirstOffsets * kFirstOffsets + hash(Token::none) % kFirstOffsets;
}

bool Handshaker::agrees_on_encryption(const Handshake& theirs) const {
  return ((theirs.features ^ features_) & Handshake::kEncrypts) == 0;
}

std::unique_ptr<PacketCipher> Handshaker::cipher_for(const Connection& connection,
                                                     const Handshake& theirs) {
  if (!cipher_buffers_) return nullptr;
  const auto secret_of = [this](uint64_t senders_nonce, uint64_t receivers_nonce) {
    return admission_.key().derive({bytes_of(senders_nonce), bytes_of(receivers_nonce)});
  };
  const bool aes = features_ & theirs.features & Handshake::kHasAes;
  return std::make_unique<PacketCipher>(
      aes ? Aead::Algorithm::aes256_gcm : Aead::Algorithm::chacha20_poly1305,
      secret_of(connection.nonce, theirs.nonce), secret_of(theirs.nonce, connection.nonce),
      *cipher_buffers_);
}

void Handshaker::establish(Connection& connection, const ReceivedHandshake& theirs, bool we_called,
                           Time now) {
  const Handshake& packet = theirs.packet;
  TransportHost& host = schedule_.host();
  const Token peer_token = theirs.sender.address.token();
  if (!succeeds([&] {
        connections_.set_ids(connection, id_of(connection.nonce, packet.nonce, admission_.token()),
                             id_of(connection.nonce, packet.nonce, peer_token));
        connection.cipher = cipher_for(connection, packet);
        if (!connection.session) host.accepted(connection, connection.name);
      })) {
    return connection.end(Fate::replaced, FI_ENOMEM, "we are out of memory");
  }
  connection.phase = Phase::established;
  connection.peer_token = peer_token;
  connection.pass = admission_.pass_to(peer_token);
  connection.peer_nonce = packet.nonce;
  connection.peer_incarnation = packet.incarnation;
  connection.identity.advertised = ContextAddress::Hash()(theirs.sender);
  connection.reach = {
      .behind_nat = we_called && connection.reach.behind_nat,
      .peer_nat_ms = packet.flags & Handshake::kBehindNat ? packet.keepalive_ms : 0};
  connection.error = 0;
  if (packet.echoed_age_us != 0) connection.round_trip = writer_.round_trip_of(packet, now);
  connection.stream.establish(
      connection.outgoing_id,
      {std::min<size_t>(packet.largest_datagram, device_.traits().sizes.front()), packet.window,
       packet.path, connection.round_trip, connection.cipher.get()},
      now);
  succeeds([&] {
    connection.stream.add_subflows(rails_.pair_with(theirs, connection.nonce < packet.nonce),
                                   packet.size, now);
  });
  if (packet.type == PacketType::hello) writer_.welcome(connection, packet.path);
  reachability_.on_established(connection, we_called, now);
  connection.ask_if_alive();
  host.opened(connection, {packet.incarnation, packet.inject_size, peer_token});
  schedule_.add_sender(connection);
}

void Handshaker::ask_if_known(Connection& connection) {
  writer_.inquiry(connection, connection.attempts++);
  connection.ask_if_alive();
}

void Handshaker::on_reset(const ReceivedHandshake& reset, Time now) {
  Connection* connection = connection_meant_by(reset.packet);
  // Any public endpoint signs a reset for an inquiry that is replayed to it, so the name counts.
  const ContextAddress::Hash hash;
  if (connection->identity.advertised == hash(reset.sender)) {
    if (supersede(*connection, reset, now)) call(*connection, now);
  } else if (connection->identity.advertised != hash(connection->name)) {
    // A forwarded port may lead to a new endpoint. That is believed as far as an ICMP error is.
    Reachability::on_port_unreachable(*connection, now);
  }
}

/// The peer no longer knows this connection. Returns it, ready for a new handshake, if nothing is
/// lost by that; otherwise its operations fail, and it is gone.
Connection* Handshaker::supersede(Connection& connection, const ReceivedHandshake& theirs,
                                  Time now) {
  NETSHM_ASSERT(connection.phase == Phase::established);
  const Handshake& packet = theirs.packet;
  const bool restarted = packet.incarnation != connection.peer_incarnation;
  // Bytes that were written after the new incarnation began cannot have been meant for the old
  // one, nor have reached it. Delay on the way only makes it seem younger.
  const Duration age(std::min<uint64_t>(packet.age_ns, now.time_since_epoch() / 1ns));
  const Time born = restarted ? now - age : now;
  // Behind a NAT, the same name from another source may be another peer, and we cannot call back.
  const bool same_place = packet.type == PacketType::reset
                              ? !connection.identity.unproven
                              : theirs.route.remote == connection.route.remote ||
                                    !(connection.identity.unproven || theirs.name_unproven());
  const bool may_replay = restarted && same_place && connection.stream.unacked_since() > born &&
                          connection.may_lead_to(theirs.sender.address);
  if (schedule_.host().restarted(connection, born, may_replay)) {
    if (RemoteReader* reader = device_.remote_reader()) reader->forget(connection);
    connection.nonce = random_word();
    return &connection;
  }
  connection.end_superseded(packet.incarnation);
  connections_.remove(connection);
  return nullptr;
}

}  // namespace netshm::net
