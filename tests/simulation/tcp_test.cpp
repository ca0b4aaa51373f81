// TCP beside the datagrams: which of them carries what, and how each stands in for the other.
#include <gtest/gtest.h>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

NodeConfig with_tcp(NodeConfig config = {}) {
  config.tcp = std::nullopt;
  return config;
}

/// On a link of this speed, with hosts that are no limit.
NodeConfig on_link(double mbit) { return with_tcp({.link_mbit = mbit, .process_mbit = 1e6}); }

netshm_path_stats stats_of(const World& world, size_t node) {
  return world.node(node)->nic().statistics();
}

/// Of what node 1 sends in the next `time`.
double share_of_tcp(Flood& flood, Duration time) {
  const netshm_path_stats before = stats_of(flood.world, 0);
  flood.measure(time);
  const netshm_path_stats after = stats_of(flood.world, 0);
  EXPECT_GT(after.rx_bytes, before.rx_bytes);
  return static_cast<double>(after.tcp_rx_bytes - before.tcp_rx_bytes) /
         static_cast<double>(after.rx_bytes - before.rx_bytes);
}

void set_for_datagrams(World& world, Passage fate) {
  world.middlebox = [fate](const Envelope&) { return fate; };
}
void set_for_tcp(World& world, Passage fate) {
  world.tcp.firewall = [fate](const Address&, const Address&) { return fate; };
}

