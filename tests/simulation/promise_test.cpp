// Random runs against the promise that Ledger states.
//
//   NETSHM_SEED=n    the first seed; alone, it replays that one and prints its datagrams
//   NETSHM_SEEDS=n   how many
#include <gtest/gtest.h>

#include "tests/simulation/ledger.hpp"
#include "tests/simulation/tcp_plot.hpp"

namespace netshm::test {
namespace {

constexpr Duration kPeerTimeout = 5s;

/// One seed's weather, nodes, operations and disasters.
class Scenario {
 public:
  explicit Scenario(uint64_t seed)
      : world_(seed, kMostNodes),
        has_rails_(seed % 4 == 0),
        encrypts_(seed % 16 == 0),
        addressing_(static_cast<Addressing>(seed % 3)),
        tcp_(world_, seed) {}
  ~Scenario() {
    for (size_t node = 0; node < nodes_; ++node) kill(node);
  }

  /// Returns the first breach of the promise, or else nothing.
  std::string run(bool verbose) {
    world_.tap = [this, verbose](size_t from, size_t to, Datagram& datagram) {
      if (verbose) print(from, to, datagram);
      return world_.now() >= cut_until_[from][to];
    };
    world_.middlebox = [this](const Envelope& envelope) {
      return is_rail_down(envelope.source, envelope.destination) ? Passage::dropped
                                                                 : tcp_.for_datagram(envelope);
    };
    world_.tcp.firewall = [this](const Address& from, const Address& to) {
      const bool cut = world_.now() < cut_until_[World::node_of(from)][World::node_of(to)];
      return cut || is_rail_down(from, to) ? Passage::dropped : tcp_.for_tcp();
    };
    for (size_t node = 0; node < nodes_ && addressing_ == Addressing::whole; ++node)
      tokens_[node] = world_.give_token(node);
    for (size_t node = 0; node < nodes_; ++node) start(node);
    tcp_.warm_up();
    choose_weather();
    tcp_.plan(nodes_, has_rails_, span_, 2 * kPeerTimeout);
    plan_operations();
    if (has_rails_) plan_rail_failures();
    if (dice_.one_in(4)) world_.after(dice_.up_to(span_), [this] { stall(); });
    for (size_t changes = dice_.below(3 * nodes_); changes > 0; --changes) {
      world_.after(dice_.one_in(2) ? 0ns : dice_.up_to(span_), [this] { change_habit(); });
    }
    for (size_t count = disasters_; count > 0; --count) {
      world_.after(dice_.up_to(span_), [this] { dice_.one_in(2) ? partition() : restart(); });
    }

    // Receives come up to a span late, and disasters mend by themselves.
    world_.run_for(2 * span_);
    world_.run_for(std::max(mended_at_ - world_.now(), Duration{}));
    ledger_.collect_unreceived();
    // Operations may wait for each other, each with a round trip of its own. On a long and lossy
    // path, the window is two packets.
    const Duration patience = 4 * kPeerTimeout + 2000 * world_.weather.delay;
    if (!world_.run_until([this] { return ledger_.requests_done() && idle(); }, patience)) {
      if (verbose) describe();
      return "still under way:" + ledger_.open_requests();
    }
    world_.run_for(span_);
    ledger_.collect_unreceived();
    if (!world_.run_until([this] { return idle(); }, 2 * kPeerTimeout)) return "never idle";
    return ledger_.close(disasters_ > 0);
  }

