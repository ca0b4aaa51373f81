#include "prov_efa_like/connections/handshake.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {
namespace {

using Refusal = Handshake::Refusal;

constexpr Duration kCookieLife = 8s;  // a cookie is accepted for up to twice that
constexpr Duration kPauseBetweenWarnings = 1s;
constexpr Ending kOutOfMemory{Fate::replaced, FI_ENOMEM, "we are out of memory"};

uint32_t own_features(bool encrypt, bool has_tcp) {
  return (encrypt ? Handshake::kEncrypts | (Aead::has_aes() ? Handshake::kHasAes : 0) : 0) |
         (has_tcp ? Handshake::kHasTcp : 0);
}

/// Whether the caller is the peer of `other`, and has come by another of our addresses.
bool is_same_peer(const ReceivedHandshake& hello, const Connection& other, const Device& device) {
  const PeerIdentity& peer = other.peer();
  if (peer.alias == hello.alias || peer.incarnation != hello.packet.incarnation) return false;
  return other.locator() == hello.route.remote ||
         (peer.unproven && hello.name_unproven() &&
          device.same_host(other.locator(), hello.route.remote));
}

/// `namesakes` are the connections whose peers have the caller's name. Returns the one that the
/// hello would open or replace, if any.
Connection* incumbent_for(const ReceivedHandshake& hello, std::span<Connection* const> namesakes) {
  Connection* unanswered_call = nullptr;
  for (Connection* each : namesakes) {
    if (each->peer().alias == hello.alias) return each;
    if (each->call() && each->call()->cookie() == 0) unanswered_call = each;
  }
  return unanswered_call;
}

/// Applies the rules of peer_identity.hpp to a hello with a valid cookie. Granting the name ends
/// the connections of its other holders, except the incumbent.
Verdict judge_claim(const ReceivedHandshake& hello, std::span<Connection* const> namesakes,
                    const Device& device, Time now) {
  const auto is_rival = [&](const Connection& other) {
    return other.is_established() && !is_same_peer(hello, other, device);
  };
  for (Connection* other : namesakes) {
    // A holder that has no TCP leaves its TCP port to anybody on its host.
    if (hello.link && is_rival(*other) && !other->peer().has_tcp) {
      if (const Verdict verdict = other->defend_name(now); verdict != Verdict::granted)
        return verdict;
    }
    if (!hello.name_unproven() && !hello.detour) continue;
    // Another incarnation has just answered our own call to that name, so the caller must wait.
    const Call* call = other->call();
    if (call && call->cookie() != 0 && call->challenger() != hello.packet.incarnation)
      return Verdict::undecided;
    // A caller that receives at the holder's own address has taken its place.
    if (!is_rival(*other) || (!hello.detour && other->locator() == hello.route.remote)) continue;
    if (const Verdict verdict = other->defend_name(now); verdict != Verdict::granted)
      return verdict;
  }
  const Connection* incumbent = incumbent_for(hello, namesakes);
  for (Connection* other : namesakes) {
    if (other != incumbent && is_rival(*other)) other->end_superseded(hello.packet.incarnation);
  }
  return Verdict::granted;
}

}  // namespace

Handshaker::Handshaker(const RailSet& rails, Schedule& schedule, ConnectionTable& connections,
                       const EndpointConfig& config, uint8_t context, std::vector<Address> contexts,
                       const Settings& settings, Duration keepalive_period)
    : rails_(rails),
      device_(*rails[0].device),
      links_(rails[0].state.links),
      schedule_(schedule),
      connections_(connections),
      context_(context),
      contexts_(std::move(contexts)),
      admission_(config.key, config.name.token(), settings),
      features_(own_features(settings.encrypt, rails.has_tcp())),
      writer_(rails_, admission_, config, context, features_, keepalive_period),
      detours_(rails_, admission_.is_public()) {
  if (!settings.encrypt) return;
  if (admission_.key().empty())
    fail(FI_EINVAL, "FI_NET_ENCRYPT needs a key: set FI_NET_AUTH_KEY, or auth_key in the hints");
  NETSHM_ASSERT(!device_.remote_reader());  // RDMA reads would bypass the cipher
  cipher_buffers_ = std::make_unique<PacketCipher::Buffers>(device_.traits());
  for (size_t i = 1; i < rails_.size(); ++i) cipher_buffers_->fit(rails_[i].device->traits());
}

