// Making and ending links. The peer is found by trying: if its socket answers, it is on this host
// and permits shared memory. Running out of anything means "use the NIC", where there is one.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "engine/engine.hpp"
#include "prov_shm/transport.hpp"

namespace netshm::shm {
namespace {

using Type = Greeting::Type;
using Phase = Link::Phase;

constexpr Duration kRetryPeriod = 2ms;
constexpr Duration kLongestRetryPeriod = 100ms;
// Without a NIC, a peer that does not listen yet has this long to start.
constexpr Duration kStartingGrace = 300ms;
constexpr rlim_t kDescriptorsLeftToApplication = 64;

constexpr const char* kNobodyThere = "it is on another host, is gone, or forbids shared memory";
constexpr const char* kNoResources = "one of us is out of descriptors, memory or rings";

/// Hundreds of processes that retry briskly would take the cores from those that they wait for.
Time next_try(const Link& link) {
  const Time now = Clock::now();
  return now + std::clamp<Duration>((now - link.began) / 8, kRetryPeriod, kLongestRetryPeriod);
}

bool crowds_application(const Descriptor& socket) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         socket.get() + kDescriptorsLeftToApplication > limit.rlim_cur;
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
    turned_away = !!Descriptor(accept4(listener->get(), nullptr, nullptr, SOCK_CLOEXEC));
  }
  if (!spare) spare = Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return turned_away;
}

}  // namespace

ShmTransport::ShmTransport(const TransportConfig& config, uint8_t context, const Settings& settings)
    : direct_(region_, !settings.shm_disable_cma),
      name_{config.name, context},
      key_(config.key),
      inject_size_(config.inject_size),
      has_fallback_(config.has_fallback),
      patience_(settings.peer_timeout),
      listener_(unix_socket::listen_at(listener_name(name_), SOCK_SEQPACKET)) {
  use_spare_descriptor(nullptr);
}

void ShmTransport::start(Engine& engine) {
  engine_ = &engine;
  engine.deputy.listen(listener_.get());
  listening_ = true;
}

Link& ShmTransport::add_link() {
  auto fresh = std::make_unique<Link>(*this);
  Link& link = *fresh;
  links_.emplace(&link, std::move(fresh));
  link.began = Clock::now();
  opening_.push_back(link);
  if (patience_ > 0s) engine_->deputy.set_alarm(link.began + patience_);
  return link;
}

Channel* ShmTransport::connect(Peer& peer) {
  Link& link = add_link();
  link.name = peer.name;
  const int error = dial(link);
  if (has_fallback_ && link.phase == Phase::over) {
    peer.detour = link.cause;
    if (error != ECONNREFUSED) log::info("a local peer is not on shared memory: {}", link.cause);
    bury(link);
    return nullptr;
  }
  return &link;
}

/// Returns 0 or an errno. The link is then past dialing, or set to dial again.
int ShmTransport::dial(Link& link) {
  int error = ENOMEM;
  try {
    const unix_socket::Name name(listener_name(link.name));
    link.socket = unix_socket::make(SOCK_SEQPACKET);
    error = ::connect(link.socket.get(), name.get(), name.size) == 0 ? 0 : errno;
  } catch (const std::exception& failure) {
    log::info("{}", failure.what());
  }
  const bool may_start = !has_fallback_ && Clock::now() < link.began + kStartingGrace;
  if (error == EAGAIN || (error == ECONNREFUSED && may_start)) {
    link.socket = {};
    engine_->deputy.set_alarm(Clock::now() + kRetryPeriod);
  } else if (error != 0) {
    end(link, error == ECONNREFUSED ? FI_ECONNREFUSED : FI_ENOMEM,
        error == ECONNREFUSED ? kNobodyThere : kNoResources);
  } else if (admit(link)) {
    link.phase = key_.empty() ? Phase::joined : Phase::greeted;
    speak(link);
  }
  return error;
}

/// Checks a connected socket, and has the keeper watch it.
bool ShmTransport::admit(Link& link) {
  if (unix_socket::credentials_of(link.socket).uid != geteuid()) {
    end(link, FI_EACCES, "it belongs to another user");
  } else if ((has_fallback_ && crowds_application(link.socket)) || !succeeds([&] {
               link.nonce = random_word();
               by_socket_[link.socket.get()] = &link;
               engine_->deputy.listen(link.socket.get());
             })) {
    refuse(link, Greeting::Refusal::resources);
  }
  return link.phase != Phase::over;
}

