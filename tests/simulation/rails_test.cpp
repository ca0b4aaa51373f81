// Several rails: striping, failover, and what an advertised rail can be used for.
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

NodeConfig on_rails(const std::vector<double>& mbits, NodeConfig config = {}) {
  config.link_mbit = mbits.front();
  config.mtu = 9000;
  for (unsigned i = 1; i < mbits.size(); ++i) config.rails.push_back({i, mbits[i], 9000});
  return config;
}

double mbit_over(Flood& flood, Duration time) { return flood.measure(time).front() * 8000; }

netshm_rail_stats rail_of(const World& world, size_t node, size_t rail) {
  return world.node(node)->nic().rail_statistics().at(rail);
}

/// Has all datagrams from and to these networks meet that fate.
void cut_networks(World& world, const std::set<unsigned>& networks,
                  Passage fate = Passage::dropped) {
  world.middlebox = [=](const Envelope& envelope) {
    const bool cut = networks.contains(World::network_of(envelope.source)) ||
                     networks.contains(World::network_of(envelope.destination));
    return cut ? fate : Passage::forwarded;
  };
}

TEST(Rails, AStreamGetsTheSumOfTheirRates) {
  using Rates = std::vector<double>;
  for (const Rates& rates : {Rates{200, 200}, Rates(4, 200), Rates{100, 400}, Rates{400, 100}}) {
    Flood flood(1, kMiB, on_rails(rates));
    flood.measure(100ms);
    EXPECT_GT(mbit_over(flood, 500ms), 0.94 * std::accumulate(rates.begin(), rates.end(), 0.0))
        << testing::PrintToString(rates);
    EXPECT_EQ(flood.world.node(1)->nic().statistics().retransmissions, 0);
  }
}

TEST(Rails, ALongerOneIsFilledToo) {
  NodeConfig config = on_rails({200, 200});
  config.rails[0].delay = 5ms;
  Flood flood(1, kMiB, config);
  flood.measure(300ms);
  EXPECT_GT(mbit_over(flood, 500ms), 360);
}

TEST(Rails, AnyIsLeftWithinHalfASecondAndTakenBack) {
  for (const Passage fate : {Passage::dropped, Passage::rejected}) {
    for (const std::set<unsigned>& dead : {std::set{0U}, std::set{2U}, std::set{0U, 1U}}) {
      Flood flood(1, 64 * kKiB, on_rails({50, 50, 50}));
      flood.measure(100ms);
      cut_networks(flood.world, dead, fate);
      flood.measure(500ms);
      EXPECT_GT(mbit_over(flood, 300ms), 45 * (3 - dead.size()));
      EXPECT_EQ(rail_of(flood.world, 1, *dead.begin()).peers_down, 1);
      cut_networks(flood.world, {});
      flood.measure(300ms);
      EXPECT_GT(mbit_over(flood, 300ms), 135);
      EXPECT_EQ(rail_of(flood.world, 1, *dead.begin()).failovers, 1);
      EXPECT_EQ(flood.failures, 0);
    }
  }
}

// What overtakes the dead rail's bytes fills the receiver's memory, and so stalls the other rail.
TEST(Rails, OneIsLeftAlsoWhenItsGapsStallTheOthers) {
  Flood flood(6, 32 * kMiB, on_rails({3000, 3000}), {.delay = 1ms});
  flood.measure(20ms);
  cut_networks(flood.world, {0});
  flood.measure(400ms);
  for (const double goodput : flood.measure(800ms)) EXPECT_GT(goodput, 0);
  EXPECT_EQ(flood.failures, 0);
}

/// Two nodes that have met.
class TwoOnRails : public testing::Test {
 protected:
  void meet(const NodeConfig& one, const NodeConfig& other) {
    world_.start(0, outcomes_.watch(one));
    world_.start(1, outcomes_.watch(other));
    ASSERT_TRUE(transfer(8, 1s));
    world_.run_for(10ms);
  }
  /// From node 1 to node 0.
  bool transfer(size_t size, Duration patience) {
    const size_t done = outcomes_.sent + outcomes_.received + 2;
    for (size_t i = 0; i < size; ++i) message_[i] = std::byte((i + done) % 251);
    world_.node(0)->post(room_, 0, nullptr);
    world_.node(1)->send(0, Bytes(message_).first(size), 0);
    world_.node(0)->wake();
    world_.node(1)->wake();
    return world_.run_until([&] { return outcomes_.sent + outcomes_.received == done; },
                            patience) &&
           same_bytes(Bytes(room_).first(size), Bytes(message_).first(size));
  }

