// NATs, stateful firewalls, and those who lie about where they are.
#include <gtest/gtest.h>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

using net::PacketType;

/// Node 0 is a server on an open network. Any other may be put behind a box that admits only
/// replies, forgets a flow after 30 s, and rejects the rest with an ICMP error.
class Middleboxes : public testing::Test {
 protected:
  static constexpr fi_addr_t kPrivate = 3;  // in the address vector
  static constexpr Duration kFlowLife = 30s;

  struct Flow {
    Address inside;
    Address outside;
    Address remote;
    Time used;
  };
  struct Box {
    bool translates = false;
    uint16_t next_port = 40000;
    std::vector<Flow> flows;
  };

  Middleboxes() {
    world_.bench.insert(private_address_);
    world_.middlebox = [this](Envelope& envelope) { return pass(envelope); };
    world_.tap = [this](size_t from, size_t to, Datagram& datagram) {
      sent_.push_back({from, to, datagram});
      return true;
    };
    start(0);
  }

  void start(size_t index, const Address& address = {}) {
    world_.start(index, outcomes_[index].watch({.peer_timeout = 60s, .address = address}));
  }
  void start_behind_firewall(size_t index) {
    boxes_[index] = {};
    start(index);
  }
  void start_behind_nat(size_t index) {
    boxes_[index].translates = true;
    start(index, private_address_);
  }

  /// Returns whether the message arrived at `to`, which its sender knows as `address`.
  bool send(size_t from, size_t to, fi_addr_t address, Duration patience = 10ms) {
    const size_t before = outcomes_[to].received;
    const size_t failed = outcomes_[from].failed;
    world_.node(to)->post(room_, ++tag_, nullptr);
    world_.node(from)->send(address, message_, tag_);
    world_.node(from)->wake();
    world_.run_until(
        [&] { return outcomes_[to].received > before || outcomes_[from].failed > failed; },
        patience);
    world_.run_for(5ms);
    return outcomes_[to].received > before;
  }
  size_t datagrams_in(Duration time) {
    sent_.clear();
    world_.run_for(time);
    return sent_.size();
  }

  Passage pass(Envelope& envelope) {
    const Time now = world_.now();
    for (auto& [index, box] : boxes_)
      std::erase_if(box.flows, [now](const Flow& flow) { return now - flow.used > kFlowLife; });
    if (boxes_.contains(envelope.from)) {
      Box& box = boxes_[envelope.from];
      auto flow = std::ranges::find_if(box.flows, [&](const Flow& each) {
        return each.inside == envelope.source && each.remote == envelope.destination;
      });
      if (flow == box.flows.end()) {
        const Address mapped =
            net::ip::with_port(World::address_of(envelope.from), htons(box.next_port++));
        flow = box.flows.insert(flow, {envelope.source, box.translates ? mapped : envelope.source,
                                       envelope.destination, now});
      }
      flow->used = now;
      envelope.source = flow->outside;
    }
    if (!boxes_.contains(envelope.to)) return Passage::forwarded;
    const bool is_reply = std::ranges::any_of(boxes_[envelope.to].flows, [&](const Flow& flow) {
      return flow.outside == envelope.destination && flow.remote == envelope.source;
    });
    return is_reply ? Passage::forwarded : Passage::rejected;
  }

  struct Sent {
    size_t from;
    size_t to;
    Datagram bytes;
  };

  const Address private_address_ = World::address_of(1000);
  const Datagram message_ = Datagram(20 * kKiB);
  Datagram room_ = message_;
  uint64_t tag_ = 0;
  std::array<Outcomes, 3> outcomes_;
  std::map<size_t, Box> boxes_;
  std::vector<Sent> sent_;
  World world_{1, 3};
};

TEST_F(Middleboxes, AClientBehindANatIsAnsweredByItsOwnAddressHoweverLate) {
  start_behind_nat(1);
  ASSERT_TRUE(send(1, 0, 0));
  EXPECT_TRUE(send(0, 1, kPrivate));
  EXPECT_LE(datagrams_in(1h), 1h / 10s + 1);
  EXPECT_TRUE(send(0, 1, kPrivate));
}