void ShmTransport::accept_callers() {
  for (int round = 0; round < 64; ++round) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket) {
      Link& link = add_link();
      link.phase = Phase::accepted;
      link.socket = std::move(socket);
      admit(link);
    } else if (errno == EAGAIN) {
      return;
    } else if (!use_spare_descriptor(&listener_)) {
      // The listener would stay readable, and occupy the keeper.
      engine_->deputy.ignore(listener_.get());
      listening_ = false;
      return engine_->deputy.set_alarm(Clock::now() + kRetryPeriod);
    }
  }
}

Signature ShmTransport::proof(const Link& link, bool by_caller,
                              const ContextAddress& listener) const {
  const uint64_t nonces = link.nonce ^ link.peer_nonce;
  const uint64_t larger = std::max(link.nonce, link.peer_nonce);
  return key_.sign({bytes_of(by_caller), bytes_of(nonces), bytes_of(larger),
                    bytes_of(listener.context), listener.address.bytes()});
}

/// Sends the greeting that goes with the link's phase.
void ShmTransport::speak(Link& link) {
  const bool shares = link.phase == Phase::joined || link.phase == Phase::welcomed;
  Greeting greeting{.context = name_.context, .inject_size = inject_size_, .nonce = link.nonce};
  greeting.name_size = static_cast<uint8_t>(name_.address.size());
  copy_bytes(greeting.name.data(), name_.address.bytes());
  switch (link.phase) {
    case Phase::greeted: greeting.type = Type::hello; break;
    case Phase::challenged: greeting.type = Type::challenge; break;
    case Phase::joined: greeting.type = Type::join; break;
    default: greeting.type = Type::welcome;
  }
  if (link.phase == Phase::challenged) greeting.proof = proof(link, false, name_);
  if (link.phase == Phase::joined) greeting.proof = proof(link, true, link.name);
  if (shares && !link.own_ring) {
    link.own_ring = segment_.take_ring();
    if (!link.own_ring || !succeeds([&] {
          by_ring_.resize(std::max<size_t>(by_ring_.size(), *link.own_ring + 1));
        })) {
      return refuse(link, Greeting::Refusal::resources);
    }
    by_ring_[*link.own_ring] = &link;
    link.in = RingReader(region_, *link.own_ring);
    region_.unpolled[*link.own_ring] = 1;
  }
  if (shares) {
    greeting.ring = *link.own_ring;
    greeting.doorbell = doorbell_.id();
    greeting.cookie = cookie_;
    greeting.cookie_address = reinterpret_cast<uintptr_t>(&cookie_);
  }

  const int error = send_greeting(link.socket, greeting, shares ? &segment_.file() : nullptr);
  // Descriptors in flight count against the user, so at start-up many have to wait their turn.
  link.owes_greeting =
      error == ETOOMANYREFS || error == EAGAIN || error == ENOBUFS || error == ENOMEM;
  if (link.owes_greeting) engine_->deputy.set_alarm(next_try(link));
  // After any other error the socket has a refusal or a hang-up for us.
}

void ShmTransport::meet(Link& link, const Greeting& greeting, const Descriptor& file) {
  if (!file) fail(FI_ENOMEM, "no descriptor was left for a peer's shared memory");
  if (greeting.ring >= kRings || greeting.name_size > Address::kCapacity ||
      greeting.context >= limits::kContexts) {
    throw Violation("a malformed greeting");
  }
  link.attach(Segment::map_peer(file), greeting.ring);
  link.doorbell = greeting.doorbell;
  link.peer_inject_size = greeting.inject_size;
  link.process.identify(unix_socket::credentials_of(link.socket).pid, greeting.cookie,
                        greeting.cookie_address);
  if (link.peer) return;
  const auto address = engine_->av()->format().parse(greeting.name.data(), greeting.name_size);
  if (!address) throw Violation("a malformed name");
  link.name = {*address, greeting.context};
}

void ShmTransport::open_link(Link& link) {
  if (!link.peer) engine_->adopt(link, link.name);
  link.phase = Phase::open;
  link.phase_hook.unlink();
  attended_.push_back(link);  // its bit may have been raised, and passed over, already
  stir();
  engine_->opened(link, link.peer_inject_size);
}

void ShmTransport::refuse(Link& link, Greeting::Refusal reason) {
  send_greeting(link.socket, {.type = Type::refusal, .refusal = reason}, nullptr);
  switch (reason) {
    case Greeting::Refusal::version:
      return end(link, FI_EOPNOTSUPP, "its shared-memory layout has another version");
    case Greeting::Refusal::key: return end(link, FI_EACCES, "its authorisation key is not ours");
    default: end(link, FI_ENOMEM, kNoResources);
  }
}