  Datagram message_ = Datagram(kMiB);
  Datagram room_ = Datagram(kMiB);
  Outcomes outcomes_;
  World world_{1, 2};
  const NodeConfig two_ = on_rails({1000, 1000});
};

TEST_F(TwoOnRails, PeersUseTheNetworksThatTheyShare) {
  NodeConfig other = two_;
  other.rails[0].network = 2;
  meet(on_rails({1000, 1000, 1000}), other);
  ASSERT_TRUE(transfer(kMiB, 1s));
  EXPECT_GT(rail_of(world_, 0, 0).rx_bytes, kMiB / 3);
  EXPECT_EQ(rail_of(world_, 0, 1).rx_bytes, 0);
  EXPECT_GT(rail_of(world_, 0, 2).rx_bytes, kMiB / 3);
}

TEST_F(TwoOnRails, APeerWithOneRailGetsAllOnThat) {
  meet({}, two_);
  ASSERT_TRUE(transfer(kMiB, 1s));
  EXPECT_EQ(rail_of(world_, 1, 1).tx_bytes, 0);
}

TEST_F(TwoOnRails, OneThatWasDownAtFirstContactJoinsLater) {
  cut_networks(world_, {1});
  meet(two_, two_);
  ASSERT_TRUE(transfer(kMiB, 20ms));
  world_.run_for(60s);
  cut_networks(world_, {0});
  EXPECT_TRUE(transfer(kMiB, 1s));
}

TEST_F(TwoOnRails, ThoseThatWereDownAtFirstContactServeAQuietConnection) {
  const NodeConfig three = on_rails({1000, 1000, 1000});
  cut_networks(world_, {1, 2});
  meet(three, three);
  world_.run_for(60s);
  cut_networks(world_, {0, 1});
  EXPECT_TRUE(transfer(8, 1s));
}

TEST_F(TwoOnRails, OneThatDropsOnlyTheAcksIsLeft) {
  meet(two_, two_);
  world_.middlebox = [](const Envelope& envelope) {
    return envelope.destination == World::address_of(1, 0) ? Passage::dropped : Passage::forwarded;
  };
  for (const Time end = world_.now() + 500ms; world_.now() < end;) {
    ASSERT_TRUE(transfer(8, 1s));
    world_.run_for(1ms);
  }
  EXPECT_TRUE(transfer(8, 100us));
}

TEST_F(TwoOnRails, TheLossOfOneAfterTheOtherIsAnErrorAfterOnePeerTimeout) {
  for (Duration gap = 40ms; gap <= 160ms; gap += 20ms) {
    cut_networks(world_, {});
    outcomes_.error = 0;
    meet(two_, two_);
    cut_networks(world_, {0});
    ASSERT_FALSE(transfer(8, gap));
    cut_networks(world_, {0, 1});
    world_.run_for(two_.peer_timeout + 1s);
    EXPECT_EQ(outcomes_.error, FI_ETIMEDOUT) << gap / 1ms;
    world_.kill(0);
    world_.kill(1);
  }
}

