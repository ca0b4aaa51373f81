// The harness itself: a suite is worth nothing if a rank's failure can pass unseen.
#include <csignal>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {
namespace {

void expect_to_fail(const std::function<void()>& body) {
  const auto run = [&] {
    run_alone(body);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(1), "");
}

TEST(Harness, AFailureInARankFailsTheTest) {
  expect_to_fail([] { ADD_FAILURE(); });
  expect_to_fail([] { FI_CHECK(-FI_EINVAL); });
  expect_to_fail([] { raise(SIGKILL); });
}

TEST(Harness, AKilledRankRestarts) {
  Job job(2);
  job.start(0, [](Rank& rank) {
    rank.barrier();
    rank.publish("passed alone");
    EXPECT_EQ(rank.await_value<int>("reborn"), 7);
    rank.barrier();
  });
  job.start(1, [](Rank& rank) { rank.await("never"); });
  job.stop(1);
  job.kill(1);
  job.await("passed alone");
  job.start(1, [](Rank& rank) {
    rank.publish_value("reborn", 7);
    rank.barrier();
  });
  job.join();
}

TEST(Harness, TrafficBetweenHostsCrossesTheirLink) {
  constexpr size_t kSize = 100'000;
  Host left;
  Host right;
  left.link(right);
  right.lose_packets(1);
  const auto body = [](Rank& rank) {
    Node node(rank, {.caps = FI_TAGGED});
    if (node.first()) {
      node.send(node.other, pattern(1, kSize));
    } else {
      EXPECT_TRUE(holds_pattern(node.receive(kSize), 1));
    }
    rank.barrier();
    EXPECT_EQ(bytes_sent_on("eth0") >= kSize, node.first());
  };
  Job job(2);
  job.start(0, body, &left);
  job.start(1, body, &right);
  job.join();
}

}  // namespace
}  // namespace fabtest