TEST_F(Middleboxes, AClientBehindAFirewallIsAnsweredHoweverLate) {
  start_behind_firewall(1);
  world_.node(1)->change_habit(Habit::computes);
  ASSERT_TRUE(send(1, 0, 0));
  world_.run_for(1h);
  EXPECT_TRUE(send(0, 1, 1));
}

TEST_F(Middleboxes, AClientBehindAFirewallIsAnsweredLateByARestartedServerThatCalledIt) {
  start_behind_firewall(1);
  ASSERT_TRUE(send(1, 0, 0));
  start(0);
  ASSERT_TRUE(send(0, 1, 1));
  ASSERT_TRUE(send(1, 0, 0));
  world_.run_for(1h);
  EXPECT_TRUE(send(0, 1, 1));
}

TEST_F(Middleboxes, AServerBehindAForwardedPortMayRestartWithAnotherAddress) {
  world_.middlebox = [](Envelope& envelope) {
    if (envelope.from == 0)
      envelope.source = net::ip::with_port(World::address_of(0), net::ip::port_of(envelope.source));
    return Passage::forwarded;
  };
  const auto start_server = [this](size_t name) {
    const uint16_t port = net::ip::port_of(World::address_of(0));
    world_.start(
        0, outcomes_[0].watch(
               {.address = net::ip::with_port(World::address_of(name), port), .wildcard = true}));
  };
  start_server(1000);
  start(1);
  ASSERT_TRUE(send(1, 0, 0));
  start_server(1001);
  EXPECT_FALSE(send(1, 0, 0, 1s));
  EXPECT_EQ(outcomes_[1].error, FI_ECONNRESET);
  EXPECT_TRUE(send(1, 0, 0));
}

TEST_F(Middleboxes, AServerThatCalledInVainUsesTheClientsCall) {
  start_behind_nat(1);
  EXPECT_FALSE(send(0, 1, kPrivate, 1s));
  EXPECT_TRUE(send(1, 0, 0));
  EXPECT_EQ(outcomes_[1].received, 1);
}

TEST_F(Middleboxes, AnIdlePeerOnAnOpenNetworkSendsNothing) {
  start(1);
  ASSERT_TRUE(send(1, 0, 0));
  EXPECT_EQ(datagrams_in(1h), 0);
}

TEST_F(Middleboxes, ALostFirewallTestCostsOneKeepalive) {
  start(1);
  world_.weather.detour[1] = kDeadPath;
  ASSERT_TRUE(send(1, 0, 0));
  world_.weather.detour[1] = {};
  EXPECT_EQ(datagrams_in(1h), 2);
}

TEST_F(Middleboxes, AChangedMappingIsSurvivedWhoeverSpeaksFirst) {
  start_behind_nat(1);
  ASSERT_TRUE(send(1, 0, 0));
  boxes_[1].flows.clear();
  EXPECT_TRUE(send(1, 0, 0));
  EXPECT_EQ(outcomes_[1].sent, 2);
  boxes_[1].flows.clear();
  EXPECT_TRUE(send(0, 1, kPrivate, 11s)) << outcomes_[0].cause;
  EXPECT_EQ(outcomes_[0].failed + outcomes_[1].failed, 0);
}

TEST_F(Middleboxes, AMappingThatChangesBeforeTheWelcomeIsSurvived) {
  start_behind_nat(1);
  bool changed = false;
  world_.tap = [&](size_t, size_t, Datagram& datagram) {
    if (PacketType(datagram[0]) == PacketType::welcome && !std::exchange(changed, true))
      boxes_[1].flows.clear();
    return true;
  };
  EXPECT_TRUE(send(1, 0, 0));
  world_.tap = nullptr;
}

TEST_F(Middleboxes, ADeadClientBehindANatIsNoticed) {
  start_behind_nat(1);
  ASSERT_TRUE(send(1, 0, 0));
  world_.kill(1);
  world_.node(0)->send(kPrivate, message_, 0);
  world_.node(0)->wake();
  EXPECT_TRUE(world_.run_until([&] { return outcomes_[0].failed > 0; }, 31s));
  EXPECT_EQ(outcomes_[0].error, FI_ECONNRESET);
}

