#include "tests/simulation/world.hpp"

namespace netshm::test {
namespace {

constexpr size_t kIpOverhead = 28;
constexpr size_t kKernelOverhead = 832;  // of each datagram in a socket's buffer
constexpr uint32_t kFirstHost = 0x0a000001;
constexpr unsigned kHostBits = 16;
constexpr Duration kPollTime = 1us;
constexpr size_t kDatagramsPerPoll = 16;
constexpr int kRoomFd = INT_MAX;

Dice nonces(0);

}  // namespace

/// The linker puts this in the place of random_word(), so the product has no way to be seeded.
uint64_t seeded_word() asm("__wrap__ZN6netshm11random_wordEv");
uint64_t seeded_word() { return std::max<uint64_t>(nonces.word(), 1); }

class SimulatedDevice final : public net::Device {
 public:
  SimulatedDevice(World& world, size_t index, const NodeConfig& config, const ExtraRail& rail)
      : network(rail.network),
        world_(world),
        index_(index),
        link_mbit_(rail.link_mbit),
        process_mbit_(config.process_mbit),
        delay_(rail.delay),
        never_readable_(config.rails.empty() ? Descriptor() : make_eventfd()),
        room_(config.socket_buffer) {
    address_ = config.address.empty() ? World::address_of(index, network) : config.address;
    traits_ = {{rail.mtu - kIpOverhead}, 65507, 64, config.socket_buffer / 2, kPaths, true, true};
    traits_.wildcard = config.wildcard;
    traits_.stamps_arrivals = config.stamps_arrivals;
    for (const size_t common : {9000, 1500, 1280, 576}) {
      if (common < rail.mtu) traits_.sizes.push_back(common - kIpOverhead);
    }
    if (config.tcp == false) return;
    tcp_.emplace(world, address_, link_mbit_, config.tcp_links, [&world, index] {
      if (world.nodes_[index]) world.nodes_[index]->wake();
    });
    tcp_->descriptor = fd();
  }

  bool same_host(const Address& one, const Address& other) const override {
    return same_bytes(net::ip::host_of(one), net::ip::host_of(other));
  }
  Time now() const override { return world_.now() + (unplugged ? 1h : 0h); }
  int failure() override {
    ++world_.device_checks;
    return unplugged ? FI_ESHUTDOWN : 0;
  }
  int fd() const override { return std::max(never_readable_.get(), 0); }
  bool writable() override { return !world_.weather.full; }
  int room_fd() const override { return kRoomFd; }
  net::TcpPort* tcp_port() override { return tcp_ ? &*tcp_ : nullptr; }
  bool readable() {
    return !inbox_.empty() || !icmp_errors.empty() || (tcp_ && !tcp_->events().empty());
  }

  int send(const net::Burst& burst) noexcept override {
    if (unplugged) return 0;
    if (world_.weather.full || world_.dice.percent(world_.weather.busy)) {
      ++world_.refused_sends;
      return world_.weather.full ? EAGAIN : ENOBUFS;
    }
    size_t part = 0;
    for (const uint16_t& end : burst.ends) {
      size_t size = 0;
      for (size_t i = part; i < end; ++i) size += burst.parts[i].iov_len;
      // Segmentation offload would cut any other burst in the wrong places.
      const bool last = &end == &burst.ends.back();
      if (size > traits_.sizes.front() || (last ? size > burst.segment : size != burst.segment)) {
        std::abort();
      }
      Datagram datagram(size);
      for (std::byte* out = datagram.data(); part < end; out += burst.parts[part++].iov_len) {
        copy_bytes(out, bytes_at(burst.parts[part].iov_base, burst.parts[part].iov_len));
      }
      link_free_at_ = std::max(link_free_at_, now()) + time_on_link(size + kIpOverhead, link_mbit_);
      const auto port = static_cast<uint16_t>(ntohs(net::ip::port_of(address_)) + burst.path);
      world_.carry({index_, network}, net::ip::with_port(address_, htons(port)), burst.to,
                   burst.path, link_free_at_ + delay_, std::move(datagram));
    }
    return 0;
  }