TEST_F(TwoOnRails, AShortMessageFindsTheLastOfEightInTime) {
  const NodeConfig eight = on_rails(std::vector<double>(8, 1000));
  meet(eight, eight);
  cut_networks(world_, {0, 1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(transfer(8, 500ms));
  EXPECT_TRUE(transfer(8, 100us));
}

TEST_F(TwoOnRails, AnIdleWaitOutlivesTheFirstRail) {
  meet(two_, two_);
  cut_networks(world_, {0});
  world_.node(0)->post(room_, 7, nullptr, 1);
  world_.run_for(4 * two_.peer_timeout);
  EXPECT_EQ(outcomes_.failed, 0) << outcomes_.cause;
  world_.node(0)->nic().say_goodbye();
  world_.run_for(1ms);
  EXPECT_EQ(world_.node(1)->nic().statistics().peers, 0);
}

TEST_F(TwoOnRails, TheLossOfAllIsAnErrorAfterThePeerTimeout) {
  meet(two_, two_);
  cut_networks(world_, {0, 1});
  EXPECT_FALSE(transfer(100 * kKiB, two_.peer_timeout - 100ms));
  EXPECT_EQ(outcomes_.failed, 0);
  world_.run_for(1s);
  EXPECT_EQ(outcomes_.error, FI_ETIMEDOUT);
}

TEST_F(TwoOnRails, ADeadPeerIsNoticedSoonOnTheRailThatIsLeft) {
  meet(two_, two_);
  cut_networks(world_, {0});
  ASSERT_TRUE(transfer(8, 1s));
  world_.kill(0);
  world_.node(1)->send(0, {}, 0);
  world_.node(1)->wake();
  world_.run_for(1s);
  EXPECT_EQ(outcomes_.error, FI_ECONNRESET);
}

TEST_F(TwoOnRails, OneThatPassesOnlyProbesIsLeftAndAllSuchAreAnError) {
  meet(two_, two_);
  unsigned broken = 1;
  world_.tap = [&](size_t, size_t, const Datagram& datagram) {
    const auto head = load<net::PacketHeader>(datagram.data());
    return head.type != net::PacketType::data || net::subflow_of(head.number) >= broken;
  };
  EXPECT_TRUE(transfer(kMiB, 1s));
  broken = 2;
  EXPECT_FALSE(transfer(8, 2 * two_.peer_timeout));
  EXPECT_EQ(outcomes_.error, FI_ETIMEDOUT);
  world_.tap = nullptr;
}

TEST_F(TwoOnRails, AStoppedPeerCostsNoRailAndNoRetransmission) {
  meet(two_, two_);
  world_.node(0)->stall_until(world_.now() + 2s);
  EXPECT_TRUE(transfer(200 * kKiB, 3s));
  EXPECT_EQ(rail_of(world_, 1, 0).failovers + rail_of(world_, 1, 1).failovers, 0);
  EXPECT_EQ(world_.node(1)->nic().statistics().retransmissions, 0);
}

TEST_F(TwoOnRails, OneThatNeverWorkedIsAdoptedInAnOutageAfterALongRest) {
  cut_networks(world_, {1});
  meet(two_, two_);
  world_.run_for(10 * two_.peer_timeout);
  cut_networks(world_, {0, 1});
  world_.after(1s, [this] { cut_networks(world_, {0}); });
  EXPECT_TRUE(transfer(8, 2s));
}

TEST_F(TwoOnRails, EncryptionCoversAllAndUsesNoNonceTwice) {
  std::set<std::pair<size_t, net::PacketNumber>> nonces;
  world_.tap = [&](size_t from, size_t, const Datagram& datagram) {
    const auto head = load<net::PacketHeader>(datagram.data());
    if (net::is_handshake(head.type)) return true;
    EXPECT_TRUE(nonces.emplace(from, head.number).second);
    const auto counts_up = [](std::byte one, std::byte next) { return int(next) == int(one) + 1; };
    EXPECT_FALSE(datagram.size() > 1000 && counts_up(datagram[500], datagram[501]) &&
                 counts_up(datagram[501], datagram[502]) &&
                 counts_up(datagram[502], datagram[503]));
    return true;
  };
  const NodeConfig config =
      on_rails({1000, 1000}, {.key = Secret(bytes_of("key")), .encrypt = true});
  meet(config, config);
  EXPECT_TRUE(transfer(kMiB, 1s));
  EXPECT_GT(rail_of(world_, 0, 1).rx_bytes, kMiB / 3);
  cut_networks(world_, {0});
  EXPECT_TRUE(transfer(kMiB, 1s));
  cut_networks(world_, {1});
  EXPECT_TRUE(transfer(kMiB, 1s));
  world_.tap = nullptr;
}

TEST_F(TwoOnRails, AThirdPartyThatIsNamedAsARailGetsLessThanThePeerSends) {
  constexpr size_t kVictim = 9;
  size_t from_liar = 0;
  size_t to_victim = 0;
  bool liar_is_silent = false;
  world_.tap = [&](size_t from, size_t to, Datagram& datagram) {
    const auto type = load<net::PacketType>(datagram.data());
    if (to == kVictim) {
      EXPECT_TRUE(net::is_reachability(type)) << int(type);
      to_victim += datagram.size();
    }
    if (from == 1) return true;
    if (type == net::PacketType::welcome) {
      auto packet = load<net::Handshake>(datagram.data());
      auto rail = load<net::WireRail>(&datagram[sizeof packet]);
      rail.address = net::WireAddress::of(World::address_of(kVictim, 1));
      store(&datagram[sizeof packet], rail);
      packet.signature = packet.signature_by(Secret(), bytes_of(rail));
      store(datagram.data(), packet);
    }
    // It answers the challenges that it cannot see with tokens of its own.
    if (type == net::PacketType::path_challenge)
      datagram[0] = std::byte(net::PacketType::path_response);
    from_liar += liar_is_silent ? 0 : datagram.size();
    return !liar_is_silent;
  };
  meet(two_, two_);
  ASSERT_TRUE(transfer(32 * kKiB, 1s));
  liar_is_silent = true;
  transfer(32 * kKiB, 2 * two_.peer_timeout);
  EXPECT_GT(to_victim, 0);
  EXPECT_LT(to_victim, from_liar);
  world_.tap = nullptr;
}

}  // namespace
}  // namespace netshm::test
