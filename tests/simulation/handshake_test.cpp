// First contact, with peers that do not fit and with strangers.
#include <gtest/gtest.h>

#include "tests/simulation/traffic.hpp"
#include "tests/support/heap.hpp"

namespace netshm::test {
namespace {

using net::Handshake;
using net::PacketType;

Secret key_of(std::string_view word) { return Secret(bytes_at(word.data(), word.size())); }

Datagram datagram_of(const Handshake& packet) {
  return {bytes_of(packet).begin(), bytes_of(packet).end()};
}

class FirstContact : public testing::Test {
 protected:
  /// Node 1 sends to node 0, which must refuse it at once, and keep nothing.
  void expect_refusal(const Secret& listeners, const Secret& callers, int error, const char* word) {
    outcomes_ = {};
    const Node& listener = world_.start(0, {.key = listeners});
    world_.start(1, outcomes_.watch({.key = callers})).send(0, {}, 0);
    world_.run_for(100us);
    EXPECT_EQ(outcomes_.failed, 1);
    EXPECT_EQ(outcomes_.error, error);
    EXPECT_NE(outcomes_.cause.find(world_.name_of(0)), std::string::npos) << outcomes_.cause;
    EXPECT_NE(outcomes_.cause.find(word), std::string::npos) << outcomes_.cause;
    EXPECT_EQ(listener.nic().statistics().peers, 0);
  }

  /// Node 1 sends a message to node 0. Returns the datagrams that it took.
  std::vector<Datagram> record_a_message() {
    std::vector<Datagram> recording;
    world_.tap = [&](size_t from, size_t /*to*/, const Datagram& datagram) {
      if (from == 1) recording.push_back(datagram);
      return true;
    };
    const size_t before = outcomes_.received;
    world_.node(1)->send(0, {}, 0);
    world_.node(1)->wake();
    world_.run_for(1ms);
    world_.tap = nullptr;
    EXPECT_EQ(outcomes_.received, before + 1);
    return recording;
  }

  void start_listener() {
    Node& listener = world_.start(0, outcomes_.watch({.key = key_}));
    for (int i = 0; i < 8; ++i) listener.post({}, 0, nullptr);
  }

  void replay(const std::vector<Datagram>& recording) {
    for (const Datagram& datagram : recording) {
      world_.deliver(0, datagram);
      world_.run_for(100us);
    }
  }

