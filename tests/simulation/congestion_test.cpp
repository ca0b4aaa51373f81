// Congestion control on links with a queue. All figures are in virtual time, so they are the same
// on any machine.
#include <gtest/gtest.h>

#include "tests/simulation/tcp_flow.hpp"
#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

struct LinkSpec {
  Bottleneck::Shape shape;
  Duration round_trip;
  Weather weather{};
  NodeConfig nodes{};
  size_t senders = 1;
  size_t message = kMiB;
};

/// Senders that flood node 0 through a bottleneck.
class LoadedLink {
 public:
  explicit LoadedLink(const LinkSpec& spec)
      : spec_(spec),
        flood_(spec.senders, spec.message, spec.nodes, with_delay(spec),
               std::max(static_cast<size_t>(spec.shape.mbit * (spec.round_trip / 1us) / 2),
                        6 * kMiB)) {
    world.bottleneck.emplace(spec.shape);
  }

  /// Runs on, and returns the share of the link that carried our bytes for the first time.
  double measure(Duration time) {
    tcp.counts = {};
    const uint64_t before = retransmissions();
    rates = flood_.measure(time);
    EXPECT_EQ(flood_.failures, 0);
    const Bottleneck::Counts& ours = world.at_bottleneck;
    repeated = static_cast<double>(retransmissions() - before) / static_cast<double>(ours.packets);
    tcp_share = share_of(tcp.counts.bytes, time);
    const double share = share_of(ours.bytes, time) *
                         (1 - std::max(repeated - ours.loss() - spec_.weather.loss / 100.0, 0.0));
    std::cout << text(
        "{} Mbit/s, {} us, queue {}: ours {:.3f}, tcp {:.3f}; queueing {} us, loss {:.2f}%, "
        "repeated {:.2f}%\n",
        spec_.shape.mbit, spec_.round_trip / 1us, spec_.shape.queue, share, tcp_share,
        ours.mean_delay() / 1us, 100 * ours.loss(), 100 * repeated);
    return share;
  }

 private:
  static Weather with_delay(LinkSpec spec) {
    spec.weather.delay = spec.round_trip / 2;
    return spec.weather;
  }
  double share_of(size_t bytes, Duration time) const {
    return time_on_link(bytes, spec_.shape.mbit) * 1.0 / time;
  }
  uint64_t retransmissions() const {
    uint64_t sum = 0;
    for (size_t i = 1; i <= spec_.senders; ++i)
      sum += world.node(i)->nic().statistics().retransmissions;
    return sum;
  }

  const LinkSpec spec_;
  Flood flood_;

 public:
  World& world = flood_.world;
  TcpFlow tcp{world};
  // Of the last measurement.
  std::vector<double> rates;
  double tcp_share = 0;
  double repeated = 0;
};

double jain_index(const std::vector<double>& rates) {
  double sum = 0;
  double squares = 0;
  for (const double rate : rates) {
    sum += rate;
    squares += rate * rate;
  }
  return sum * sum / (static_cast<double>(rates.size()) * squares);
}

NodeConfig fast_nodes(size_t mtu) {
  return {.mtu = mtu, .link_mbit = 100'000, .process_mbit = 400'000};
}