  std::span<const net::Arrival> receive() override {
    taken_.clear();
    views_.clear();
    for (size_t count = 0; !unplugged && !inbox_.empty() && count < kDatagramsPerPoll;
         inbox_.pop_front(), ++count) {
      Waiting& first = inbox_.front();
      room_ += first.bytes.size() + kKernelOverhead;
      work += time_on_link(first.bytes.size(), process_mbit_);
      if (!taken_.empty() && is_same_burst(taken_.back(), first)) {
        // As receive offload does.
        std::ranges::copy(first.bytes, std::back_inserter(taken_.back().bytes));
        views_.back().bytes = taken_.back().bytes;
        continue;
      }
      const Waiting& taken = taken_.emplace_back(std::move(first));
      const Duration waited = traits_.stamps_arrivals ? now() - taken.since : 0s;
      views_.push_back({taken.bytes, waited, taken.marked, taken.source.bytes()});
    }
    return views_;
  }

  std::optional<net::IcmpError> take_icmp_error() override {
    if (icmp_errors.empty()) return {};
    const int error = icmp_errors.front().first;
    quote_ = std::move(icmp_errors.front().second);
    icmp_errors.pop_front();
    return net::IcmpError{error, world_.weather.narrowest_hop, quote_};
  }

  void accept(Datagram datagram, bool marked, const Address& source) {
    if (datagram.size() + kKernelOverhead > room_) return;
    room_ -= datagram.size() + kKernelOverhead;
    inbox_.push_back({std::move(datagram), now(), marked, source});
  }

  const unsigned network;
  bool unplugged = false;
  Duration work{};  // that receiving has cost the process
  std::deque<std::pair<int, Datagram>> icmp_errors;

 private:
  struct Waiting {
    Datagram bytes;
    Time since;
    bool marked;
    Address source;
  };

  /// Forged datagrams, whose lengths may be wrong, stay apart.
  static bool is_same_burst(const Waiting& earlier, const Waiting& next) {
    const auto is_data = [&](const Datagram& bytes) {
      if (bytes.size() < sizeof(net::PacketHeader)) return false;
      const auto prefix = load<net::PacketPrefix>(bytes.data());
      return prefix.type == net::PacketType::data && prefix.size == next.bytes.size();
    };
    return is_data(earlier.bytes) && is_data(next.bytes) &&
           earlier.bytes.size() % next.bytes.size() == 0 && next.since - earlier.since < 5us &&
           earlier.marked == next.marked && earlier.source == next.source;
  }

