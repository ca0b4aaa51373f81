// What peers can make a receiver hold, and what becomes of the credit of idle ones.
#include <gtest/gtest.h>

#include "tests/simulation/world.hpp"

namespace netshm::test {
namespace {

class Credits : public testing::Test {
 protected:
  Node& start_receiver(World& world, size_t limit) {
    return world.start(0, {.ctx = {.unexpected_limit = limit}, .on_completion = count(received)});
  }
  Node& send_from(World& world, size_t index, Bytes message, size_t copies = 1) {
    Node& node =
        world.node(index) ? *world.node(index) : world.start(index, {.on_completion = count(sent)});
    for (size_t i = 0; i < copies; ++i) EXPECT_EQ(node.send(0, message, index), 0);
    node.wake();
    return node;
  }

  size_t sent = 0;
  size_t received = 0;

 private:
  static Rig::Handler count(size_t& successes) {
    return [&successes](const Completion&, const Failure* failure) { successes += !failure; };
  }
};

TEST_F(Credits, TheLimitHoldsInAGatherFrom4096Senders) {
  constexpr size_t kSenders = 4096;
  constexpr size_t kLimit = kMiB;
  const Datagram message(4 * kKiB);
  Datagram room(message.size());
  World world(1, kSenders + 1);
  Node& receiver = start_receiver(world, kLimit);
  for (size_t index = 1; index <= kSenders; ++index) send_from(world, index, message);
  world.run_for(150ms);
  EXPECT_EQ(receiver.ctx.statistics().unexpected_messages, kSenders);
  EXPECT_LE(receiver.ctx.statistics().unexpected_bytes, kLimit);

  for (size_t index = 1; index <= kSenders; ++index) receiver.post(room, index, nullptr);
  receiver.wake();
  EXPECT_TRUE(world.run_until([&] { return sent == kSenders && received == kSenders; }, 2s));
}

TEST_F(Credits, AMessageWithoutCreditCompletesUnmatchedWhileThereIsRoom) {
  const Datagram message(kLongestPayload);
  World world(1, 2);
  Node& receiver = start_receiver(world, 4 * kLongestPayload);
  send_from(world, 1, message, 8);
  world.run_for(50ms);
  EXPECT_GE(sent, 2);
  EXPECT_EQ(receiver.ctx.statistics().unexpected_bytes, sent * message.size());
  EXPECT_LE(sent, 4);
  EXPECT_EQ(receiver.ctx.statistics().unexpected_messages, 8);
}

TEST_F(Credits, ABusySenderGetsThatOfIdleOnes) {
  constexpr size_t kIdle = 400;
  constexpr size_t kRounds = 500;
  const Datagram message(16 * kKiB);
  Datagram room(message.size());
  World world(1, kIdle + 2);
  Node& receiver = start_receiver(world, 2 * kMiB);
  for (size_t index = 1; index <= kIdle; ++index) {
    receiver.post(room, index, nullptr);
    send_from(world, index, {});
  }
  ASSERT_TRUE(world.run_until([&] { return received == kIdle; }, 1s));

  // An eager message takes half a round trip, and one without credit three halves.
  world.weather.delay = 1ms;
  const auto time_one = [&] {
    const Time start = world.now();
    const size_t before = received;
    receiver.post(room, kIdle + 1, nullptr);
    send_from(world, kIdle + 1, message);
    EXPECT_TRUE(world.run_until([&] { return received > before; }, 1s));
    const Duration taken = world.now() - start;
    world.run_for(3ms);
    return taken;
  };
  time_one();
  EXPECT_GT(time_one(), 3ms);
  for (size_t round = 0; round < kRounds; ++round) time_one();
  EXPECT_LT(time_one(), 3ms);
}

}  // namespace
}  // namespace netshm::test