TEST(Links, OfAnyLengthAreFilledWithLittleQueueAndNoLoss) {
  for (const LinkSpec& spec : std::initializer_list<LinkSpec>{
           {{10}, 2ms, {}, {}, 1, 16 * kKiB},
           {{400}, 200us},
           {{100}, 2ms},
           {{400, 4'000'000}, 20ms, {}, {.socket_buffer = 2 * 212992}},
           {{400, 10'000'000}, 100ms, {}, {.mtu = 9000}},
           {{10'000, 10'000'000}, 2ms, {}, fast_nodes(9000)},
           {{40'000, 4'000'000}, 10us, {}, fast_nodes(9000)},
           {{100'000, 10'000'000}, 200us, {}, fast_nodes(9000)},
       }) {
    LoadedLink link(spec);
    const Duration settling = 2ms + 20 * spec.round_trip + time_on_link(2 * kMiB, spec.shape.mbit);
    link.world.run_for(settling);
    EXPECT_GE(link.measure(2 * settling), 0.95);
    EXPECT_EQ(link.world.at_bottleneck.drops, 0);
    EXPECT_LE(link.world.at_bottleneck.mean_delay() / 1us,
              time_on_link(spec.shape.queue, spec.shape.mbit) / 4 / 1us);
  }
}

TEST(Links, AreFilledByEagerMessagesWhateverTheSenderDoesMeanwhile) {
  for (const size_t message : {kKiB, size_t{33'000}}) {
    for (const Habit habit : {Habit::spins, Habit::sleeps}) {
      LoadedLink link(
          {{400, 2'000'000}, 20ms, {}, {.mtu = 9000, .socket_buffer = 2 * 212992}, 1, message});
      for (const size_t node : {0, 1}) link.world.node(node)->change_habit(habit);
      link.world.run_for(400ms);
      EXPECT_GE(link.measure(200ms), 0.95);
    }
  }
}

TEST(Links, AShortMessageWaitsLittleBehindALongOne) {
  constexpr uint64_t kPing = 7;
  const Datagram bulk(8 * kMiB);
  Datagram room(bulk.size());
  Outcomes outcomes;
  World world(1, 2);
  world.weather.delay = 1ms;
  world.bottleneck.emplace(Bottleneck::Shape{100});
  Node& receiver = world.start(0, outcomes.watch());
  Node& sender = world.start(1);
  receiver.post(room, 0, nullptr);
  sender.send(0, bulk, 0);
  world.run_for(200ms);
  for (size_t pings = 1; pings <= 10; ++pings) {
    receiver.post({}, kPing, nullptr);
    sender.send(0, {}, kPing);
    sender.wake();
    EXPECT_TRUE(world.run_until([&] { return outcomes.received == pings; }, 10ms));
  }
}

TEST(Links, ThatReorderAreFilledAndLittleIsSentTwice) {
  for (const LinkSpec& spec : std::initializer_list<LinkSpec>{
           {{200}, 2ms, {.stragglers = 10, .straggling = 1ms}},
           {{200}, 20ms, {.stragglers = 1, .straggling = 10ms}},
           {{200}, 200us, {.stragglers = 10, .straggling = 1ms}},
       }) {
    LoadedLink link(spec);
    link.world.run_for(100ms + 10 * spec.round_trip);
    EXPECT_GE(link.measure(100ms + 20 * spec.round_trip), 0.93);
    EXPECT_LE(link.repeated, 0.005);
  }
}

TEST(Links, RandomLossOnAShortOneIsNotCongestion) {
  LoadedLink link({{10'000}, 50us, {.loss = 1}});
  link.world.run_for(5ms);
  EXPECT_GE(link.measure(10ms), 0.9);
}

TEST(Links, WithAShallowQueueAreFilled) {
  for (const LinkSpec& spec :
       std::initializer_list<LinkSpec>{{{100, 15'000}, 2ms}, {{100, 60'000}, 20ms}}) {
    LoadedLink link(spec);
    link.world.run_for(1s);
    EXPECT_GE(link.measure(2s), 0.8);
    EXPECT_LE(link.world.at_bottleneck.loss(), 0.01);
  }
}

TEST(Links, WithAShallowQueueLoseLittleToSlowStart) {
  const Datagram message(kMiB);
  Datagram room(message.size());
  for (uint64_t seed = 1; seed <= 8; ++seed) {
    Outcomes outcomes;
    World world(seed, 2);
    world.weather = {.stragglers = seed > 1 ? 1U : 0, .delay = 10ms};
    world.bottleneck.emplace(Bottleneck::Shape{400, 200'000});
    for (const size_t index : {0, 1})
      world.start(index, outcomes.watch({.socket_buffer = 2 * 212992}));
    // The sender pauses after each pair of messages, and then starts with its whole window.
    for (const size_t size : {32 * kKiB, 32 * kKiB, 32 * kKiB, kMiB, kMiB}) {
      for (int i = 0; i < 2; ++i) {
        world.node(0)->post(room, 0, nullptr);
        world.node(1)->send(0, Bytes(message).first(size), 0);
      }
      world.node(1)->wake();
      const size_t sent = outcomes.sent + 2;
      ASSERT_TRUE(world.run_until([&] { return outcomes.sent == sent; }, 2s));
    }
    EXPECT_LE(world.at_bottleneck.loss(), 0.05) << "seed " << seed;
  }
}

TEST(Links, ThatStallOnceInSlowStartAreFilledAsSoon) {
  const auto share_after = [](Duration start, Duration stall) {
    LoadedLink link({{2'000, 10'000'000}, 50ms, {}, fast_nodes(9000)});
    World& world = link.world;
    world.run_for(start);
    // What enters the link during the stall leaves it at the stall's end.
    for (Duration left = stall; left > 0s; left -= 100us) {
      world.weather.delay = 25ms + left;
      world.run_for(100us);
    }
    world.weather.delay = 25ms;
    world.run_for(600ms - start - stall);
    return link.measure(100ms);
  };
  const double undisturbed = share_after(0ms, 0ms);
  for (const Duration start : {151ms, 202ms, 210ms, 220ms, 255ms, 265ms, 280ms, 330ms})
    EXPECT_GE(share_after(start, 4ms), 0.8 * undisturbed) << start / 1ms << " ms";
}

TEST(Fairness, BesideCubicEachGetsItsShare) {
  for (const bool tcp_first : {false, true}) {
    for (const LinkSpec& spec : std::initializer_list<LinkSpec>{{{100, 25'000}, 2ms},
                                                                {{100, 100'000}, 2ms},
                                                                {{100, 1'000'000}, 2ms},
                                                                {{100, 250'000}, 20ms}}) {
      LoadedLink link(spec);
      if (tcp_first) link.world.node(1)->stall_until(link.world.now() + 2s);
      link.world.run_for(tcp_first ? 0s : 500ms);
      link.tcp.start();
      link.world.run_for(tcp_first ? 3s : 1s);
      EXPECT_GE(link.measure(8s), 0.3);
      EXPECT_GE(link.tcp_share, 0.3);
    }
  }
}

TEST(Fairness, TheQueueIsShortAgainOnceCubicHasLeft) {
  LoadedLink link({{100, 300'000}, 2ms});
  link.tcp.start();
  link.world.run_for(1s);
  link.tcp.stop();
  link.world.run_for(2s);
  EXPECT_GE(link.measure(500ms), 0.95);
  EXPECT_LE(link.world.at_bottleneck.mean_delay() / 1us, 2000);
}

TEST(Fairness, OurOwnFlowsShareALinkAndKeepItsQueueShort) {
  for (const size_t senders : {2, 4})
    for (const Duration round_trip : {2ms, 20ms}) {
      LoadedLink link({{100}, round_trip, {}, {}, senders, 300 * kKiB});
      for (size_t i = 2; i <= senders; ++i)
        link.world.node(i)->stall_until(link.world.now() + i * 100ms);
      link.world.run_for(2s);
      EXPECT_GE(link.measure(3s), 0.95);
      EXPECT_GE(jain_index(link.rates), 0.75);
      EXPECT_LE(link.world.at_bottleneck.mean_delay() / 1us, 15000);
    }
}

TEST(Fairness, SixtyFourSendersFillAPortWithEcnAndLoseNothing) {
  for (const size_t mtu : {1500, 9000}) {
    LoadedLink link({{100'000, 1'000'000, 100'000}, 10us, {}, fast_nodes(mtu), 64, 64 * kKiB});
    link.world.run_for(6ms);
    EXPECT_GE(link.measure(16ms), 0.9);
    EXPECT_GE(jain_index(link.rates), 0.95);
    EXPECT_EQ(link.world.at_bottleneck.drops, 0);
  }
}

}  // namespace
}  // namespace netshm::test
