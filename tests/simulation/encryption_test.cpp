// Encrypted connections, against somebody who sees and changes every datagram.
#include <gtest/gtest.h>

#include <set>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

using net::PacketHeader;
using net::PacketType;

class Encryption : public testing::Test {
 protected:
  Encryption() {
    for (size_t i = 0; i < message_.size(); ++i) message_[i] = std::byte(kText[i % kText.size()]);
  }
  ~Encryption() override { world_.tap = nullptr; }

  void start(size_t index, bool encrypt = true) {
    world_.start(index, outcomes_.watch({.key = Secret(bytes_of("key")), .encrypt = encrypt}));
  }
  /// Returns whether the message arrived intact.
  bool send(size_t from, size_t to) {
    const size_t before = outcomes_.received;
    std::ranges::fill(room_, std::byte{});
    world_.node(to)->post(room_, 0, nullptr);
    world_.node(from)->send(to, message_, 0);
    world_.node(from)->wake();
    world_.run_until([&] { return outcomes_.received > before || outcomes_.failed > 0; }, 3s);
    world_.run_for(10ms);
    return room_ == message_;
  }
  void record() {
    world_.tap = [this](size_t from, size_t, const Datagram& datagram) {
      recording_[from].push_back(datagram);
      return true;
    };
  }
  bool text_was_seen() const {
    return std::ranges::any_of(recording_[1], [](const Datagram& datagram) {
      return memmem(datagram.data(), datagram.size(), kText.data(), kText.size()) != nullptr;
    });
  }

  static constexpr std::string_view kText = "attack at dawn";
  Datagram message_ = Datagram(300 * kKiB);
  Datagram room_ = message_;
  std::array<std::vector<Datagram>, 3> recording_;
  Outcomes outcomes_;
  World world_{1, 3};
};

TEST_F(Encryption, AnObserverReadsNothing) {
  record();
  for (const bool encrypt : {true, false}) {
    start(0, encrypt);
    start(1, encrypt);
    EXPECT_TRUE(send(1, 0));
    EXPECT_EQ(text_was_seen(), !encrypt);
  }
}

TEST_F(Encryption, BytesArriveInBadWeatherAndNoNonceIsUsedTwice) {
  world_.weather = {.loss = 5, .duplicates = 5, .stragglers = 5, .busy = 5};
  record();
  start(0);
  start(1);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(send(1, 0) && send(0, 1));
  EXPECT_TRUE(send(0, 0));
  for (size_t from = 0; from < 2; ++from) {
    std::set<std::pair<uint64_t, uint64_t>> used;
    for (const Datagram& datagram : recording_[from]) {
      const auto head = load<PacketHeader>(datagram.data());
      ASSERT_TRUE(net::is_handshake(head.type) ||
                  used.insert({head.connection, head.number}).second);
    }
  }
}

TEST_F(Encryption, APeerThatWillNotEncryptIsRefusedByName) {
  for (const bool listener_encrypts : {true, false}) {
    outcomes_ = {};
    start(0, listener_encrypts);
    start(1, !listener_encrypts);
    EXPECT_FALSE(send(1, 0));
    EXPECT_EQ(outcomes_.error, FI_EACCES);
    EXPECT_NE(outcomes_.cause.find(world_.name_of(0)), std::string::npos) << outcomes_.cause;
    EXPECT_NE(outcomes_.cause.find("FI_NET_ENCRYPT"), std::string::npos) << outcomes_.cause;
  }
}

TEST_F(Encryption, ChangedReplayedAndReflectedPacketsChangeNothing) {
  start(0);
  start(1);
  ASSERT_TRUE(send(1, 0));
  // The last message is held back, so that its packets are still fresh.
  std::vector<Datagram> held;
  record();
  ASSERT_TRUE(send(1, 0));
  size_t replies = 0;
  world_.tap = [&](size_t from, size_t, const Datagram& datagram) {
    if (from == 1) held.push_back(datagram);
    replies += from == 0;
    return false;
  };
  world_.node(0)->post({}, 1, nullptr);
  world_.node(1)->send(0, {}, 1);
  world_.node(1)->wake();
  world_.run_for(5us);
  world_.kill(1);
  const Datagram genuine = held.at(0);

  const auto deliver = [&](const Datagram& datagram) {
    world_.deliver(0, datagram, false, World::address_of(2));
    world_.run_for(50us);
  };
  for (size_t bit = 0; bit < genuine.size() * 8; ++bit) {
    Datagram changed = genuine;
    changed[bit / 8] ^= std::byte(1 << bit % 8);
    deliver(changed);
  }
  for (const auto& direction : recording_) std::ranges::for_each(direction, deliver);
  EXPECT_EQ(replies, 0);
  EXPECT_EQ(outcomes_.received, 2);
  deliver(genuine);
  EXPECT_EQ(outcomes_.received, 3);
}

