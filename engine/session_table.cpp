#include "engine/session_table.hpp"
#include "core/monitor/monitor.hpp"

namespace netshm {
namespace {

// A client that dies while nothing waits for it goes unnoticed. So with more network sessions than
// this, each caller pays for a look at some others. A dead one takes about five looks to drop.
constexpr size_t kManySessions = 256;
constexpr int kChecksPerCaller = 12;
// More than most jobs have: the address vector is then a server's, which never removes a client.
constexpr size_t kSessionsOfServer = 16384;
constexpr size_t kMostStrangers = 65536;
constexpr uint8_t kMostReroutes = 3;  // for one incarnation

Session& session_of(PeerMember& member) { return static_cast<Session&>(member); }

void note_paths(Peer& peer) {
  peer.remote = !peer.sessions.empty() && std::ranges::none_of(peer.sessions, [](PeerMember& each) {
    return session_of(each).path().on_node;
  });
}

}  // namespace

// Routes. The transports are tried in their order, and the first that reaches the peer wins.

Session& SessionTable::choose_route(Peer& peer) {
  peer.route = connect(peer, progress_.transports());
  if (!peer.route) fail(FI_EHOSTUNREACH, "no path leads to {}", peer.to_text());
  return *peer.route;
}

Session* SessionTable::connect(Peer& peer, std::span<Transport* const> transports) {
  for (Transport* transport : transports) {
    for (auto each = peer.sessions.rbegin(); each != peer.sessions.rend(); ++each) {
      if (&session_of(*each).channel().transport == transport) return &session_of(*each);
    }
    if (!transport->traits.on_node && peers_.av()->is_behind_firewall(peer.names.index)) {
      fail(abi::kErrorFirewallAddress, "{} is behind a firewall, and has no connection to us",
           peer.to_text());
    }
    if (Channel* channel = transport->connect(peers_.listed_name(peer), peer.detour))
      return &attach(*channel, peer);
  }
  return nullptr;
}

Session& SessionTable::attach(Channel& channel, Peer& peer) {
  NETSHM_ASSERT(!channel.session);
  channel.session = new Session(parts_, channel, peer);
  sessions_.push_back(*channel.session);
  network_sessions_ += !channel.transport.traits.on_node;
  peer.sessions.push_back(*channel.session);
  note_paths(peer);
  return *channel.session;
}

void SessionTable::detach(Session& session) {
  Peer& peer = session.peer();
  if (peer.route == &session) peer.route = nullptr;
  network_sessions_ -= !session.path().on_node;
  session.channel().session = nullptr;
  delete &session;
  note_paths(peer);
}

size_t SessionTable::rank_of(const Session& session) const {
  const auto& all = progress_.transports();
  return std::ranges::find(all, &session.channel().transport) - all.begin();
}

/// Moves the requests of a route that has sent none yet to one of these transports, if any will do.
bool SessionTable::move_route(Session& from, std::span<Transport* const> transports) noexcept {
  Session* to = nullptr;
  succeeds([&] { to = connect(from.peer(), transports); });
  if (!to) return false;
  to->sender.take_requests(from.sender);
  from.peer().route = to;
  return true;
}

/// Drops a route that may not be the best one, once nothing is under way on it: the next request
/// can then choose anew without overtaking any. Returns whether to try again later.
bool SessionTable::reroute_if_idle(Session& session) {
  Peer& peer = session.peer();
  if (!peer.may_reroute || peer.route != &session) return false;
  if (rank_of(session) > 0 && (!session.is_open() || !session.outstanding.is_drained()))
    return true;
  peer.may_reroute = false;
  if (rank_of(session) > 0 && peer.reroutes++ < kMostReroutes) peer.route = nullptr;
  return false;
}

// What the transports report.

bool SessionTable::admits(const Address& peer) {
  if (network_sessions_ > kManySessions) check_idle_sessions();
  if (peers_.strangers() < kMostStrangers || peers_.av()->names_of(peer).index != FI_ADDR_NOTAVAIL)
    return true;
  strangers_warning_.warn(
      "the limit on callers that are not in the address vector is reached: {}; insert their "
      "addresses",
      kMostStrangers);
  return false;
}

void SessionTable::accepted(Channel& channel, const ContextAddress& name) {
  Peer& peer = peers_.obtain(name);
  try {
    attach(channel, peer);
  } catch (const std::exception&) {
    peers_.release_if_unused(peer);
    throw;
  }
  if (peers_.av()->shared()) progress_.start_timer(ProgressHandler::Timer::keepalive);
}

void SessionTable::opened(Channel& channel, const PeerInfo& info) noexcept {
  Session& session = *channel.session;
  Peer& peer = session.peer();
  if (info.incarnation != peer.info.incarnation) {
    peer.known_since = progress_.now();
    peer.reroutes = 0;
  }
  peer.info = info;
  if (info.token != peer.name.address.token()) {
    peer.name.address = peer.name.address.with_token(info.token);
    succeeds([&] { peers_.refresh(peer); });  // its entry may have got another token meanwhile
  }
  peer.departed = false;
  session.open(info.incarnation);
  if (!session.path().on_node && monitor::is_open())
    succeeds([&] {
      monitor::tell("contact", monitor::Often::once, "peer={}",
                    peer.format->to_text(peer.name.address));
    });
  if (peer.route != &session || rank_of(session) == 0) return;

  // The peer may not have been up when the better paths were tried, and now it is.
  if (!session.outstanding.has_started_any()) {
    move_route(session, std::span(progress_.transports()).first(rank_of(session)));
  } else {
    peer.may_reroute = true;
    progress_.start_timer(ProgressHandler::Timer::keepalive);
  }
}

void SessionTable::acknowledged(Channel& channel, uint64_t position) noexcept {
  channel.session->outstanding.on_acknowledged(position);
}

bool SessionTable::restarted(Channel& channel, Time born, bool may_replay) noexcept {
  const Peer& peer = channel.session->peer();
  fail_receives(peer, born, peer.failure(FI_ECONNRESET, "it has restarted, or given us up"));
  return may_replay && channel.session->replay();
}

void SessionTable::refused(Channel& channel, int error, const char* cause) noexcept {
  Session& session = *channel.session;
  NETSHM_ASSERT(!session.is_open());
  Peer& peer = session.peer();
  const auto others = std::span(progress_.transports()).subspan(rank_of(session) + 1);
  if (peer.route != &session || !move_route(session, others)) {
    return closed(channel, Fate::lost, error, cause);
  }
  succeeds([&] { log::info("{} is not on shared memory: {}", peer.to_text(), cause); });
  peer.detour = cause;
  peer.may_reroute |= error == FI_ENOMEM || error == FI_ETIMEDOUT;  // temporary causes
  detach(session);
}

void SessionTable::closed(Channel& channel, Fate fate, int error, std::string_view cause) noexcept {
  Session& session = *channel.session;
  Peer& peer = session.peer();
  const uint64_t incarnation = session.incarnation();
  const Failure failure = peer.failure(error, cause);
  if (fate == Fate::lost || (!session.outstanding.all().empty() && !cause.empty())) {
    log::warn("{}", failure.text());
  }
  if (fate == Fate::lost && monitor::is_open()) {
    succeeds([&] {
      monitor::tell("lost", monitor::Often::sparingly, "error={} peer={} text={}", error,
                    peer.format->to_text(peer.name.address), cause);
    });
  }
  if (session.close(failure)) note_loss(failure);
  detach(session);

  if (fate == Fate::lost) on_lost(peer, incarnation, failure);
  if (fate == Fate::departed && incarnation == peer.info.incarnation) {
    peer.departed = true;
    // Keepalive probes context 0 of a directed receive's source. Unless that context counts as
    // departed too, it would be called, found dead, and the receive would fail.
    if (peer.name.context != 0 && !peer.stranger()) {
      succeeds([&] { peers_.obtain({peer.name.address}).departed = true; });
    }
  }
  endings_ = true;
  progress_.mark_busy();
  peers_.release_if_unused(peer);
}

/// One channel to the peer is lost. `incarnation` is 0 if it never opened.
void SessionTable::on_lost(Peer& peer, uint64_t incarnation, const Failure& failure) {
  if (incarnation == 0) {
    if (peer.sessions.empty()) fail_receives(peer, kNever, failure);
    return;
  }
  // The receives fail with the last channel, as the others may still hold what the peer has sent.
  bool last = true;
  for (PeerMember& other : peer.sessions) {
    if (session_of(other).incarnation() != incarnation) continue;
    session_of(other).channel().abort(failure.error, "it is gone, as its other channel has shown");
    last = false;
  }
  if (!last || peer.departed) return;
  fail_receives(peer, incarnation == peer.info.incarnation ? kNever : peer.known_since, failure);
}

void SessionTable::fail_receives(const Peer& peer, Time posted_before, const Failure& failure) {
  if (!peer.stranger())
    parts_.matcher.queue().fail_directed(peer.names.index, posted_before, failure);
}

void SessionTable::close_all() {
  while (!sessions_.empty()) closed(sessions_.front().channel(), Fate::replaced, FI_ESHUTDOWN, {});
}

void SessionTable::note_loss(const Failure& failure) {
  // The first two say that the peer is gone: its endpoint is closed, or its process has ended. The
  // last ends our own close, whose drain has already reported what it gave up.
  const int error = failure.error;
  if (error == FI_ECONNRESET || error == FI_ECONNREFUSED || error == FI_ESHUTDOWN) return;
  log::warn("what counted as sent may be lost: {}", failure.text());
  if (loss_ == 0) loss_ = error;
}

// Keepalive.

bool SessionTable::keepalive() {
  bool again = false;
  if (peers_.av()->shared() && !progress_.has_foreign_owner) {
    peers_.for_each([this](Peer& peer) { refresh(peer); });
    again = peers_.strangers() > 0;
  }
  std::vector<Peer*> awaited;
  // A foreign owner has the receives.
  if (!progress_.has_foreign_owner) again |= list_awaited_sources(awaited);
  for (Session& session : sessions_) {
    again |= reroute_if_idle(session);
    if (!session.waits_for_peer()) continue;
    again = true;
    session.sender.on_keepalive();
    awaited.push_back(&session.peer());
  }
  // A probe within the host costs next to nothing.
  const auto is_local = [](const Peer* peer) { return !peer->remote && !peer->sessions.empty(); };
  probes_.begin_round(std::ranges::count_if(awaited, std::not_fn(is_local)));
  for (Peer* peer : awaited) {
    if (is_local(peer) || probes_.takes(peer->probed_in)) probe(*peer);
  }
  return again;
}

/// Adds the peers that directed receives wait for. Returns whether there may be any.
bool SessionTable::list_awaited_sources(std::vector<Peer*>& awaited) {
  ReceiveQueue& queue = parts_.matcher.queue();
  const auto sources = queue.awaited_sources();
  if (!sources) return false;
  for (const fi_addr_t source : *sources) {
    Peer* peer = peers_.resolve(source);
    if (!peer) continue;
    if (peer->departed) {
      // An application may expect a peer that left properly to come back. A collective may not.
      if (queue.of(Kind::collective).find_directed(source))
        queue.fail_collective(source, peer->failure(FI_ECONNRESET, "it closed its endpoint"));
    } else if (!peer->sessions.empty() || !peers_.av()->is_behind_firewall(peer->names.index)) {
      awaited.push_back(peer);  // one behind a firewall cannot be called, so we wait for its call
    }
  }
  return true;
}

void SessionTable::probe(Peer& peer) {
  if (peer.sessions.empty()) succeeds([&] { route_to(peer); });
  for (PeerMember& each : peer.sessions) session_of(each).channel().probe();
}

/// The sessions take turns, by moving to the end of their list.
void SessionTable::check_idle_sessions() {
  for (int checks = 0; checks < kChecksPerCaller; ++checks) {
    Session& session = sessions_.front();
    sessions_.splice(sessions_.end(), sessions_, sessions_.begin());
    const bool is_client = session.peer().stranger() || network_sessions_ > kSessionsOfServer;
    if (!session.path().on_node) session.channel().check_idle(is_client);
  }
}

// The address vector.

Peer* SessionTable::resolve(fi_addr_t address) {
  Peer* peer = peers_.resolve(address);
  if (!peer || !peers_.av()->shared()) return peer;
  refresh(*peer);
  return peers_.resolve(address);  // again, as delivering its messages may have released it
}

void SessionTable::refresh(Peer& peer) {
  if (peers_.refresh(peer) && peer.unexpected > 0) parts_.matcher.queue().sources_changed();
}

void SessionTable::on_address_changed(const Address& address) {
  for (uint8_t context = 0; context < peers_.contexts(); ++context) {
    const ContextAddress place{address, context};
    bool has_messages = false;
    peers_.for_each_at(
        place, [&](Peer& peer) { has_messages |= peers_.refresh(peer) && peer.unexpected > 0; });
    if (has_messages) parts_.matcher.queue().sources_changed();  // this may release peers
    peers_.for_each_at(place, [this](Peer& peer) { peers_.release_if_unused(peer); });
  }
}

}  // namespace netshm
