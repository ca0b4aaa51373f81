#include "prov_shm/transport.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

namespace netshm::shm {
namespace {

constexpr Duration kRetryPeriod = 2ms;
constexpr Duration kLongestRetryPeriod = 100ms;
// Handshakes are checked every 100 ms, and silent peers every 200 ms. In a longer gap this process
// did not run, so that time does not count against the peer.
constexpr Duration kLongestLook = 250ms;
// Without a NIC, a peer that does not listen yet has this long to start.
constexpr Duration kStartingGrace = 300ms;
constexpr int kMostMessagesPerEvent = 64;

constexpr const char* kNobodyThere = "it is on another host, is gone, or forbids shared memory";

/// Hundreds of processes that retry briskly would take the cores from those that they wait for.
Duration retry_period(Duration waited) {
  return std::clamp<Duration>(waited / 8, kRetryPeriod, kLongestRetryPeriod);
}

/// For a socket that has hung up: whether its other end is still open, so that the peer lives.
bool is_half_closed(const Descriptor& socket) {
  pollfd state{.fd = socket.get()};
  return uncancellably(poll, &state, 1, 0) == 0;
}

/// With no descriptor left, a caller cannot even be turned away, so the process keeps one spare.
/// Returns whether a caller of `listener`, if that is given, was hung up on.
bool use_spare_descriptor(const Descriptor* listener) {
  struct Spare {
    std::mutex mutex;
    Descriptor descriptor;
  };
  auto& [mutex, spare] = per_process<Spare>();
  const std::lock_guard guard(mutex);
  bool turned_away = false;
  if (listener) {
    spare = {};
    turned_away = !!unix_socket::accept_from(*listener);
  }
  if (!spare)
    spare = Descriptor::open([] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  return turned_away;
}

}  // namespace

ShmTransport::Connection::Connection(ShmTransport& transport)
    : Link(transport, transport.memory_), owner(transport), handshake(*this, transport.identity_) {}

void ShmTransport::Connection::note_sign_of_life() {
  silence = Patience(Clock::now());
  pinged_at.reset();
}

/// A dead peer hangs up, so this is only for a peer that is stopped. Pings are rare, as each wakes
/// the peer's progress thread.
void ShmTransport::Connection::probe() noexcept {
  const Duration timeout = owner.peer_timeout_;
  if (state != State::open || timeout == 0s) return;
  const uint32_t position = inbox.ring.tail();
  if (std::exchange(position_at_probe, position) != position) return note_sign_of_life();
  const Duration silent = silence.waited(Clock::now(), kLongestLook);
  if (!pinged_at && silent >= timeout / 4) {
    if (send_control(socket, {.type = ControlMessage::Type::ping}) != ENOMEM) pinged_at = silent;
  } else if (pinged_at && silent >= std::max(timeout, *pinged_at + timeout / 2)) {
    abort(FI_ETIMEDOUT, "it has been silent for FI_NET_PEER_TIMEOUT");
  }
}

void ShmTransport::Connection::wake_peer() noexcept {
  if (state == State::open) send_control(socket, {.type = ControlMessage::Type::wake});
}

ShmTransport::ShmTransport(const EndpointConfig& config, uint8_t context, const Settings& settings)
    : Transport({.on_node = true, .completes_on_write = true, .polls_for_free = true}),
      single_copy_(layout(), hint, !settings.shm_disable_cma),
      grants_(memory_.segment, settings),
      rings_(memory_.segment, single_copy_, grants_, hint),
      identity_{{config.name, context},
                {config.key, config.name.token(), settings},
                config.has_fallback,
                {config.incarnation, config.inject_size},
                memory_,
                rings_},
      has_fallback_(config.has_fallback),
      peer_timeout_(settings.peer_timeout),
      maps_regions_(settings.shm_map_regions),
      listener_(unix_socket::listen_at(listener_name(identity_.name), SOCK_SEQPACKET)) {
  single_copier = &single_copy_;
  device_handles = &single_copy_.devices;
  windows = &grants_;
  use_spare_descriptor(nullptr);
}

void ShmTransport::start(TransportHost& host) {
  host_ = &host;
  rings_.start(host);
  single_copy_.start(host);
  grants_.start(host);
  host.set_timer(kAtOnce);  // on_timer() starts to listen, and retries if that fails
}

// Moving bytes.

bool ShmTransport::poll() { return rings_.poll_busy_rings() || poll_everything(); }

[[gnu::noinline]] bool ShmTransport::poll_everything() noexcept {
  bool worked = rings_.poll_all();
  for (auto next = ended_.begin(); next != ended_.end();) {
    Connection& connection = *next++;
    if (!single_copy_.quiesce(connection)) continue;
    report_end(connection);
    next = ended_.begin();  // the engine may have ended others
    worked = true;
  }
  if (single_copy_.busy()) worked |= single_copy_.poll();
  if (!single_copy_.busy() && ended_.empty()) rings_.give_hint();
  return worked;
}

Time ShmTransport::arm() {
  // The doorbell is drained only here, right before it is armed again, so another thread that
  // sleeps on it cannot miss a ring.
  memory_.doorbell.silence();
  for (Outbox& outbox : memory_.blocked) outbox.ring.ask_for_room();
  const Time deadline = rings_.arm();
  bool work = single_copy_.has_work();
  for (const Connection& connection : ended_) work |= single_copy_.quiesce(connection);
  for (Outbox& outbox : memory_.blocked) work |= outbox.ring.refresh();
  return work ? kAtOnce : deadline;
}

// Making links.

ShmTransport::Connection& ShmTransport::add_connection() {
  auto fresh = std::make_unique<Connection>(*this);
  Connection& connection = *fresh;
  connections_.emplace(&connection, std::move(fresh));
  opening_.push_back(connection);
  return connection;
}

Channel* ShmTransport::connect(const ContextAddress& peer, const char*& why_not) {
  if (Connection* incoming = call_from(peer)) return incoming;
  Connection& connection = add_connection();
  connection.dialed = peer;
  connection.has_dialed = true;
  dial(connection, 0s);
  if (has_fallback_ && connection.state == Connection::State::ended) {
    why_not = connection.cause;
    if (connection.error != FI_ECONNREFUSED) {
      log::info("a local peer is not on shared memory: {}", why_not);
    }
    destroy(connection);
    return nullptr;
  }
  host_->set_timer(Clock::now() + (connection.needs_retry() ? kRetryPeriod : kLongestRetryPeriod));
  return &connection;
}

/// The connection on which `peer` is calling us, if any. Using it spares the pair a second link.
ShmTransport::Connection* ShmTransport::call_from(const ContextAddress& peer) {
  if (listening_ && await_readable(listener_.get(), kAtOnce)) accept_callers();
  const auto found = std::ranges::find_if(opening_, [&](const Connection& each) {
    return !each.session && each.handshake.is_call_from(peer) && !each.process.hung_up();
  });
  return found == opening_.end() ? nullptr : &*found;
}

/// The connection stays `dialing` if it is to be tried again.
void ShmTransport::dial(Connection& connection, Duration waited) {
  int error = ENOMEM;
  try {
    const unix_socket::Name name(listener_name(connection.dialed));
    connection.socket = unix_socket::make(SOCK_SEQPACKET);
    error =
        uncancellably(::connect, connection.socket.get(), name.get(), name.size) == 0 ? 0 : errno;
  } catch (const std::exception& failure) {
    log::info("{}", failure.what());
  }
  if (error == 0) {
    if (admit(connection)) connection.handshake.call(connection.dialed);
    return;
  }
  connection.socket = {};
  const bool may_start = !has_fallback_ && waited < kStartingGrace;
  if (error == EAGAIN || (error == ECONNREFUSED && may_start)) return;
  end(connection, error == ECONNREFUSED ? FI_ECONNREFUSED : FI_ENOMEM,
      error == ECONNREFUSED ? kNobodyThere : kNoResources);
}

/// Checks a connected socket, and has the progress thread watch it.
bool ShmTransport::admit(Connection& connection) {
  connection.state = Connection::State::handshaking;
  const Descriptor& socket = connection.socket;
  if (!unix_socket::same_user(socket)) {
    end(connection, FI_EACCES, "it belongs to another user");
  } else if (has_fallback_ && exceeds_our_share(socket)) {
    descriptor_warning_.warn(
        "the limit on descriptors is reached: further local peers take the NIC; raise ulimit -n "
        "from {}",
        descriptor_limit());
    connection.handshake.refuse(ControlMessage::Refusal::resources);
  } else if (!succeeds([&] {
               by_socket_[socket.get()] = &connection;
               host_->watch(socket.get());
             })) {
    connection.handshake.refuse(ControlMessage::Refusal::resources);
  }
  return connection.state == Connection::State::handshaking;
}

void ShmTransport::accept_callers() {
  for (int round = 0; round < kMostMessagesPerEvent; ++round) {
    if (Descriptor socket = unix_socket::accept_from(listener_)) {
      Connection& connection = add_connection();
      connection.socket = std::move(socket);
      if (admit(connection)) hear_next(connection);  // its first message says who it is
      host_->set_timer(Clock::now() + kLongestRetryPeriod);
    } else if (errno == EAGAIN) {
      return;
    } else if (!use_spare_descriptor(&listener_)) {
      // The listener would stay readable, and occupy the progress thread.
      host_->unwatch(listener_.get());
      listening_ = false;
      return host_->set_timer(Clock::now() + kRetryPeriod);
    }
  }
}

void ShmTransport::hear(Connection& connection, const ControlMessage& message,
                        const Descriptor& file) {
  if (connection.state == Connection::State::open) {
    connection.note_sign_of_life();
    single_copy_.devices.hear(connection, message);
    if (single_copy_.devices.answer_unmaps()) host_->set_timer(Clock::now() + kRetryPeriod);
    connection.mapped.hear(message, file);
    if (message.type == ControlMessage::Type::want_window)
      grants_.grant(connection, message.window.key, message.window.file);
    if (message.type == ControlMessage::Type::ping) {
      send_control(connection.socket, {.type = ControlMessage::Type::pong});
    }
  }
  if (connection.state != Connection::State::handshaking) return;
  Handshake& handshake = connection.handshake;
  handshake.hear(message, file, host_->format());
  if (handshake.owes_message()) host_->set_timer(Clock::now() + kRetryPeriod);
  if (!handshake.is_done()) return;
  if (!connection.session) host_->accepted(connection, handshake.peer_name());
  connection.state = Connection::State::open;
  connection.windows = &connection.mapped;
  connection.state_hook.unlink();
  connection.note_sign_of_life();
  find_twin(connection);
  rings_.open(connection);
  host_->opened(connection, handshake.peer_info());
}

void ShmTransport::find_twin(Connection& connection) {
  Connection* other = nullptr;
  succeeds([&] { other = std::exchange(by_name_[connection.handshake.peer_name()], &connection); });
  if (!other || other->twin || other->has_dialed == connection.has_dialed) return;
  connection.twin = other;
  other->twin = &connection;
  connection.replies = other->replies = &(connection.has_dialed ? connection : *other).outbox;
}

void ShmTransport::forget_twin(Connection& connection) {
  const auto newest = by_name_.find(connection.handshake.peer_name());
  if (newest != by_name_.end() && newest->second == &connection) by_name_.erase(newest);
  for (Connection* each : {connection.twin, &connection}) {
    if (!each) continue;
    each->twin = nullptr;
    each->replies = &each->outbox;
  }
}

void ShmTransport::on_event(int fd) {
  if (fd == listener_.get()) return accept_callers();
  const auto found = by_socket_.find(fd);
  if (found == by_socket_.end()) return grants_.on_event(fd);
  Connection& connection = *found->second;
  for (int round = 0; round < kMostMessagesPerEvent && hear_next(connection);) ++round;
}

/// Takes one control message. Returns whether there may be more; if not, the connection may be
/// gone.
bool ShmTransport::hear_next(Connection& connection) {
  ControlMessage message;
  Descriptor file;
  const Heard heard = receive_control(connection.socket, message, file);
  if (heard == Heard::message) {
    try {
      hear(connection, message, file);
    } catch (const Violation& violation) {
      violation.abort(connection);
    } catch (const std::exception&) {
      report_exception();
      connection.handshake.refuse(ControlMessage::Refusal::resources);
    }
  } else if (heard == Heard::hang_up && connection.state == Connection::State::half_closed) {
    destroy(connection);
  } else if (heard == Heard::hang_up) {
    connection.hung_up = true;
    host_->unwatch(connection.socket.get());
    if (connection.inbox.open && is_half_closed(connection.socket)) {
      end(connection, FI_ECONNABORTED, "it has given us up");
    } else {
      end(connection, FI_ECONNRESET, connection.inbox.open ? "its process ended" : kNobodyThere);
    }
  }
  return heard == Heard::message;
}

Time ShmTransport::on_timer(Time now) {
  if (!listening_) listening_ = succeeds([this] { host_->watch(listener_.get()); });
  Duration next = listening_ ? Duration::max() : kLongestRetryPeriod;
  if (single_copy_.devices.expire(now)) next = std::min(next, DeviceCopy::kIdleLifetime);
  if (single_copy_.devices.answer_unmaps()) next = kRetryPeriod;
  bool may_speak = true;  // once a send fails for lack of memory, the rest would too
  for (auto following = opening_.begin(); following != opening_.end();) {
    Connection& connection = *following++;
    const Duration waited = connection.silence.waited(now, kLongestLook);
    if (peer_timeout_ > 0s && waited >= peer_timeout_) {
      end(connection, FI_ETIMEDOUT, "it did not answer within FI_NET_PEER_TIMEOUT");
    } else if (connection.state == Connection::State::dialing) {
      dial(connection, waited);
    } else if (connection.handshake.owes_message() && may_speak) {
      connection.handshake.speak();
      may_speak = !connection.handshake.owes_message();
    }
    next = std::min(next, connection.needs_retry() ? retry_period(waited) : kLongestRetryPeriod);
  }
  return std::min(next == Duration::max() ? kNever : now + next, grants_.on_timer(now));
}

// Ending links.

/// Marks the link as ended. A later poll tells the engine.
void ShmTransport::end(Connection& connection, int error, const char* cause) noexcept {
  if (connection.state >= Connection::State::ended) return;
  connection.state = Connection::State::ended;
  connection.outbox.close();
  forget_twin(connection);
  connection.windows = nullptr;
  connection.mapped.clear();
  connection.error = error;
  connection.cause = cause;
  connection.state_hook.unlink();
  ended_.push_back(connection);
  hint.revoke();
  host_->request_poll(false);
}

void ShmTransport::report_end(Connection& connection) {
  // The ring is read to its end first, as the peer has completed the sends that are in it.
  rings_.close(connection, true);
  grants_.close(connection);
  if (connection.session && connection.handshake.is_done()) {
    const bool departed = connection.hung_up && connection.outbox.remote().closed != 0;
    host_->closed(connection, departed ? Fate::departed : Fate::lost, connection.error,
                  departed ? "it closed its endpoint" : connection.cause);
  } else if (connection.session) {
    host_->refused(connection, connection.error, connection.cause);
  }
  if (connection.hung_up || !connection.handshake.peer_may_write()) return destroy(connection);
  connection.state = Connection::State::half_closed;
  connection.state_hook.unlink();
  shutdown(connection.socket.get(), SHUT_WR);
}

void ShmTransport::destroy(Connection& connection) {
  connection.hung_up = true;
  grants_.close(connection);
  rings_.remove(connection);
  single_copy_.devices.forget(connection);
  if (by_socket_.erase(connection.socket.get()) > 0) host_->unwatch(connection.socket.get());
  connections_.erase(&connection);
}

bool ShmTransport::say_goodbye() {
  layout().closed = 1;
  return true;
}

}  // namespace netshm::shm