  World& world_;
  const size_t index_;
  const double link_mbit_;
  const double process_mbit_;
  const Duration delay_;
  const Descriptor never_readable_;  // several rails are put in an epoll set
  size_t room_;
  Time link_free_at_;
  std::deque<Waiting> inbox_;
  std::deque<Waiting> taken_;
  std::vector<net::Arrival> views_;
  Datagram quote_;
  std::optional<SimulatedTcpPort> tcp_;
};

Node::Node(World& world, Bench& bench, size_t index, const NodeConfig& config)
    : NodeHardware{SimulatedThread([&world] { return world.now(); },
                                   [this] { wake_at(next_run()); })},
      Rig(bench, config.ctx, config.on_completion),
      world_(world),
      is_stranger_(&bench != &world.bench) {
  std::vector<ExtraRail> all = config.rails;
  all.insert(all.begin(), {0, config.link_mbit, config.mtu});
  std::vector<net::Rail> rails;
  for (const ExtraRail& rail : all) {
    auto device = std::make_unique<SimulatedDevice>(world, index, config, rail);
    devices_.push_back(device.get());
    const std::string network = text("net{}", rail.network);
    rails.push_back({std::move(device), network, network});
  }
  const Address name = devices_.front()->address().with_token(config.token);
  nic_ = std::make_unique<net::NicTransport>(
      std::move(rails), EndpointConfig{.name = name, .inject_size = 8192, .key = config.key}, 0,
      std::vector{name},
      Settings{.peer_timeout = config.peer_timeout,
               .user_key = config.user_key,
               .encrypt = config.encrypt,
               .tcp = config.tcp});
  ctx.start(bench.av, {nic_.get()}, thread_);
  wake();
}

/// A context would drain in real time for whatever is under way. A failed port ends all that.
Node::~Node() {
  thread_.mute();
  const Lock::Guard guard(ctx.lock());
  const auto tap = std::exchange(world_.tap, [](size_t, size_t, Datagram&) { return false; });
  const size_t buffer = std::exchange(world_.tcp.buffer, 0);
  nic_->say_goodbye();
  world_.tap = tap;
  for (SimulatedDevice* device : devices_) device->unplugged = true;
  ctx.poll();
  world_.tcp.buffer = buffer;
  if (wake_) world_.events_.erase(*wake_);
}

void Node::wake() {
  next_poll_ = kAtOnce;
  wake_at(next_run());
}

void Node::change_habit(Habit habit) {
  if (std::exchange(habit_, habit) == Habit::sleeps) ctx.progress();  // as every sleep ends
  wake();
}

void Node::report_room() {
  thread_.report_event();
  wake();
}

bool Node::readable() const { return std::ranges::any_of(devices_, &SimulatedDevice::readable); }

/// Null if it has none.
SimulatedDevice* Node::device_on(unsigned network) const {
  const auto found = std::ranges::find(devices_, network, &SimulatedDevice::network);
  return found == devices_.end() ? nullptr : *found;
}

Time Node::next_run() const {
  const bool application = habit_ != Habit::computes;
  if (readable() && (application || thread_.watching())) return kAtOnce;
  return std::min(application ? next_poll_ : kNever, thread_.next_tick());
}

void Node::wake_at(Time time) {
  if (time == kNever) return;
  time = std::max({time, busy_until_, world_.now()});
  if (wake_ && time >= (*wake_)->first) return;
  if (wake_) world_.events_.erase(*wake_);
  wake_ = world_.events_.emplace(time, [this] { run(); });
}

void Node::run() {
  wake_.reset();
  const Time now = world_.now();
  if (now < busy_until_) return wake_at(now);
  busy_until_ = now + kPollTime;
  if (habit_ != Habit::computes && (now >= next_poll_ || readable())) run_application();
  thread_.run(readable());
  if (habit_ == Habit::spins) next_poll_ = std::min(next_poll_, nic_->deadline());
  for (SimulatedDevice* device : devices_) busy_until_ += std::exchange(device->work, {});
  wake_at(next_run());
  check_liveness();
}

void Node::run_application() {
  const bool arrivals = readable();
  ctx.progress();
  if (habit_ == Habit::sleeps) {
    next_poll_ = ctx.arm(false);
  } else {
    next_poll_ = arrivals ? kAtOnce : nic_->deadline();
  }
}

/// Whatever is pending has a timer that will end it, and somebody will see the next datagram.
void Node::check_liveness() const {
  const Time soon = world_.now() + ProgressPolicy::kKeepalivePeriod;
  insist(!ctx.has_transfers() || thread_.next_tick() <= soon, "transfers wait without keepalive");
  insist(nic_->deadline() == kNever || next_run() != kNever,
         "nobody will run the transport's timer");
  insist(nic_->flushed() || nic_->deadline() != kNever, "unacknowledged bytes have no timer");
  insist(habit_ != Habit::computes || thread_.watching() || thread_.next_tick() != kNever,
         "nobody will read the next datagram");
}

World::World(uint64_t seed, size_t size) : dice(seed), nodes_(size) {
  nonces = Dice(dice.word());
  for (size_t index = 0; index < size; ++index) bench.insert(address_of(index));
}

Address World::address_of(size_t index, unsigned network) {
  const uint32_t host = kFirstHost + (network << kHostBits) + index;
  return Address(bytes_of(sockaddr_in{AF_INET, htons(7000), {htonl(host)}}));
}

size_t World::node_of(const Address& address) {
  return (ntohl(net::ip::SocketAddress(address).v4.sin_addr.s_addr) - kFirstHost) %
         (1 << kHostBits);
}

unsigned World::network_of(const Address& address) {
  return (ntohl(net::ip::SocketAddress(address).v4.sin_addr.s_addr) - kFirstHost) >> kHostBits;
}

Node& World::start(size_t index, const NodeConfig& config) {
  kill(index);
  return *(nodes_[index] = std::make_unique<Node>(*this, bench, index, config));
}

Node& World::start_stranger(size_t index, NodeConfig config) {
  kill(index);
  while (strangers_bench_.av.extent() < nodes_.size())
    strangers_bench_.insert(address_of(strangers_bench_.av.extent()));
  config.token = make_token(dice.word(), address_of(index).bytes());
  return *(nodes_[index] = std::make_unique<Node>(*this, strangers_bench_, index, config));
}

Token World::give_token(size_t index) {
  const Token token = make_token(dice.word(), address_of(index).bytes());
  bench.insert(format_.for_application(address_of(index).with_token(token)));
  return token;
}

void World::after(Duration delay, std::function<void()> action) {
  events_.emplace(now_ + delay, std::move(action));
}

bool World::run_until(const std::function<bool()>& done, Duration patience) {
  const Time end = now_ + patience;
  while (!done()) {
    if (events_.empty() || events_.begin()->first > end) {
      now_ = end;
      return false;
    }
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  return true;
}

void World::deliver(size_t to, Datagram datagram, bool marked, const Address& source,
                    unsigned network) {
  device_at({to, network})->accept(std::move(datagram), marked, source);
  nodes_[to]->wake();
}

void World::carry(Port from, Address source, const Address& address, unsigned path, Time leaves,
                  Datagram datagram) {
  const size_t host = ntohl(net::ip::SocketAddress(address).v4.sin_addr.s_addr) - kFirstHost;
  const Port to{host % (1 << kHostBits), network_of(address)};
  trace_ = Dice(trace_ ^ leaves.time_since_epoch().count() ^ host << 40 ^ datagram.size()).word();
  if ((tap && !tap(from.node, to.node, datagram)) || to.node >= nodes_.size()) return;
  if (middlebox) {
    Envelope envelope{from.node, to.node, source, address};
    const Passage passage = middlebox(envelope);
    if (passage == Passage::rejected) send_icmp_error(from, path, ECONNREFUSED, datagram);
    if (passage != Passage::forwarded) return;
    source = envelope.source;
  }
  if (dice.percent(weather.loss)) return;
  if (datagram.size() > weather.narrowest_hop && weather.detour[path] != kDeadPath)
    return send_icmp_error(from, path, EMSGSIZE, datagram);

  if (!bottleneck || to.node != 0)
    return propagate(from, source, to, path, {leaves}, std::move(datagram));
  events_.emplace(leaves, [this, from, source, to, path, bytes = std::move(datagram)]() mutable {
    const auto passage = bottleneck->admit(now_, bytes.size() + kIpOverhead, true, at_bottleneck);
    if (passage) propagate(from, source, to, path, *passage, std::move(bytes));
  });
}

void World::propagate(Port from, const Address& source, Port to, unsigned path,
                      Bottleneck::Passage passage, Datagram datagram) {
  if (weather.detour[path] == kDeadPath) return;
  const auto arrive = [&](Duration lateness, Datagram copy) {
    events_.emplace(passage.leaves + weather.delay + weather.detour[path] + lateness,
                    [this, from, source, to, path, passage, bytes = std::move(copy)]() mutable {
                      SimulatedDevice* device = device_at(to);
                      if (!device) return send_icmp_error(from, path, ECONNREFUSED, bytes);
                      device->accept(std::move(bytes), passage.marked, source);
                      nodes_[to.node]->wake();
                    });
  };
  if (dice.percent(weather.duplicates)) arrive(dice.up_to(weather.straggling), datagram);
  arrive(dice.up_to(dice.percent(weather.stragglers) ? weather.straggling : weather.jitter),
         std::move(datagram));
}

/// As with UDP, only the first path's socket listens for ICMP errors.
void World::send_icmp_error(Port to, unsigned path, int error, const Datagram& datagram) {
  if (!weather.icmp_errors || path != 0) return;
  after(weather.delay, [this, to, error, datagram] {
    SimulatedDevice* device = device_at(to);
    if (!device) return;
    device->icmp_errors.emplace_back(error, datagram);
    nodes_[to.node]->wake();
  });
}

SimulatedDevice* World::device_at(Port port) const {
  return nodes_[port.node] ? nodes_[port.node]->device_on(port.network) : nullptr;
}

}  // namespace netshm::test