  const Secret key_ = key_of("open sesame");
  Outcomes outcomes_;
  World world_{1, 2};
};

TEST_F(FirstContact, AnotherKeyIsAClearError) {
  expect_refusal(key_, key_of("open barley"), FI_EACCES, "authorisation key");
  expect_refusal(key_, {}, FI_EACCES, "authorisation key");
  expect_refusal({}, key_, FI_EACCES, "authorisation key");
}

TEST_F(FirstContact, AnotherVersionIsAClearError) {
  world_.tap = [](size_t /*from*/, size_t /*to*/, Datagram& datagram) {
    store<uint8_t>(&datagram[offsetof(Handshake, version)], kProtocolVersion + 1);
    return true;
  };
  expect_refusal({}, {}, FI_EOPNOTSUPP, "version");
}

TEST_F(FirstContact, AVersionWithAShorterHelloGetsARefusalThatIsNoLonger) {
  world_.start(0);
  std::vector<Datagram> replies;
  world_.tap = [&](size_t, size_t, const Datagram& datagram) {
    replies.push_back(datagram);
    return false;
  };
  for (const uint16_t size : {72, 176}) {
    replies.clear();
    Datagram hello = datagram_of({.type = PacketType::hello,
                                  .version = kProtocolVersion + 1,
                                  .size = size,
                                  .nonce = 77,
                                  .locator = net::WireAddress::of(World::address_of(1))});
    hello.resize(size);
    replay({hello});
    ASSERT_EQ(replies.size(), 1);
    ASSERT_EQ(replies[0].size(), size);
    EXPECT_EQ(load<uint16_t>(&replies[0][2]), size);
    EXPECT_EQ(load<uint8_t>(&replies[0][0]), 0x25);
    EXPECT_EQ(load<uint8_t>(&replies[0][4]), 1);
    EXPECT_EQ(load<uint64_t>(&replies[0][16]), 77);
  }
  world_.tap = nullptr;
}

TEST_F(FirstContact, UnknownFeaturesAndExtensionsAreIgnored) {
  start_listener();
  world_.start(1, outcomes_.watch({.key = key_}));
  world_.tap = [&](size_t, size_t, Datagram& datagram) {
    if (!net::is_handshake(PacketType(datagram[0]))) return true;
    auto packet = load<Handshake>(datagram.data());
    packet.features |= 0xffff'ff00;
    packet.size += 101;
    datagram.resize(packet.size, std::byte{7});
    packet.signature = packet.signature_by(key_, Bytes(datagram).subspan(sizeof packet));
    store(datagram.data(), packet);
    return true;
  };
  world_.node(1)->send(0, {}, 0);
  world_.run_for(1ms);
  world_.tap = nullptr;
  EXPECT_EQ(outcomes_.received, 1);
}

TEST_F(FirstContact, AReplayDeliversNothingAndDisturbsNobody) {
  start_listener();
  world_.start(1, outcomes_.watch({.key = key_}));
  const auto recording = record_a_message();
  replay(recording);  // to the connection that it made

  world_.start(1, outcomes_.watch({.key = key_}));
  record_a_message();
  replay(recording);  // to its successor
  for (const Datagram& datagram : record_a_message()) {
    EXPECT_FALSE(net::is_handshake(PacketType(datagram[0]))) << "the connection was lost";
  }

  world_.kill(1);
  world_.node(0)->send(1, {}, 0);
  world_.node(0)->wake();
  world_.run_for(600ms);
  EXPECT_EQ(outcomes_.failed, 1);
  replay(recording);  // while its cookie is fresh, and no connection stands in the way

  start_listener();
  replay(recording);  // to a new life of the listener
  EXPECT_EQ(world_.node(0)->nic().statistics().peers, 0);
  EXPECT_EQ(outcomes_.received, 3);
  EXPECT_EQ(outcomes_.failed, 1);
}

TEST_F(FirstContact, ADatagramWithoutTheConnectionsIdChangesNothing) {
  start_listener();
  world_.start(1, outcomes_.watch({.key = key_}));
  const auto recording = record_a_message();
  Datagram forged = recording.back();
  auto head = load<net::PacketHeader>(forged.data());
  ASSERT_EQ(head.type, PacketType::data);
  head.offset += head.size - sizeof head;

  size_t replies = 0;
  world_.tap = [&](size_t, size_t, const Datagram&) { return ++replies > 0; };
  for (unsigned bit = 0; bit < 64; ++bit) {
    auto wrong = head;
    wrong.connection ^= 1ULL << bit;
    wrong.type = bit % 2 ? PacketType::data : PacketType::close;
    store(forged.data(), wrong);
    replay({forged});
  }
  EXPECT_EQ(replies, 0);
  EXPECT_EQ(outcomes_.received, 1);

  store(forged.data(), head);  // the id was all that the forgeries lacked
  replay({forged});
  EXPECT_EQ(outcomes_.received, 2);
  world_.tap = nullptr;
}

TEST_F(FirstContact, NeitherAmplifiesNorKeepsState) {
  const Node& listener = world_.start(0);
  size_t bytes_out = 0;
  world_.tap = [&](size_t, size_t, const Datagram& datagram) {
    bytes_out += datagram.size();
    return false;
  };
  size_t heap = 0;
  size_t answered = 0;
  for (size_t stranger = 2; stranger < 5000; ++stranger) {
    if (stranger == 500) heap = heap_in_use();
    Dice& dice = world_.dice;
    const auto address = net::WireAddress::of(World::address_of(stranger));
    Handshake packet{.type = dice.one_in(2) ? PacketType::hello : PacketType(0x20 + dice.below(6)),
                     .version = uint8_t(kProtocolVersion + dice.one_in(8)),
                     .to_context = dice.one_in(8),
                     .nonce = dice.word(),
                     .locator = address,
                     .from = address,
                     .to = net::WireAddress::of(World::address_of(0)),
                     .cookie = dice.word(),
                     .largest_datagram = 1472};
    if (dice.one_in(8)) packet.size = 32 + dice.below(sizeof packet - 32);
    if (!dice.one_in(8)) packet.signature = packet.signature_by({});
    Datagram datagram = datagram_of(packet);
    datagram.resize(packet.size);
    replay({datagram});
    answered += bytes_out > 0;
    ASSERT_LE(std::exchange(bytes_out, 0), datagram.size());
  }
  EXPECT_GT(answered, 2000);
  EXPECT_LE(heap_in_use(), heap + 16 * kKiB);  // the allocator's caches, and under 4 bytes each
  EXPECT_EQ(listener.ctx.peers().strangers(), 0);
  world_.tap = nullptr;
}

}  // namespace
}  // namespace netshm::test