void Handshaker::on_packet(DeviceState& rail, Bytes bytes, const Arrival& arrival, Time now) {
  auto received = ReceivedHandshake::parse(bytes, arrival, device_, schedule_.host().format());
  if (!received) return;
  const Handshake& packet = received->packet;
  if (packet.version == kProtocolVersion && packet.flags & Handshake::kDetour) {
    if (!detours_.is_allowed() || received->link || received->route.remote.empty()) return;
    received->detour = {&rail, std::exchange(received->route, {received->locator}).remote};
  } else if (&rail.device != &device_) {
    return;
  }
  if (packet.type == PacketType::refusal) return on_refusal(packet, now);
  if (packet.version != kProtocolVersion) {
    if (packet.type == PacketType::hello) writer_.refuse(*received, Refusal::version);
    return;
  }
  if (!authenticate(*received)) {
    // A detour may have been meant for another endpoint, whose caller must not give up.
    if ((packet.type == PacketType::hello || packet.type == PacketType::inquiry) &&
        !received->detour)
      refuse_stranger(*received, now);
    return;
  }
  if (received->link && packet.type == PacketType::hello) LinkTable::vouch_for(*received->link);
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

/// A stateless reply is signed as our question was, so it needs the connection that asked. Any
/// other packet is signed with a pass to us.
bool Handshaker::authenticate(ReceivedHandshake& received) {
  const Handshake& packet = received.packet;
  if (packet.type == PacketType::challenge || packet.type == PacketType::redirect) {
    const Connection* caller = call_answered_by(packet);
    return caller && received.authenticate(caller->call()->pass());
  }
  if (packet.type == PacketType::reset) {
    const Connection* inquirer = inquirer_answered_by(packet);
    return inquirer && received.authenticate(admission_.pass_to(inquirer->peer().token));
  }
  const std::optional<Pass> pass = admission_.expected(packet.credential);
  return pass && received.authenticate(*pass);
}

Connection* Handshaker::call_answered_by(const Handshake& reply) const {
  Connection* connection = connections_.find(reply.echo);
  return connection && connection->call() ? connection : nullptr;
}

Connection* Handshaker::inquirer_answered_by(const Handshake& reply) const {
  Connection* found = connections_.find(incoming_id_of(reply));
  return found && found->is_established() && found->nonce() == reply.echo ? found : nullptr;
}

// The caller.

void Handshaker::call(Connection& connection, Time now, Duration round_trip) {
  if (!succeeds([&] {
        const Pass pass = admission_.pass_to(connection.peer().token);
        connection.begin_call(std::make_unique<Call>(pass, round_trip, links_, now));
        connections_.set_ids(connection, connection.nonce(), connection.nonce());
      })) {
    return connection.end(kOutOfMemory);
  }
  send_hello(connection, now);
}

void Handshaker::send_hello(Connection& connection, Time now, uint32_t echoed_age_us) {
  NETSHM_ASSERT(connection.call());
  Call& call = *connection.call();
  if (const auto failure = call.check_timeouts(rails_[0].state.peer_timeout, now))
    return connection.end(*failure);
  const int error = writer_.hello(connection, detours_, echoed_age_us);
  if (error == ENETUNREACH || error == EHOSTUNREACH || error == EINVAL || error == EACCES) {
    if (const auto failure = call.on_unreachable(FI_EHOSTUNREACH, "there is no route to it", now))
      return connection.end(*failure);
  }
  if (call.meets_silence()) {
    connection.ask_if_alive();
    connection.note_silence(call.age());
  }
  call.on_hello_sent(rails_[0].state.retries, now);
  connection.watch();
}

void Handshaker::on_refusal(const Handshake& refusal, Time now) {
  // A refusal is not signed, so an established connection trusts it no more than an ICMP error.
  if (Connection* inquirer = inquirer_answered_by(refusal))
    return inquirer->on_port_unreachable(true, now);
  Connection* connection = call_answered_by(refusal);
  if (!connection) return;
  if (refusal.refusal == Refusal::is_public) {
    if (connection->call()->pass().credential != Credential::user_key) return;
    connection->call()->on_public_peer(admission_.pass_to(Token::none));
    return send_hello(*connection, now);
  }
  if (refusal.refusal == Refusal::tcp_only && links_) {
    if (!connection->call()->uses_datagrams()) return;
    connection->call()->on_reply(0, {}, true);
    return send_hello(*connection, now);
  }
  connection->end(connection->call()->on_refusal(refusal.refusal, admission_));
}

/// Takes a challenge or a redirect, and answers it with a new hello.
void Handshaker::on_challenge(const ReceivedHandshake& reply, Time now) {
  const Handshake& packet = reply.packet;
  Connection& connection = *call_answered_by(packet);
  const Route& route = connection.reachability.route();
  if (packet.type == PacketType::redirect) {
    if (route.remote == reply.locator || !device_.same_host(route.remote, reply.locator)) return;
    connection.reachability.set_route({reply.locator, route.local});
  } else {
    if (!connection.call()->on_challenge(packet.cookie, packet.incarnation)) return;
    const Address* local = reply.route.local;
    connection.reachability.on_challenge(local,
                                         reply.destination != (local ? *local : device_.address()));
  }
  connection.call()->on_reply(packet.path, writer_.round_trip_of(packet, now),
                              reply.link != nullptr, reply.detour);
  send_hello(connection, now, HandshakeWriter::echoed_age_of(packet));
}

void Handshaker::on_welcome(const ReceivedHandshake& welcome, Time now) {
  const Handshake& packet = welcome.packet;
  Connection* connection = call_answered_by(packet);
  if (!connection || !agrees_on_encryption(packet) ||
      !connection->may_lead_to(welcome.sender.address))
    return;
  Route route = connection->reachability.route();
  route.single_path = packet.flags & Handshake::kSinglePath;
  connection->reachability.set_route(route);
  establish(*connection, welcome, now);
}

// The listener.

void Handshaker::on_hello(const ReceivedHandshake& hello, Time now) {
  const Handshake& packet = hello.packet;
  if (!listening_ || hello.route.remote.empty()) return;
  // A detour may have been meant for another endpoint, which has this port on another address.
  if (hello.detour && hello.alias != 0) return;
  if (!hello.link && links_ && links_->is_forced) return writer_.refuse(hello, Refusal::tcp_only);
  if (packet.to_context >= contexts_.size()) return writer_.refuse(hello, Refusal::context);
  // Without this check, somebody could connect two endpoints by relaying a hello meant for a third.
  if (hello.alias != 0 && !device_.traits().wildcard)
    return writer_.refuse(hello, Refusal::address);
  if (packet.to_context != context_) {
    return writer_.redirect(hello,
                            device_.on_host_of(contexts_[packet.to_context], hello.destination));
  }
  std::vector<Connection*> namesakes = connections_.named(hello.sender);
  // If we are calling an earlier holder of the caller's port, this hello must not open that call.
  std::erase_if(namesakes, [&](const Connection* each) {
    return each->call() && !each->may_lead_to(hello.sender.address);
  });
  Connection* incumbent = incumbent_for(hello, namesakes);
  if (incumbent && incumbent->is_over()) return;  // the caller will ask again
  if (!incumbent || !incumbent->is_established() || incumbent->peer().nonce != packet.nonce) {
    if (check_cookie(hello, incumbent, now)) accept(hello, namesakes, now);
    return;
  }
  // Our welcome was lost, and the caller's NAT mapping may have changed since.
  const bool moved = incumbent->locator() != hello.route.remote;
  if ((moved || hello.link) && !check_cookie(hello, incumbent, now)) return;
  if (moved) incumbent->reachability.set_route({hello.route.remote, hello.route.local, true});
  writer_.welcome(*incumbent, hello);
  if (hello.link) incumbent->tunnel_over(*hello.link, now);
}

/// Sends a challenge unless the hello has a valid cookie.
bool Handshaker::check_cookie(const ReceivedHandshake& hello, const Connection* incumbent,
                              Time now) {
  const Handshake& packet = hello.packet;
  const uint64_t replaced = incumbent && !incumbent->call() ? incumbent->peer().nonce : 0;
  const Address& source = hello.detour ? hello.detour->remote : hello.route.remote;
  const auto cookie_of = [&](int64_t period) {
    return cookie_key_
        .sign({bytes_of(period), bytes_of(replaced), bytes_of(packet.nonce),
               bytes_of(packet.from_context), hello.sender.address.bytes(), hello.locator.bytes(),
               source.bytes(), hello.destination.bytes()})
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
  if (!agrees_on_encryption(hello.packet))
    return refuse_and_warn(hello, Refusal::encryption, kEncryptionDiffers, now);
  const Verdict verdict = judge_claim(hello, namesakes, device_, now);
  if (verdict == Verdict::undecided) return;
  if (verdict == Verdict::refused)
    return refuse_and_warn(hello, Refusal::name, "a living peer has that address", now);

  Connection* connection = incumbent_for(hello, namesakes);
  if (connection && !connection->call()) connection = supersede(*connection, hello, now);
  if (!connection) {
    if (!schedule_.host().admits(hello.sender.address))
      return writer_.refuse(hello, Refusal::resources);
    connection = &connections_.add(hello.sender);
  }
  const bool single_path = hello.name_unproven() || hello.alias != 0;
  connection->reachability.set_route({hello.route.remote, hello.route.local, single_path});
  establish(*connection, hello, now);
}

void Handshaker::refuse_and_warn(const ReceivedHandshake& question, Refusal reason, const char* why,
                                 Time now) {
  writer_.refuse(question, reason);
  if (now < next_warning_ || question.route.remote.empty()) return;
  next_warning_ = now + kPauseBetweenWarnings;
  const AddressFormat& format = schedule_.host().format();
  log::warn("peer {}, calling from {}, is refused: {}", format.to_text(question.sender.address),
            format.to_text(question.route.remote), why);
}

/// For a hello or an inquiry whose signature we cannot verify.
void Handshaker::refuse_stranger(const ReceivedHandshake& question, Time now) {
  const Credential credential = question.packet.credential;
  if (!admission_.key().empty()) {
    refuse_and_warn(question, Refusal::key,
                    "it lacks our authorisation key, or wants another endpoint", now);
  } else if (credential == Credential::token) {
    writer_.refuse(question, Refusal::token);  // the caller wants an earlier holder of our port
  } else if (credential == Credential::user_key && admission_.is_public()) {
    writer_.refuse(question, Refusal::is_public);  // the caller will try again without a key
  } else {
    refuse_and_warn(question, Refusal::user_key,
                    "it has neither our whole address nor our user's key; see FI_NET_USER_KEY",
                    now);
  }
}

// Both sides.

/// Each direction has its own id, and computing that takes the token of the direction's receiver.
/// Whoever takes over a dead peer's port thus learns no id from our packets that we would accept.
uint64_t Handshaker::id_of(uint64_t nonce, uint64_t other_nonce, Token receivers) const {
  const auto [low, high] = std::minmax(nonce, other_nonce);
  const auto hash = [&, low = low, high = high](Token token) {
    return admission_.key().sign({bytes_of(low), bytes_of(high), bytes_of(token)}).words[0];
  };
  // Each side derives first_offset() from an id's remainder, so both ids must have the same one.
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
      secret_of(connection.nonce(), theirs.nonce), secret_of(theirs.nonce, connection.nonce()),
      *cipher_buffers_);
}

void Handshaker::establish(Connection& connection, const ReceivedHandshake& theirs, Time now) {
  const Handshake& packet = theirs.packet;
  PeerIdentity peer = theirs.identity();
  peer.has_tcp = features_ & packet.features & Handshake::kHasTcp;
  const uint64_t nonce = connection.nonce();
  TransportHost& host = schedule_.host();
  std::unique_ptr<PacketCipher> cipher;
  if (!succeeds([&] {
        connections_.set_ids(connection, id_of(nonce, peer.nonce, admission_.token()),
                             id_of(nonce, peer.nonce, peer.token));
        cipher = cipher_for(connection, packet);
        if (!connection.session) host.accepted(connection, connection.name);
      })) {
    return connection.end(kOutOfMemory);
  }
  const bool we_called = connection.call() != nullptr;
  Duration round_trip = writer_.round_trip_of(packet, now);
  if (round_trip == 0s && we_called) round_trip = connection.call()->round_trip();
  const size_t largest = std::min<size_t>(packet.largest_datagram, device_.traits().sizes.front());
  connection.establish(peer, std::move(cipher), {largest, packet.window, packet.path, round_trip},
                       now);
  succeeds([&] {
    const std::vector<RailPair> pairs = rails_.pair_with(theirs, nonce < peer.nonce);
    connection.stream.add_subflows(pairs, packet.size, now);
    if (!theirs.detour && !theirs.name_unproven()) detours_.learn(theirs.locator, pairs);
  });
  if (packet.type == PacketType::hello) writer_.welcome(connection, theirs);
  if (theirs.link) connection.tunnel_over(*theirs.link, now);
  connection.reachability.on_established(
      we_called, packet.flags & Handshake::kBehindNat ? packet.keepalive_ms : 0, now);
  connection.ask_if_alive();
  host.opened(connection, {peer.incarnation, packet.inject_size, peer.token});
  schedule_.add_sender(connection);
}

void Handshaker::ask_if_known(Connection& connection) {
  writer_.inquiry(connection, detours_, connection.next_inquiry_path());
  connection.ask_if_alive();
}

void Handshaker::on_reset(const ReceivedHandshake& reset, Time now) {
  Connection* connection = inquirer_answered_by(reset.packet);
  // Any public endpoint signs a reset for an inquiry that is replayed to it, so we check the name.
  const ContextAddress::Hash hash;
  if (connection->peer().advertised == hash(reset.sender)) {
    if (supersede(*connection, reset, now)) call(*connection, now, connection->stream.round_trip());
  } else if (connection->peer().advertised != hash(connection->name)) {
    // We reach the peer through a forwarded port, and another endpoint answers there now. That
    // counts as an ICMP "port unreachable".
    connection->on_port_unreachable(true, now);
  }
}

/// The peer no longer knows this connection. If our unacknowledged bytes can go to its new
/// incarnation, returns the connection ready for a new handshake. Otherwise destroys it.
Connection* Handshaker::supersede(Connection& connection, const ReceivedHandshake& theirs,
                                  Time now) {
  NETSHM_ASSERT(connection.is_established());
  const Handshake& packet = theirs.packet;
  const bool restarted = packet.incarnation != connection.peer().incarnation;
  // Bytes that were written after the new incarnation began cannot have been meant for the old
  // one, nor have reached it. The packet's delay makes `born` late, so we never replay too much.
  const Duration age(std::min<uint64_t>(packet.age_ns, now.time_since_epoch() / 1ns));
  const Time born = restarted ? now - age : now;
  // Behind a NAT, the same name from another source may be another peer, and we cannot call back.
  const bool unproven = connection.peer().unproven;
  const bool same_place =
      packet.type == PacketType::reset
          ? !unproven
          : theirs.route.remote == connection.locator() || !(unproven || theirs.name_unproven());
  const bool may_replay = restarted && same_place && connection.stream.unacked_since() > born &&
                          connection.may_lead_to(theirs.sender.address);
  if (schedule_.host().restarted(connection, born, may_replay)) {
    connection.start_over();
    return &connection;
  }
  connection.end_superseded(packet.incarnation);
  connections_.remove(connection);
  return nullptr;
}

}  // namespace netshm::net