TEST(TcpForBulk, FillsAFastLanThroughTheUsualSocketBuffer) {
  for (const Duration round_trip : {30us, 60us, 100us}) {
    NodeConfig config = on_link(100'000);
    config.socket_buffer = size_t{2} * 212'992;
    Flood flood(1, kMiB, config, {.delay = round_trip / 2}, 8 * kMiB);
    flood.measure(3ms);
    EXPECT_GT(flood.measure(5ms).front() * 8, 90) << round_trip / 1us << " us";
  }
}

TEST(TcpForBulk, KeepsAShortMessageWaitingForUnderTwoMilliseconds) {
  for (const double mbit : {10'000, 100'000}) {
    Outcomes outcomes;
    const Datagram bulk(kMiB);
    Datagram room(kMiB);
    World world(1, 2);
    for (const size_t node : {0, 1}) world.start(node, outcomes.watch(on_link(mbit)));
    const auto send_bulk = [&](size_t count) {
      for (; count > 0; --count) {
        world.node(0)->post(room, 0, nullptr);
        world.node(1)->send(0, bulk, 0);
      }
      world.node(1)->wake();
    };
    send_bulk(8);
    ASSERT_TRUE(world.run_until([&] { return outcomes.sent == 8; }, 1s));
    send_bulk(100);
    world.run_for(1ms);
    world.node(1)->send(0, {}, 1);
    world.node(1)->wake();
    EXPECT_TRUE(world.run_until(
        [&] { return world.node(0)->ctx.statistics().unexpected_messages > 0; }, 2ms))
        << mbit;
    EXPECT_GT(stats_of(world, 1).tcp_tx_bytes, 4 * kMiB);
  }
}

TEST(TcpForBulk, IsNotForSlowLongOrLossyPaths) {
  Flood slow(1, kMiB, on_link(1000));
  EXPECT_EQ(share_of_tcp(slow, 100ms), 0);
  Flood far(1, kMiB, on_link(10'000), {.delay = 2ms});
  EXPECT_EQ(share_of_tcp(far, 60ms), 0);
  Flood lossy(1, kMiB, on_link(10'000), {.loss = 1});
  EXPECT_EQ(share_of_tcp(lossy, 10ms), 0);
}

TEST(TcpForBulk, IsLeftWhenThePathBeginsToLoseAndTakenAgainLater) {
  Flood flood(1, kMiB, on_link(10'000));
  flood.measure(5ms);
  EXPECT_GT(share_of_tcp(flood, 10ms), 0.9);
  flood.world.weather.loss = 3;
  flood.measure(50ms);
  EXPECT_EQ(share_of_tcp(flood, 10ms), 0);
  flood.world.weather.loss = 0;
  flood.measure(280ms);
  EXPECT_GT(share_of_tcp(flood, 10ms), 0.9);
}

TEST(TcpForBulk, IsNotWaitedForWhereItNeverPasses) {
  for (const Passage fate : {Passage::dropped, Passage::rejected}) {
    Flood flood(1, kMiB, on_link(10'000));
    set_for_tcp(flood.world, fate);
    EXPECT_GT(flood.measure(20ms).front() * 8, 8.5);
    EXPECT_EQ(flood.failures, 0);
  }
}

TEST(TcpForBulk, ThatStopsPassingCostsAFewMilliseconds) {
  Flood flood(1, kMiB, on_link(10'000));
  flood.measure(5ms);
  ASSERT_GT(share_of_tcp(flood, 5ms), 0.9);
  set_for_tcp(flood.world, Passage::dropped);
  flood.measure(25ms);
  EXPECT_GT(flood.measure(20ms).front() * 8, 8.5);
  EXPECT_EQ(flood.failures, 0);
}

TEST(TcpForBulk, ReachesAPeerWhoseFirewallAdmitsNoCalls) {
  bool has_called = false;
  Flood flood(1, kMiB, on_link(10'000));
  flood.world.tcp.firewall = [&](const Address& from, const Address&) {
    has_called |= World::node_of(from) == 0;
    return has_called ? Passage::forwarded : Passage::dropped;
  };
  flood.measure(5ms);
  EXPECT_GT(share_of_tcp(flood, 5ms), 0.9);
}

TEST(TcpForBulk, AddsUpTheRails) {
  NodeConfig config = on_link(5000);
  config.rails = {{1, 15'000}};
  Flood flood(1, kMiB, config, {}, 16 * kMiB);
  flood.measure(15ms);
  EXPECT_GT(flood.measure(20ms).front() * 8, 18);
  for (const netshm_rail_stats& rail : flood.world.node(1)->nic().rail_statistics())
    EXPECT_GT(rail.tcp_tx_bytes, rail.tx_bytes / 2) << rail.name;
}

/// Node 0 and its peers, which exchange single messages.
class TcpPeers : public testing::Test {
 protected:
  static constexpr size_t kNodes = 48;

  void TearDown() override { world_.tap = {}; }

  void start(size_t count, const NodeConfig& config = with_tcp()) {
    for (size_t node = 0; node < count; ++node) world_.start(node, outcomes_.watch(config));
  }
  void post(size_t from, size_t to, Bytes message) {
    world_.node(to)->post(room_, from, nullptr);
    world_.node(from)->send(to, message, from);
    world_.node(from)->wake();
    ++posted_;
  }
  bool all_arrive_within(Duration time) {
    return world_.run_until(
        [this] { return outcomes_.sent == posted_ && outcomes_.received == posted_; }, time);
  }
  bool arrives_within(Duration time, size_t from = 1, size_t to = 0) {
    post(from, to, Bytes(message_).first(100));
    return all_arrive_within(time);
  }
  std::vector<std::unique_ptr<net::TcpSocket>> call_as_strangers(uint16_t count) {
    std::vector<std::unique_ptr<net::TcpSocket>> sockets;
    for (uint16_t port = 1; port <= count; ++port) {
      const Address address = net::ip::with_port(World::address_of(9), port);
      sockets.push_back(
          strangers_.emplace_back(world_, address, 1000, 1, [] {}).dial({World::address_of(0)}));
    }
    world_.run_for(1ms);
    return sockets;
  }
  void earn_a_link() {
    for (int turn = 0; turn < 3; ++turn) {
      post(1, 0, message_);
      ASSERT_TRUE(all_arrive_within(1s));
    }
    ASSERT_GT(stats_of(world_, 1).tcp_tx_bytes, 0);
  }

  Outcomes outcomes_;
  const Datagram message_ = Dice(1).bytes(kMiB);
  Datagram room_ = Datagram(kMiB);
  size_t posted_ = 0;
  World world_{1, kNodes};
  std::deque<SimulatedTcpPort> strangers_;
};

TEST_F(TcpPeers, ShortMessagesStayInDatagramsAndAnIdleLinkIsClosed) {
  start(2);
  for (int turn = 0; turn < 1000; ++turn) ASSERT_TRUE(arrives_within(1s));
  EXPECT_EQ(world_.tcp.connections, 0);
  earn_a_link();
  const uint64_t over_tcp = stats_of(world_, 1).tcp_tx_bytes;
  ASSERT_TRUE(arrives_within(1s));
  EXPECT_EQ(stats_of(world_, 1).tcp_tx_bytes, over_tcp);
  world_.run_for(8s);
  EXPECT_EQ(stats_of(world_, 0).tcp_links + stats_of(world_, 1).tcp_links, 0);
}

TEST_F(TcpPeers, FirstContactTakesUnderASecondWithoutDatagramsAndTheNextNoWait) {
  for (const Passage fate : {Passage::dropped, Passage::rejected}) {
    set_for_datagrams(world_, fate);
    start(3);
    EXPECT_TRUE(arrives_within(400ms, 0, 1));
    EXPECT_TRUE(arrives_within(1ms, 0, 2));
    EXPECT_EQ(stats_of(world_, 0).tcp_only_peers, 2);
  }
}

TEST_F(TcpPeers, DatagramsThatStopAreReplacedWithinASecondAndComeBack) {
  start(2);
  for (const Passage fate : {Passage::dropped, Passage::rejected}) {
    for (const size_t deaf : {0, 1}) {
      ASSERT_TRUE(arrives_within(1ms));
      world_.middlebox = [=](const Envelope& envelope) {
        return envelope.to == deaf ? fate : Passage::forwarded;
      };
      EXPECT_TRUE(arrives_within(700ms));
      EXPECT_TRUE(arrives_within(1ms, 0, 1));
      world_.run_for(2s);
      EXPECT_TRUE(arrives_within(1ms));
      EXPECT_EQ(stats_of(world_, 1).tcp_only_peers, 1);

      world_.middlebox = {};
      world_.run_for(1100ms);
      EXPECT_TRUE(arrives_within(1ms));
      world_.run_for(1ms);
      EXPECT_EQ(stats_of(world_, 0).tcp_only_peers + stats_of(world_, 1).tcp_only_peers, 0);
    }
  }
}

TEST_F(TcpPeers, APeerThatWasOnlyStoppedKeepsItsDatagrams) {
  start(2);
  ASSERT_TRUE(arrives_within(1ms));
  world_.run_for(10ms);
  world_.node(0)->stall_until(world_.now() + 900ms);
  // The answer over TCP comes a little later than those in datagrams.
  world_.after(900ms + 2us, [this] { world_.weather.delay = 100us; });
  EXPECT_TRUE(arrives_within(1s));
  world_.run_for(10ms);
  EXPECT_EQ(stats_of(world_, 0).tcp_only_peers + stats_of(world_, 1).tcp_only_peers, 0);
  EXPECT_GT(world_.tcp.connections, 0);
  world_.run_for(8s);
  EXPECT_EQ(stats_of(world_, 0).tcp_links + stats_of(world_, 1).tcp_links, 0);
}

TEST_F(TcpPeers, ARepeatThatTurnsOutNeedlessInMidRunHoldsUpNothing) {
  set_for_datagrams(world_, Passage::dropped);
  start(2);
  for (int turn = 0; turn < 4; ++turn) {  // for the credit
    post(1, 0, Bytes(message_).first(200 * kKiB));
    ASSERT_TRUE(all_arrive_within(1s));
  }
  world_.run_for(10ms);
  world_.tcp.firewall = [](const Address& from, const Address&) {
    return World::node_of(from) == 0 ? Passage::dropped : Passage::forwarded;
  };
  post(1, 0, Bytes(message_).first(200 * kKiB));
  world_.run_for(500us);
  world_.tcp.firewall = {};
  world_.tcp.buffer = 3000;
  world_.tcp.reset_all(true);
  ASSERT_TRUE(all_arrive_within(1s));
  EXPECT_TRUE(arrives_within(1s, 0, 1));
}

TEST_F(TcpPeers, OneRailWithoutDatagramsLeavesTheOthersInPeace) {
  NodeConfig config = with_tcp();
  config.rails = {{1}, {2}, {3}, {4}};
  world_.weather.jitter = 200us;
  world_.middlebox = [](const Envelope& envelope) {
    return World::network_of(envelope.destination) == 0 ? Passage::dropped : Passage::forwarded;
  };
  start(2, config);
  ASSERT_TRUE(arrives_within(1s));
  world_.run_for(50ms);
  size_t tests = 0;
  world_.tap = [&](size_t, size_t, Datagram& datagram) {
    tests += load<net::PacketType>(datagram.data()) == net::PacketType::udp_test;
    return true;
  };
  world_.run_for(50ms);
  EXPECT_EQ(tests, 0);
}

TEST_F(TcpPeers, ACallerThatCannotBeCalledMakesItsLinkAgain) {
  set_for_datagrams(world_, Passage::dropped);
  start(2);
  ASSERT_TRUE(arrives_within(1s));
  world_.run_for(10ms);
  world_.tcp.reset_all(true);
  const size_t before = world_.tcp.connections;
  world_.run_for(100ms);
  EXPECT_EQ(world_.tcp.connections, before + 1);
  // But not one that has been idle, or evicted peers would evict each other for ever.
  world_.tcp.reset_all(true);
  world_.run_for(500ms);
  EXPECT_EQ(world_.tcp.connections, before + 1);
}

TEST_F(TcpPeers, ADeathIsKnownWithinASecondEvenWithoutDatagrams) {
  for (const Passage fate : {Passage::forwarded, Passage::dropped}) {
    set_for_datagrams(world_, fate);
    start(2);
    ASSERT_TRUE(arrives_within(1s));
    world_.kill(0);
    const size_t failed = outcomes_.failed;
    world_.node(1)->send(0, {}, 0);
    world_.node(1)->wake();
    EXPECT_TRUE(world_.run_until([&] { return outcomes_.failed > failed; }, 700ms));
    EXPECT_EQ(outcomes_.error, FI_ECONNRESET);
    world_.node(1)->send(0, {}, 0);
    world_.node(1)->wake();
    EXPECT_TRUE(world_.run_until([&] { return outcomes_.failed > failed + 1; }, 700ms));
    EXPECT_EQ(outcomes_.error, FI_ECONNREFUSED);
  }
}

TEST_F(TcpPeers, ARefusalOfANewLinkIsNoDeathByItself) {
  set_for_datagrams(world_, Passage::dropped);
  start(2);
  ASSERT_TRUE(arrives_within(1s));
  set_for_tcp(world_, Passage::rejected);
  world_.after(20ms, [this] { world_.tcp.firewall = {}; });
  EXPECT_TRUE(arrives_within(300ms)) << outcomes_.cause;
}

TEST_F(TcpPeers, ForcedTcpSendsNoDatagramsAndNamesTheSettingToAPeerWithoutIt) {
  size_t datagrams = 0;
  world_.tap = [&](size_t from, size_t /*to*/, Datagram&) {
    return (datagrams += from == 0), true;
  };
  world_.start(0, outcomes_.watch({.tcp = true}));
  world_.start(1, outcomes_.watch(with_tcp()));
  EXPECT_TRUE(arrives_within(1ms, 0, 1));
  EXPECT_TRUE(arrives_within(1ms, 1, 0));
  EXPECT_EQ(datagrams, 0);
  world_.start(2, outcomes_.watch(with_tcp()));
  EXPECT_TRUE(arrives_within(1ms, 2, 0));

  world_.start(3, outcomes_.watch());
  for (const auto& [from, to] : {std::pair{0, 3}, {3, 0}}) {
    outcomes_.cause.clear();
    world_.node(from)->send(to, {}, 0);
    world_.node(from)->wake();
    world_.run_for(800ms);
    EXPECT_NE(outcomes_.cause.find("FI_NET_TCP"), std::string::npos) << outcomes_.cause;
  }
}

TEST_F(TcpPeers, ManyShareAFewLinks) {
  set_for_datagrams(world_, Passage::dropped);
  start(kNodes, with_tcp({.peer_timeout = 60s, .tcp_links = 4}));
  for (int round = 0; round < 3; ++round) {
    for (size_t peer = 1; peer < kNodes; ++peer) {
      post(peer, 0, Bytes(message_).first(20 * kKiB));
      post(0, peer, Bytes(message_).first(20 * kKiB));
    }
    ASSERT_TRUE(all_arrive_within(10s)) << outcomes_.cause;
  }
  EXPECT_LE(world_.tcp.most_sockets, 3 * 4 + 1);
}

TEST_F(TcpPeers, StrangersTakeNoLinkFromAPeerAndKeepNoneOut) {
  set_for_datagrams(world_, Passage::dropped);
  start(3, with_tcp({.tcp_links = 8}));
  ASSERT_TRUE(arrives_within(1s));
  const auto sockets = call_as_strangers(200);
  // Each begins a long packet, and never ends it.
  net::PacketPrefix start{net::PacketType::hello, kProtocolVersion, UINT16_MAX};
  const iovec part{&start, sizeof start};
  for (const auto& socket : sockets) ASSERT_EQ(socket->send({&part, 1}), sizeof start);

  const size_t connections = world_.tcp.connections;
  EXPECT_TRUE(arrives_within(1ms));
  EXPECT_TRUE(arrives_within(400ms, 2, 0));
  EXPECT_EQ(world_.tcp.connections, connections + 1);
  EXPECT_LE(world_.tcp.most_sockets, 8 + 3);
  world_.run_for(3s);
  for (const auto& socket : sockets) EXPECT_EQ(socket->receive({&part, 1}), -ECONNRESET);
}

TEST_F(TcpPeers, ReplayedHellosTakeNoLinkAndHoldUpNoPeerEvenIfDescriptorsAreScarce) {
  Datagram hello;
  world_.tap = [&](size_t, size_t, Datagram& datagram) {
    if (hello.empty()) hello = datagram;
    return false;
  };
  start(9, with_tcp({.tcp_links = 16}));
  for (size_t peer = 1; peer < 9; ++peer) ASSERT_TRUE(arrives_within(1s, peer));
  world_.run_for(10ms);
  world_.tcp.is_scarce = true;
  const auto sockets = call_as_strangers(400);
  const iovec part{hello.data(), hello.size()};
  for (const auto& socket : sockets) socket->send({&part, 1});
  world_.run_for(1ms);
  EXPECT_EQ(stats_of(world_, 0).tcp_links, 8);
  world_.tcp.is_scarce = false;
  // The peer's link is reset, so it has to call again behind all those.
  world_.tcp.firewall = [](const Address& from, const Address&) {
    return World::node_of(from) == 1 ? Passage::rejected : Passage::forwarded;
  };
  post(1, 0, {});
  world_.run_for(7us);
  world_.tcp.firewall = {};
  EXPECT_TRUE(all_arrive_within(100ms));
}

TEST_F(TcpPeers, ALongMessageAheadOfItsReceiveArrivesWholeOrCut) {
  start(2);
  earn_a_link();
  // The first is kept, and the head starts of the others are dropped.
  const Datagram longer = Dice(2).bytes(2 * kMiB);
  for (const Bytes message : {Bytes(message_), Bytes(longer)}) {
    for (const size_t room_size : {message.size(), size_t{1000}, size_t{0}}) {
      for (const Duration lateness : {0us, 30us, 2000us}) {
        auto source = std::make_unique<Datagram>(message.begin(), message.end());
        Datagram room(room_size);
        const Outcomes before = outcomes_;
        world_.node(1)->send(0, *source, 7);
        world_.node(1)->wake();
        world_.run_for(lateness);
        world_.node(0)->post(room, 7, nullptr);
        world_.node(0)->wake();
        ASSERT_TRUE(world_.run_until([&] { return outcomes_.sent > before.sent; }, 1s));
        std::ranges::fill(*source, std::byte{});
        source.reset();
        world_.run_for(5ms);
        EXPECT_EQ(outcomes_.received + outcomes_.failed, before.received + before.failed + 1);
        EXPECT_TRUE(same_bytes(room, message.first(room_size)));
        posted_ = outcomes_.received = outcomes_.sent;
        // These use up the pause that follows a dropped head start.
        for (int turn = 0; turn < 16 && message.size() > kMiB; ++turn) {
          post(1, 0, Bytes(message_).first(257 * kKiB));
          ASSERT_TRUE(all_arrive_within(1s));
        }
      }
    }
  }
}

}  // namespace
}  // namespace netshm::test
