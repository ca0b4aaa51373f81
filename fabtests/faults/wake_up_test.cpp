// The application and the progress thread hand the NIC's socket back and forth. A datagram that
// comes during a hand-over must still wake an application that has just gone to sleep.
#include <random>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

TEST(MixedWakeUp, IsNotLostAsTheNicChangesHands) {
  const uint64_t rounds = env_number("NETSHM_TEST_ROUND_TRIPS", 200);
  const Config config{.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}};
  const auto spin_for = [](std::chrono::microseconds time, auto&& meanwhile) {
    for (const auto end = Clock::now() + time; Clock::now() < end;) meanwhile();
  };
  const auto sleeper = [&](Node& node) {
    std::mt19937 random(1);
    for (uint64_t round = 0; round < rounds; ++round) {
      // Local traffic alone, for long enough that the NIC may be left to the progress thread.
      spin_for(random() % 3000 * 1us, [&] {
        node.send(node.self, {}, 1);
        node.receive(0, 1);
      });
      std::array<Bytes, 2> arrivals;
      for (Bytes& each : arrivals) node.post_receive(each);
      node.rank.publish_value("round", round);
      spin_for(random() % 60 * 1us, progress);
      for (size_t i = 0; i < arrivals.size(); ++i) ASSERT_EQ(node.cq.sleep_for_next(3s).err, 0);
    }
    EXPECT_EQ(node.stats().net.rx_messages, 2 * rounds);
  };
  const auto waker = [&](Node& node) {
    std::mt19937 random(2);
    Endpoint far(node, {.shared_memory = false});
    for (uint64_t round = 0; round < rounds; ++round) {
      wait_until("the sleeper", [&] { return node.rank.await_value<uint64_t>("round") == round; });
      far.send(node.other, {});
      spin_for(random() % 200 * 1us, [] {});
      far.send(node.other, {});
    }
  };
  run_pair(config, sleeper, waker);
}

}  // namespace
}  // namespace fabtest