TEST_F(Encryption, AForgedIcmpErrorEndsNothingButADeathIsNoticed) {
  start(0);
  start(1);
  ASSERT_TRUE(send(1, 0));
  world_.middlebox = [this](Envelope&) {
    return world_.dice.percent(5) ? Passage::rejected : Passage::forwarded;
  };
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(send(1, 0));
  world_.middlebox = nullptr;
  EXPECT_EQ(outcomes_.failed, 0);

  world_.kill(0);
  world_.node(1)->send(0, message_, 0);
  world_.node(1)->wake();
  EXPECT_TRUE(world_.run_until([&] { return outcomes_.failed > 0; }, 1s));
  EXPECT_EQ(outcomes_.error, FI_ECONNRESET);
}

TEST_F(Encryption, AThirdHolderOfTheKeyCannotBeUsedToResetOrToAnswer) {
  for (size_t index = 0; index < 3; ++index) start(index);
  record();
  ASSERT_TRUE(send(1, 0));
  for (const Datagram& datagram : std::vector(recording_[0])) world_.deliver(2, datagram);
  for (const Datagram& datagram : std::vector(recording_[1])) world_.deliver(2, datagram);
  world_.run_for(1ms);
  EXPECT_FALSE(recording_[2].empty());
  for (const Datagram& datagram : recording_[2])
    EXPECT_NE(PacketType(datagram[0]), PacketType::challenge);
  recording_ = {};
  EXPECT_TRUE(send(1, 0));
  EXPECT_EQ(PacketType(recording_[1].at(0)[0]), PacketType::data) << "the connection was lost";
}

TEST_F(Encryption, ARestartedPeerGetsNewKeys) {
  start(0);
  start(1);
  ASSERT_TRUE(send(1, 0));
  start(0);
  world_.run_for(1ms);
  EXPECT_TRUE(send(1, 0)) << outcomes_.cause;
}

TEST(PacketCipher, EachAlgorithmOpensWhatItSealedInAnyOrderAcrossAChangeOfKey) {
  std::vector algorithms{Aead::Algorithm::chacha20_poly1305};
  if (Aead::has_aes()) algorithms.push_back(Aead::Algorithm::aes256_gcm);
  net::PacketCipher::Buffers buffers({.sizes = {1472}});
  const Secret there = Secret::random();
  const Secret back = Secret::random();
  const Address nowhere;
  for (const Aead::Algorithm algorithm : algorithms) {
    net::PacketCipher sender(algorithm, there, back, buffers);
    net::PacketCipher receiver(algorithm, back, there, buffers);
    std::vector<Datagram> packets;
    for (uint64_t i = 0; i < 128; ++i) {
      PacketHeader head{.size = sizeof head + sizeof i + net::PacketCipher::kTrailer,
                        .number = net::kFirstPacketNumber + i};
      const std::array<iovec, 2> parts{{{&head, sizeof head}, {&i, sizeof i}}};
      const uint16_t end = 2;
      const iovec sealed = sender.seal({nowhere, 0, head.size, parts, {&end, 1}}).parts[0];
      const Bytes bytes = bytes_at(sealed.iov_base, sealed.iov_len);
      packets.emplace_back(bytes.begin(), bytes.end());
    }
    for (uint64_t step = 0; step < 128; ++step) {
      const uint64_t i = step * 37 % 128;
      EXPECT_FALSE(sender.open(packets[i]));
      EXPECT_EQ(load<uint64_t>(receiver.open(packets[i]).value().data()), i);
      EXPECT_FALSE(receiver.open(packets[i]));
    }
  }
}

TEST(ReplayWindow, AgreesWithASetOfAllNumbers) {
  Dice dice(1);
  net::ReplayWindow window;
  constexpr uint64_t kSize = net::ReplayWindow::kSize;
  std::set<uint64_t> seen;
  uint64_t newest = 0;
  for (int i = 0; i < 20'000; ++i) {
    const uint64_t number = std::max(newest, 2 * kSize) +
                            dice.below(dice.one_in(500) ? 2 * kSize : 50) -
                            dice.below(dice.one_in(2) ? 2 * kSize : 100);
    const bool fresh = number + kSize > newest && !seen.contains(number);
    ASSERT_EQ(window.is_fresh(number), fresh);
    if (!fresh) continue;
    window.record(number);
    seen.insert(number);
    newest = std::max(newest, number);
  }
}

}  // namespace
}  // namespace netshm::test