void ShmTransport::hear(Link& link, const Greeting& greeting, const Descriptor& file) {
  const auto is = [&](Phase phase, Type type) {
    return link.phase == phase && greeting.type == type;
  };
  if (link.phase == Phase::open) return;  // a knock: that we are here is all it wanted
  if (greeting.type == Type::refusal) return refuse(link, greeting.refusal);

  if (is(Phase::accepted, Type::hello) && !key_.empty()) {
    link.peer_nonce = greeting.nonce;
    link.phase = Phase::challenged;
    speak(link);
  } else if (is(Phase::greeted, Type::challenge)) {
    link.peer_nonce = greeting.nonce;
    if (greeting.proof != proof(link, false, link.name))
      return refuse(link, Greeting::Refusal::key);
    link.phase = Phase::joined;
    speak(link);
  } else if ((is(Phase::accepted, Type::join) && key_.empty()) ||
             (is(Phase::challenged, Type::join) && greeting.proof == proof(link, true, name_))) {
    meet(link, greeting, file);
    link.phase = Phase::welcomed;
    speak(link);
  } else if (is(Phase::joined, Type::welcome)) {
    meet(link, greeting, file);
    if (send_greeting(link.socket, {.type = Type::ready}, nullptr) != 0) {
      return refuse(link, Greeting::Refusal::resources);
    }
    open_link(link);
  } else if (is(Phase::welcomed, Type::ready)) {
    open_link(link);
  } else {
    refuse(link, Greeting::Refusal::key);
  }
}

void ShmTransport::on_ready(int fd) {
  if (fd == listener_.get()) return accept_callers();
  const auto found = by_socket_.find(fd);
  if (found == by_socket_.end()) return;
  Link& link = *found->second;
  for (int round = 0; round < 64 && link.phase != Phase::over; ++round) {
    Greeting greeting;
    Descriptor file;
    const Heard heard = receive_greeting(link.socket, greeting, file);
    if (heard == Heard::nothing) return;
    if (heard == Heard::hang_up) {
      link.hung_up = true;
      end(link, FI_ECONNRESET, link.open ? "its process ended" : kNobodyThere);
    } else if (!succeeds([&] { hear(link, greeting, file); })) {
      refuse(link, Greeting::Refusal::resources);
    }
  }
}

Time ShmTransport::on_alarm(Time now) {
  if (!listening_ && listener_)
    listening_ = succeeds([this] { engine_->deputy.listen(listener_.get()); });
  Time next = listening_ ? kNever : now + kRetryPeriod;
  bool may_speak = true;  // what holds up one greeting would hold up the rest
  for (auto following = opening_.begin(); following != opening_.end();) {
    Link& link = *following++;
    if (patience_ > 0s && now >= link.began + patience_) {
      end(link, FI_ETIMEDOUT, "it did not answer in time");
    } else if (link.phase == Phase::dialing) {
      dial(link);
    } else if (link.owes_greeting && may_speak) {
      speak(link);
      may_speak = !link.owes_greeting;
    }
    if (patience_ > 0s) next = std::min(next, link.began + patience_);
  }
  return next;
}

void ShmTransport::end(Link& link, int error, const char* cause) noexcept {
  if (link.phase == Phase::over) return;
  link.phase = Phase::over;
  link.express = false;
  link.error = error;
  link.cause = cause;
  link.phase_hook.unlink();
  ended_.push_back(link);
  stir();
  if (link.socket) engine_->deputy.ignore(link.socket.get());
  engine_->deputy.need(Deputy::Pace::slow);
}

void ShmTransport::bury(Link& link) {
  const bool was_open = link.open;
  if (was_open) {
    // What it sent before it left has been reported to it as sent.
    if (link.hung_up) read(link, kLargeRingLines);
    const bool departed = link.hung_up && link.remote().closed != 0;
    engine_->closed(link, departed ? Engine::Fate::departed : Engine::Fate::lost, link.error,
                    departed ? "it closed its endpoint" : link.cause);
  } else if (link.peer) {
    engine_->refused(link, link.error, link.cause);
  }
  polling_ -= link.attention == Link::Attention::polling;
  chunks_.release(link.borrower);
  if (link.own_ring) {
    if (*link.own_ring < by_ring_.size()) by_ring_[*link.own_ring] = nullptr;
    if (link.hung_up || !was_open) segment_.give_back_ring(*link.own_ring);
  }
  if (link.socket) by_socket_.erase(link.socket.get());
  links_.erase(&link);
}

void ShmTransport::knock() {
  for (const auto& [pointer, link] : links_) {
    if (link->phase == Phase::open && !link->outbounds.empty()) {
      send_greeting(link->socket, {.type = Type::knock}, nullptr);
    }
  }
}

bool ShmTransport::say_goodbye() {
  region_.closed = 1;
  return true;
}

}  // namespace netshm::shm
