// Congestion, paths and scale. All rates are in virtual time, so they are the same on any machine.
#include <gtest/gtest.h>

#include <numeric>

#include "tests/simulation/traffic.hpp"
#include "tests/support/heap.hpp"

namespace netshm::test {
namespace {

constexpr size_t kUsualSocketBuffer = 212992;

double sum_of(const std::vector<double>& rates) {
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

TEST(Congestion, ThirtyTwoSendersKeepTheGoodputOfOneAndShareIt) {
  for (const size_t mtu : {1500, 9000, 65535}) {
    const auto rates_of = [mtu](size_t senders) {
      Flood flood(senders, 16 * kKiB, {.mtu = mtu, .socket_buffer = kUsualSocketBuffer});
      flood.world.run_for(10ms);
      auto rates = flood.measure(senders == 1 ? 2ms : 100ms);
      EXPECT_EQ(flood.failures, 0);
      return rates;
    };
    const double alone = sum_of(rates_of(1));
    const auto rates = rates_of(32);
    const double mean = sum_of(rates) / 32;
    std::cout << text("MTU {}: {:.0f}% of one sender's goodput; shares from {:.2f} to {:.2f}\n",
                      mtu, 100 * sum_of(rates) / alone, std::ranges::min(rates) / mean,
                      std::ranges::max(rates) / mean);
    EXPECT_GE(sum_of(rates), 0.8 * alone) << mtu;
    EXPECT_GE(std::ranges::min(rates), mean / 2) << mtu;
    EXPECT_LE(std::ranges::max(rates), mean * 2) << mtu;
  }
}

TEST(Congestion, ThoseWhoAskForAGrantGetItThoughPacketsAreLost) {
  constexpr size_t kSenders = 8;
  constexpr size_t kMessagesEach = 20;
  const Datagram message(100 * kKiB);
  Datagram room(message.size());
  Outcomes outcomes;
  std::array<size_t, kSenders + 1> sent{};
  size_t requests = 0;
  World world(1, kSenders + 1);
  world.weather.loss = 5;
  world.tap = [&](size_t /*from*/, size_t /*to*/, const Datagram& datagram) {
    const auto head = load<net::PacketHeader>(datagram.data());
    const bool asks =
        head.type == net::PacketType::ack && head.flags & net::PacketHeader::kWantsGrant;
    return !asks || ++requests % 4 != 0;
  };
  Node& receiver =
      world.start(0, outcomes.watch({.mtu = 9000, .socket_buffer = kUsualSocketBuffer}));
  for (size_t i = 0; i < kSenders * kMessagesEach; ++i) receiver.post(room, 0, nullptr);

  // Each waits for one message to complete before it sends the next.
  for (size_t index = 1; index <= kSenders; ++index) {
    const auto send_next = [&, index] {
      if (sent[index]++ == kMessagesEach) return;
      world.node(index)->send(0, message, 0);
      world.node(index)->wake();
    };
    world.start(index,
                {.mtu = 9000, .on_completion = [&, send_next](const Completion&, const Failure*) {
                   world.after(0s, send_next);
                 }});
    send_next();
  }
  EXPECT_TRUE(world.run_until([&] { return outcomes.received == kSenders * kMessagesEach; }, 5s));
  EXPECT_GE(requests, kMessagesEach);
  world.run_for(1s);
}

TEST(Paths, TrafficLeavesOneThatIsSlowOrDead) {
  for (const Duration detour : {Duration(500us), kDeadPath}) {
    Flood flood(1, 16 * kKiB, {.mtu = 9000, .socket_buffer = kUsualSocketBuffer});
    std::array<size_t, kPaths> packets{};
    flood.world.tap = [&](size_t from, size_t /*to*/, const Datagram& datagram) {
      const auto head = load<net::PacketHeader>(datagram.data());
      if (from == 1 && head.type == net::PacketType::data) ++packets[head.path];
      return true;
    };
    flood.world.run_for(1ms);
    const double before = flood.measure(2ms)[0];
    const size_t taken = std::ranges::max_element(packets) - packets.begin();
    flood.world.weather.detour[taken] = detour;
    flood.world.run_for(60ms);

    packets = {};
    EXPECT_GE(flood.measure(2ms)[0], 0.9 * before);
    EXPECT_EQ(packets[taken], 0);
    EXPECT_EQ(flood.failures, 0);
    flood.world.tap = nullptr;
  }
}

TEST(Paths, ASilentNarrowHopIsFoundQuickly) {
  Outcomes outcomes;
  Datagram message(200 * kKiB);
  Datagram room(message.size());
  World world(1, 2);
  world.weather = {.narrowest_hop = 1252, .icmp_errors = false};
  world.start(0, outcomes.watch({.mtu = 65535})).post(room, 0, nullptr);
  world.start(1, {.mtu = 65535}).send(0, message, 0);
  EXPECT_TRUE(world.run_until([&] { return outcomes.received == 1; }, 200ms));
}

TEST(Paths, OneThatCarriesProbesButNoDataFailsInTime) {
  Outcomes outcomes;
  const Datagram message(4 * kKiB);
  World world(1, 2);
  world.weather = {.narrowest_hop = 300, .icmp_errors = false};
  world.start(0);
  world.start(1, outcomes.watch({.peer_timeout = 30s})).send(0, message, 0);
  EXPECT_TRUE(world.run_until([&] { return outcomes.failed == 1; }, 31s));
  EXPECT_EQ(outcomes.error, FI_ETIMEDOUT);
}

TEST(Scale, FourThousandEndpointsStartTogether) {
  constexpr size_t kRanks = 4096;
  Outcomes outcomes;
  World world(1, kRanks);
  world.weather = {.loss = 1, .jitter = 20us};
  // Each greets its neighbours and the root, whether or not they are up yet.
  for (size_t rank = 0; rank < kRanks; ++rank) {
    world.after(world.dice.up_to(50ms), [&, rank] {
      Node& node = world.start(rank, outcomes.watch({.socket_buffer = kUsualSocketBuffer}));
      for (const size_t to : {size_t{0}, (rank + 1) % kRanks, rank ^ kRanks / 2})
        node.send(to, {}, 0);
      for (size_t i = rank == 0 ? kRanks + 2 : 2; i > 0; --i) node.post({}, 0, nullptr);
    });
  }
  EXPECT_TRUE(world.run_until(
      [&] { return outcomes.sent == 3 * kRanks && outcomes.received == 3 * kRanks; }, 1s));
  EXPECT_EQ(outcomes.failed, 0) << outcomes.cause;
}

TEST(Bounds, AFloodToOneWhoPostsNothingIsHeldWithinTheLimitAndAllArrives) {
  constexpr size_t kMessages = 2000;
  constexpr size_t kLimit = 2 * kMiB;
  Outcomes outcomes;
  const Datagram message(16 * kKiB);
  Datagram room(message.size());
  World world(1, 2);
  world.weather.loss = 2;
  Node& receiver = world.start(0, outcomes.watch({.ctx = {.unexpected_limit = kLimit}}));
  Node& sender = world.start(1, outcomes.watch());
  for (size_t i = 0; i < kMessages; ++i) ASSERT_EQ(sender.send(0, message, 0), 0);
  const size_t before = heap_in_use();
  world.run_for(1s);
  EXPECT_EQ(receiver.ctx.statistics().unexpected_messages, kMessages);
  EXPECT_LE(receiver.ctx.statistics().unexpected_bytes, kLimit);
  EXPECT_LE(heap_in_use(), before + 2 * kLimit);

  for (size_t i = 0; i < kMessages; ++i) receiver.post(room, 0, nullptr);
  receiver.wake();
  EXPECT_TRUE(world.run_until(
      [&] { return outcomes.sent == kMessages && outcomes.received == kMessages; }, 1s));
}

}  // namespace
}  // namespace netshm::test