  uint64_t trace() const { return world_.trace(); }
  size_t errors() const { return ledger_.errors(); }
  bool has_reset_a_link() const { return tcp_.has_reset_a_link(); }
  bool shared_a_port() const { return shared_a_port_; }
  bool failed_over() const {
    for (size_t node = 0; node < nodes_; ++node) {
      const auto rails = world_.node(node)->nic().rail_statistics();
      if (std::ranges::any_of(rails, &netshm_rail_stats::failovers)) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kMostNodes = 3;
  static constexpr unsigned kNetworks = 4;
  static constexpr const char* kUserKey = "the user's key";

  /// What the nodes have of each other. With whole addresses they are at named ports, and keep
  /// their tokens when they restart.
  enum class Addressing { whole, host_and_port, public_service };

  void choose_weather() {
    world_.weather = {.loss = dice_.pick({0U, 0U, 1U, 5U, 10U, 20U}),
                      .duplicates = dice_.pick({0U, 0U, 2U, 20U}),
                      .stragglers = dice_.pick({0U, 0U, 2U, 20U}),
                      .busy = dice_.pick({0U, 0U, 0U, 5U}),
                      .delay = dice_.pick<Duration>({1us, 5us, 50us, 2ms}),
                      .jitter = dice_.pick<Duration>({0us, 0us, 3us, 100us}),
                      .straggling = dice_.pick<Duration>({200us, 5ms, 100ms}),
                      .narrowest_hop = dice_.pick<size_t>({SIZE_MAX, SIZE_MAX, 4000, 1400, 1252}),
                      .icmp_errors = dice_.one_in(2)};
    if (dice_.one_in(4)) {
      world_.bottleneck.emplace(Bottleneck::Shape{dice_.pick({50.0, 1000.0, 100'000.0}),
                                                  dice_.pick<size_t>({80'000, 1'000'000}),
                                                  dice_.pick<size_t>({10'000, SIZE_MAX})});
    }
    if (dice_.one_in(16)) world_.weather.delay = 50ms;
    if (dice_.one_in(6)) {
      world_.weather.detour[dice_.below(kPaths)] = dice_.pick<Duration>({300us, kDeadPath});
    }
  }

  void plan_operations() {
    for (size_t count = 1 + dice_.below(largest_size_ > 64 * kKiB ? 6 : 40); count > 0;) {
      const size_t from = dice_.below(nodes_);
      const size_t to = dice_.one_in(16) ? from : (from + 1 + dice_.below(nodes_ - 1)) % nodes_;
      const size_t burst = 1 + dice_.size_up_to(count - 1);
      count -= burst;
      world_.after(dice_.up_to(span_), [=, this] {
        for (size_t i = 0; i < burst; ++i) {
          if (dice_.one_in(4)) ledger_.post_receive(from, to, dice_.one_in(2));
          ledger_.submit(from, to, dice_.one_in(2) ? span_ : 0s);
        }
      });
    }
  }

  /// They are no disaster: all nodes share two networks, of which one is spared, and first contact
  /// is over or can wait.
  void plan_rail_failures() {
    const unsigned spared = dice_.below(2);
    for (size_t count = dice_.below(24); count > 0; --count) {
      const unsigned network = (spared + 1 + dice_.below(kNetworks - 1)) % kNetworks;
      world_.after(dice_.up_to(span_), [this, network] { fail_rail(network); });
    }
  }

  bool is_rail_down(const Address& from, const Address& to) const {
    const Time now = world_.now();
    return now < mute_until_[World::node_of(from)][World::network_of(from)] ||
           now < deaf_until_[World::node_of(to)][World::network_of(to)];
  }

  void fail_rail(unsigned network) {
    const size_t node = dice_.below(nodes_);
    const Duration longest = network == 0 ? kPeerTimeout / 2 : 10 * kPeerTimeout;
    const Time end = world_.now() + dice_.up_to(dice_.pick<Duration>({300ms, longest, longest}));
    if (!dice_.one_in(4)) mute_until_[node][network] = end;
    if (!dice_.one_in(4)) deaf_until_[node][network] = end;
  }

  void start(size_t node) {
    NodeConfig config{.peer_timeout = kPeerTimeout,
                      .mtu = dice_.pick<size_t>({1280, 1500, 9000, 9000, 65535}),
                      .socket_buffer = dice_.pick<size_t>({212992, 8 * kMiB})};
    config.ctx = {.tx_size = dice_.pick<size_t>({4, limits::kQueueSize, limits::kQueueSize}),
                  .unexpected_limit = dice_.pick<size_t>({4 * kKiB, 64 * kMiB}),
                  .orders_rma = dice_.one_in(2)};
    for (unsigned network = 1; has_rails_ && network < kNetworks; ++network) {
      if (network > 1 && dice_.one_in(2)) continue;
      config.rails.push_back({network, dice_.pick({100.0, 80'000.0}),
                              dice_.pick<size_t>({1500, 9000}),
                              dice_.pick<Duration>({0us, 0us, 300us, 10ms})});
    }
    if (has_rails_ && dice_.one_in(2)) std::ranges::reverse(config.rails);
    if (encrypts_) config.key = Secret(bytes_of("key"));
    config.encrypt = encrypts_;
    if (addressing_ == Addressing::whole) config.token = tokens_[node];
    if (addressing_ == Addressing::host_and_port)
      config.token = make_token(dice_.word(), World::address_of(node).bytes());
    config.user_key = kUserKey;
    tcp_.configure(config);
    config.on_completion = [this](const Completion& entry, const Failure* failure) {
      if (!tcp_.takes_completion()) ledger_.complete(entry, failure);
    };
    world_.start(node, config);
  }

  void kill(size_t node) {
    ledger_.note_death(node);
    world_.kill(node);
  }

  /// Either side of the timeout.
  Duration outage() {
    const Duration length = dice_.up_to(dice_.pick<Duration>({100us, 20ms, 1s, 2 * kPeerTimeout}));
    mended_at_ = std::max(mended_at_, world_.now() + length + 1us);
    return length;
  }

  void partition() {
    const size_t one = dice_.below(nodes_);
    const size_t other = (one + 1) % nodes_;
    cut_until_[one][other] = world_.now() + outage();
    if (!dice_.one_in(3)) cut_until_[other][one] = cut_until_[one][other];
  }

  void restart() {
    const size_t node = dice_.below(nodes_);
    if (!world_.node(node)) return;
    kill(node);
    const Duration down = outage();
    if (addressing_ != Addressing::public_service && !dice_.one_in(3))
      world_.after(dice_.up_to(down / 2), [this, node] { let_another_job_take_the_port(node); });
    world_.after(down, [this, node] {
      if (const Node* stranger = world_.stranger(node)) {
        const netshm_stats seen = stranger->ctx.statistics();
        insist(
            seen.net.peers + seen.net.rx_bytes + seen.net.rx_messages + seen.net.tx_messages == 0,
            "another job on the port of node {} has had a connection", node);
      }
      start(node);
      for (size_t other = 0; other < nodes_; ++other) {
        if (dice_.one_in(2)) ledger_.submit(node, other, 0s);
        if (dice_.one_in(2)) ledger_.submit(other, node, 0s);
      }
    });
  }

  /// Another user's job calls all our ports. Whole addresses also keep our traffic from a job that
  /// has our keys.
  void let_another_job_take_the_port(size_t node) {
    if (world_.node(node)) return;
    const bool same_user = addressing_ == Addressing::whole && dice_.one_in(2);
    const bool same_key = same_user && encrypts_;
    Node& stranger = world_.start_stranger(
        node, {.key = same_key ? Secret(bytes_of("key")) : Secret(),
               .encrypt = same_key,
               .user_key = same_user ? kUserKey : text("that of user {}", node)});
    for (size_t other = 0; other < nodes_ && !same_user; ++other) {
      if (other != node) stranger.send(other, {}, node);
    }
    stranger.wake();
    shared_a_port_ = true;
  }

  /// Applications come and go as they please.
  void change_habit() {
    Node* node = world_.node(dice_.below(nodes_));
    if (node) node->change_habit(dice_.pick({Habit::spins, Habit::sleeps, Habit::computes}));
  }

  /// A short stop is no disaster.
  void stall() {
    Node* node = world_.node(dice_.below(nodes_));
    if (node) node->stall_until(world_.now() + dice_.up_to(500ms));
  }

  /// Whether nothing is held for any transfer.
  bool idle() const {
    for (size_t index = 0; index < nodes_; ++index) {
      const Node& node = *world_.node(index);
      if (node.ctx.has_transfers() || !node.nic().flushed()) return false;
    }
    return true;
  }

  void print(size_t from, size_t to, const Datagram& datagram) const {
    const auto head = load<net::PacketHeader>(datagram.data());
    const uint64_t first = net::first_offset(head.connection);
    std::string line =
        text("{:>11} ns  {} to {}  type {:#x}  {} bytes", (world_.now() - began_) / 1ns, from, to,
             int(head.type), datagram.size());
    if (!net::is_handshake(head.type)) {
      const unsigned subflow = net::subflow_of(head.number);
      line += text("  id {:04x}  number {}.{}  path {}  ack {}", head.connection & 0xffff, subflow,
                   head.number - net::first_number_of(subflow), head.path, head.ack - first);
    }
    if (head.type == net::PacketType::data) line += text("  offset {}", head.offset - first);
    std::puts(line.c_str());
  }

  void describe() const {
    for (size_t node = 0; node < nodes_; ++node)
      std::puts(world_.node(node)->ctx.describe_locked().c_str());
  }

  World world_;
  const bool has_rails_;
  const bool encrypts_;
  const Addressing addressing_;
  TcpPlot tcp_;
  std::array<Token, kMostNodes> tokens_{};
  bool shared_a_port_ = false;
  Dice& dice_ = world_.dice;
  const Time began_ = world_.now();
  const size_t nodes_ = 2 + dice_.below(kMostNodes - 1);
  const size_t largest_size_ =
      dice_.one_in(16) ? 600 * kKiB : dice_.pick<size_t>({100, 3000, 20 * kKiB, 64 * kKiB});
  const Duration span_ = dice_.pick<Duration>({50us, 1ms, 30ms, 600ms});
  const size_t disasters_ = dice_.pick({0, 0, 0, 1, 1, 3});
  Ledger ledger_{world_, largest_size_};
  std::array<std::array<Time, kMostNodes>, kMostNodes> cut_until_{};
  std::array<std::array<Time, kNetworks>, kMostNodes> mute_until_{}, deaf_until_{};
  Time mended_at_;
};

std::optional<uint64_t> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? std::optional(std::stoull(value)) : std::nullopt;
}

TEST(Promise, HoldsForEverySeed) {
  const bool replay = number_in("NETSHM_SEED") && !number_in("NETSHM_SEEDS");
  const uint64_t first = number_in("NETSHM_SEED").value_or(1);
  const uint64_t count = number_in("NETSHM_SEEDS").value_or(replay ? 1 : 2000);
  size_t breaches = 0;
  size_t with_errors = 0;
  size_t with_failovers = 0;
  size_t with_other_jobs = 0;
  size_t with_resets = 0;
  for (uint64_t done = 1; done <= count && breaches < 10; ++done) {
    const uint64_t seed = first + done - 1;
    Scenario scenario(seed);
    std::string breach;
    try {
      breach = scenario.run(replay);
    } catch (const std::logic_error& error) {
      breach = error.what();
    }
    EXPECT_EQ(breach, "") << "replay with NETSHM_SEED=" << seed;
    breaches += !breach.empty();
    with_other_jobs += scenario.shared_a_port();
    with_resets += scenario.has_reset_a_link();
    with_errors += scenario.errors() > 0;
    with_failovers += breach.empty() && scenario.failed_over();
    if (done % 10000 == 0) std::cout << done << " seeds, " << breaches << " breaches" << std::endl;
  }
  if (count >= 1000 && breaches == 0) {
    EXPECT_GT(with_errors, count / 20) << "the disasters are too mild";
    EXPECT_GT(with_other_jobs, count / 20) << "ports are hardly ever reused";
    EXPECT_GT(with_resets, count / 20) << "TCP is hardly ever disturbed";
    EXPECT_GT(with_failovers, count / 80) << "the failures of rails are too mild";
  }
}

TEST(Promise, ASeedReplaysExactly) {
  const auto trace_of = [](uint64_t seed) {
    Scenario scenario(seed);
    scenario.run(false);
    return scenario.trace();
  };
  for (uint64_t seed = 1; seed <= 50; ++seed) {
    EXPECT_EQ(trace_of(seed), trace_of(seed)) << seed;
    EXPECT_NE(trace_of(seed), trace_of(seed + 1)) << seed;
  }
}

}  // namespace
}  // namespace netshm::test