TEST_F(Middleboxes, BehindANatAllTakesOnePort) {
  start_behind_nat(1);
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(send(1, 0, 0) && send(0, 1, kPrivate));
  EXPECT_EQ(boxes_[1].flows.size(), 1);
}

TEST_F(Middleboxes, ASecondClientWithTheSamePrivateAddressIsToldSo) {
  start_behind_nat(1);
  start_behind_nat(2);
  ASSERT_TRUE(send(1, 0, 0));
  EXPECT_FALSE(send(2, 0, 0));
  EXPECT_EQ(outcomes_[2].error, FI_EADDRINUSE);
  EXPECT_TRUE(send(0, 1, kPrivate));
  EXPECT_EQ(outcomes_[0].failed + outcomes_[1].failed, 0);

  world_.kill(1);
  EXPECT_TRUE(send(2, 0, 0, 4s));
  EXPECT_TRUE(send(0, 2, kPrivate));
}

TEST_F(Middleboxes, AClientThatRestartsBehindANatGetsItsNameBack) {
  start_behind_nat(1);
  ASSERT_TRUE(send(1, 0, 0));
  start_behind_nat(1);
  EXPECT_TRUE(send(1, 0, 0));
  boxes_[1].flows.clear();
  start_behind_nat(1);
  EXPECT_TRUE(send(1, 0, 0, 4s));
}

TEST_F(Middleboxes, AClaimTakesNoNameFromAPeerThatProvedItEvenWhileThatIsStopped) {
  start(1);
  ASSERT_TRUE(send(1, 0, 0));
  boxes_[2].translates = true;
  start(2, World::address_of(1));
  world_.node(1)->stall_until(world_.now() + 20s);
  EXPECT_FALSE(send(2, 0, 0, 30s));
  EXPECT_EQ(outcomes_[2].error, FI_EADDRINUSE);
  EXPECT_TRUE(send(0, 1, 1));
}

TEST_F(Middleboxes, AnAddressesOwnerTakesItsNameFromAClaim) {
  boxes_[2].translates = true;
  start(2, World::address_of(1));
  ASSERT_TRUE(send(2, 0, 0));
  start(1);
  EXPECT_TRUE(send(1, 0, 0));
  EXPECT_TRUE(send(0, 1, 1));
}

TEST_F(Middleboxes, AForgedSourceNeitherRedirectsNorAmplifies) {
  start(1);
  ASSERT_TRUE(send(1, 0, 0));
  const std::vector<Sent> recording = std::exchange(sent_, {});
  const Address victim = World::address_of(2);
  uint64_t number = net::kFirstPacketNumber + 10'000;
  for (const Sent& original : recording) {
    if (original.from != 1) continue;
    Datagram forged = original.bytes;
    if (!net::is_handshake(PacketType(forged[0])) && number++ % 2) {
      auto head = load<net::PacketHeader>(forged.data());
      head.type = PacketType::path_response;
      head.number = number;
      store(forged.data(), head);
    }
    world_.deliver(0, forged, false, victim);
    world_.run_for(2ms);
    size_t reflected = 0;
    for (const Sent& each : std::exchange(sent_, {}))
      reflected += (each.to == 2) * each.bytes.size();
    EXPECT_LE(reflected, forged.size());
  }
  EXPECT_TRUE(send(0, 1, 1));
  EXPECT_TRUE(std::ranges::none_of(sent_, [](const Sent& each) { return each.to == 2; }));
}

TEST_F(Middleboxes, AHelloIsAnsweredAtItsSourceAndNotWhereItPoints) {
  start(1);
  ASSERT_TRUE(send(1, 0, 0));
  const Datagram hello = sent_.front().bytes;
  start(0);
  sent_.clear();
  world_.deliver(0, hello, false, World::address_of(2));
  world_.run_for(1ms);
  ASSERT_EQ(sent_.size(), 1);
  EXPECT_EQ(sent_[0].to, 2);
}

}  // namespace
}  // namespace netshm::test
