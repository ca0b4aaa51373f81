// Congestion control alone: this happens, expect that. tests/simulation has it on links.
#include <gtest/gtest.h>

#include "prov_efa_like/reliable/congestion.hpp"

namespace netshm::net {
namespace {

using Mode = CongestionControl::Mode;

class Window : public testing::Test {
 protected:
  static constexpr size_t kSegment = 1000;

  void start(Duration base) {
    base_ = base;
    round_trip_ = RoundTrip(base);
    rounds(3, 0s);
  }
  size_t window() const { return control_.window(kSegment); }
  Conditions path() const { return {round_trip_, kSegment, now_}; }

  /// In each, a share of the window is sent, waits in the queue for so long, and is acknowledged.
  void rounds(int count, Duration queue, bool marked = false, size_t share = 1) {
    constexpr int kAcks = 8;
    for (int ack = 0; ack < count * kAcks; ++ack) {
      now_ += (base_ + queue) / kAcks;
      round_trip_.sample_network(base_ + queue, 0s, now_);
      const size_t flight = window() / share;
      control_.on_ack({.packets = 10,
                       .bytes = flight / kAcks,
                       .marks = marked ? 10U : 0,
                       .in_flight = flight,
                       .sent = now_ - base_ - queue,
                       .sampled_flight = flight},
                      path());
    }
  }
  void lose(size_t packets, bool in_receiver = false) {
    control_.on_loss({packets, now_ - base_, in_receiver}, path());
  }

  Time now_{1h};
  Duration base_{};
  RoundTrip round_trip_;
  CongestionControl control_;
};

TEST_F(Window, GrowsOnlyWhileItIsUsed) {
  start(2ms);
  EXPECT_GT(window(), 8 * Pacer::kFirstBurst);
  rounds(3, 0s, false, 8);
  const size_t before = window();
  rounds(10, 0s, false, 8);
  EXPECT_EQ(window(), before);
}

TEST_F(Window, ShrinksForAQueueOrForMarks) {
  start(2ms);
  size_t before = window();
  rounds(2, 4ms);
  EXPECT_LT(window(), before);
  rounds(2, 0s);
  before = window();
  rounds(2, 0s, true);
  EXPECT_LT(window(), before);
  EXPECT_EQ(control_.mode(), Mode::following_delay);
}

TEST_F(Window, CompetesWithAQueueThatStaysUntilADrainEmptiesIt) {
  start(2ms);
  rounds(30, 20ms);
  EXPECT_EQ(control_.mode(), Mode::competing);
  for (int round = 0; round < 200 && control_.mode() != Mode::draining; ++round) rounds(1, 20ms);
  ASSERT_EQ(control_.mode(), Mode::draining);
  rounds(2, 0s);
  EXPECT_EQ(control_.mode(), Mode::following_delay);
}

TEST_F(Window, IgnoresARareLossOnAShortEmptyPathButNotMany) {
  start(100us);
  const size_t before = window();
  lose(1);
  EXPECT_EQ(window(), before);
  lose(40);
  EXPECT_LT(window(), before);
}

TEST_F(Window, IsCutOnceForALossOnALongPathAndRestoredIfAllTurnUp) {
  start(20ms);
  const size_t before = window();
  lose(2);
  lose(1);
  EXPECT_NEAR(static_cast<double>(window()), 0.7 * static_cast<double>(before), 1);
  control_.on_spurious_loss(2, now_ - base_);
  EXPECT_LT(window(), before);
  control_.on_spurious_loss(1, now_ - base_);
  EXPECT_EQ(window(), before);
  EXPECT_EQ(control_.mode(), Mode::following_delay);
}

TEST_F(Window, ExcusesAReceiverThatWasAwayOnceButNotTwiceInARow) {
  start(20ms);
  const size_t before = window();
  lose(100, true);
  EXPECT_EQ(window(), before);
  now_ += 2 * base_;
  lose(100, true);
  EXPECT_LT(window(), before);
}

}  // namespace
}  // namespace netshm::net
