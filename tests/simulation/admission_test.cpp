// Tokens and users' keys, against those who see or forge handshake packets.
#include <gtest/gtest.h>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

class Tokens : public testing::Test {
 protected:
  Node& start(size_t index) {
    const Token token = tokens_[index] = world_.give_token(index);
    return world_.start(index, outcomes_.watch({.token = token}));
  }
  void send(size_t from, size_t to) {
    world_.node(from)->send(to, {}, 0);
    world_.node(from)->wake();
  }

  Outcomes outcomes_;
  World world_{1, 2};
  std::array<Token, 2> tokens_{};
};

TEST_F(Tokens, NeverCrossTheNetworkInTheClear) {
  start(0);
  start(1);
  size_t datagrams = 0;
  world_.tap = [&](size_t, size_t, const Datagram& datagram) {
    for (const Token token : tokens_)
      EXPECT_EQ(memmem(datagram.data(), datagram.size(), &token, sizeof token), nullptr);
    return ++datagrams > 0;
  };
  send(0, 1);
  world_.run_for(1ms);
  world_.tap = nullptr;
  EXPECT_EQ(outcomes_.sent, 1);
  EXPECT_GE(datagrams, 4);
}

TEST_F(Tokens, TwoWhoCallEachOtherAtOnceShareOneConnection) {
  start(0);
  start(1);
  send(0, 1);
  send(1, 0);
  world_.run_for(1ms);
  EXPECT_EQ(outcomes_.sent, 2);
  EXPECT_EQ(world_.node(0)->nic().statistics().peers, 1);
}

TEST_F(Tokens, AnotherJobOnThePortEndsAConnectionAtOnce) {
  start(0);
  start(1);
  send(0, 1);
  world_.run_for(1ms);
  const Node& stranger = world_.start_stranger(1, {});
  send(0, 1);
  world_.run_for(100ms);
  EXPECT_EQ(outcomes_.failed, 1);
  EXPECT_EQ(outcomes_.error, FI_ECONNRESET);
  send(0, 1);
  world_.run_for(1ms);
  EXPECT_EQ(outcomes_.failed, 2);
  EXPECT_EQ(outcomes_.error, FI_ECONNREFUSED);
  EXPECT_EQ(stranger.nic().statistics().peers, 0);
}

TEST_F(Tokens, WhatIsSentToADeadPeersPortDoesNotTellHowToSendBack) {
  Node& survivor = start(0);
  start(1);
  std::array<std::vector<Datagram>, 2> data;
  world_.tap = [&](size_t from, size_t, const Datagram& datagram) {
    if (net::PacketType(datagram[0]) != net::PacketType::data) return true;
    data[from].push_back(datagram);
    return from == 0;
  };
  send(1, 0);
  world_.run_for(100us);
  world_.kill(1);
  world_.tap = [](size_t, size_t, const Datagram&) { return false; };
  const auto rx_bytes_after = [&](const Datagram& model) {
    Datagram forged = data[1].at(0);
    constexpr size_t kId = offsetof(net::PacketHeader, connection);
    store(&forged[kId], load<uint64_t>(&model[kId]));
    world_.deliver(0, forged, false, World::address_of(1));
    world_.run_for(100us);
    return survivor.nic().rail_statistics().at(0).rx_bytes;
  };
  EXPECT_EQ(rx_bytes_after(data[0].at(0)), 0);
  EXPECT_GT(rx_bytes_after(data[1].at(0)), 0) << "the id was not all that the forgery lacked";
}

TEST_F(Tokens, ACallerThatHasOursCannotPassForAnotherMember) {
  Node& listener = start(0);
  world_.give_token(1);
  listener.post({}, 0, nullptr, 1);
  for (const Token claimed : {Token::none, make_token(7, World::address_of(1).bytes())}) {
    world_.start(1, {.token = claimed}).send(0, {}, 0);
    world_.node(1)->wake();
    world_.run_for(1ms);
  }
  EXPECT_EQ(listener.ctx.statistics().unexpected_messages, 2);
  EXPECT_EQ(outcomes_.received, 0);
}

TEST_F(Tokens, AnEntryThatGetsOneDuringACallLeadsNoLongerToWhoeverAnswers) {
  world_.start(0, outcomes_.watch({.user_key = "sesame"}));
  send(0, 1);
  world_.give_token(1);  // that of an earlier holder of the port
  world_.start(1, {.token = make_token(7, World::address_of(1).bytes()), .user_key = "sesame"});
  world_.run_for(1ms);
  ASSERT_EQ(outcomes_.sent, 1);
  send(0, 1);
  world_.run_for(1ms);
  EXPECT_EQ(outcomes_.sent, 1);
  EXPECT_EQ(outcomes_.error, FI_ECONNREFUSED);
}

TEST_F(Tokens, AHostAndPortLeadToEachNewHolderOfTheUsersKey) {
  const auto start_bare = [&](size_t index) -> Node& {
    const Token token = make_token(world_.dice.word(), World::address_of(index).bytes());
    return world_.start(index, outcomes_.watch({.token = token, .user_key = "sesame"}));
  };
  Node& server = start_bare(0);
  for (size_t life = 1; life <= 3; ++life) {
    start_bare(1).post({}, 0, nullptr, 0);
    send(1, 0);
    world_.run_for(1ms);
    server.post({}, 0, nullptr, 1);
    send(0, 1);
    world_.run_for(1ms);
    EXPECT_EQ(outcomes_.received, 2 * life);
  }
  EXPECT_EQ(outcomes_.failed, 0);
}

}  // namespace
}  // namespace netshm::test
