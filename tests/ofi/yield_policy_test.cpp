#include "ofi/yield_policy.hpp"

#include <gtest/gtest.h>

namespace netshm {
namespace {

/// A thread that polls in virtual time, and asks as often as the policy tells it to.
class Poller {
 public:
  static constexpr Duration kPoll = 20ns;
  static constexpr Duration kLoneYield = 500ns;

  /// Polls in vain until it yields, and returns how long that took. `away` is zero if nobody takes
  /// the core.
  Duration spin_then_yield(Duration away) {
    const Time start = now_;
    while (!poll(false)) continue;
    const Time left = now_;
    now_ += away + kLoneYield;
    policy_.yielded(left, now_, away > 0ns);
    return left - start;
  }

  /// Returns whether it would yield while it waits that long for an answer.
  bool yields_within(Duration wait) {
    const Time answer = now_ + wait;
    bool yields = poll(true);
    while (!yields && now_ < answer) yields = poll(false);
    return yields;
  }

 private:
  bool poll(bool worked) {
    now_ += kPoll * policy_.polls_between_questions();
    return policy_.should_yield(now_, worked);
  }

  YieldPolicy policy_;
  Time now_ = Time{} + 1h;
};

TEST(YieldPolicy, NeverYieldsWhileAnswersComePromptly) {
  Poller poller;
  for (int i = 0; i < 10'000; ++i) ASSERT_FALSE(poller.yields_within(100us));
}

TEST(YieldPolicy, SpendsUnderAHundredthOnYieldsThatNobodyWants) {
  Poller poller;
  poller.spin_then_yield(0ns);
  for (int i = 0; i < 100; ++i) EXPECT_GT(poller.spin_then_yield(0ns), 100 * Poller::kLoneYield);
}

TEST(YieldPolicy, YieldsAtOnceAmongThreadsThatPoll) {
  Poller poller;
  poller.spin_then_yield(5us);
  for (int i = 0; i < 100; ++i) EXPECT_LT(poller.spin_then_yield(5us), 1us);
}

TEST(YieldPolicy, SettlesOnShortSpinsWithSixteenThreadsToACore) {
  Poller poller;
  Duration spin = YieldPolicy::kLongestSpin;
  for (int round = 0; round < 20; ++round) spin = poller.spin_then_yield(15 * (spin + 2us));
  EXPECT_LT(spin, 3us);
}

TEST(YieldPolicy, DoesNotGiveEveryWaitToABusyStranger) {
  Poller poller;
  poller.spin_then_yield(5us);
  poller.spin_then_yield(3ms);
  EXPECT_FALSE(poller.yields_within(50us));
  EXPECT_TRUE(poller.yields_within(200us));
}

TEST(YieldPolicy, CalmsDownSoonAfterTheOthersHaveGone) {
  Poller poller;
  poller.spin_then_yield(5us);
  poller.spin_then_yield(0ns);  // the kernel may refuse one yield though others wait
  EXPECT_TRUE(poller.yields_within(2us));
  for (int i = 0; i < 7; ++i) poller.spin_then_yield(0ns);
  EXPECT_FALSE(poller.yields_within(100us));
}

}  // namespace
}  // namespace netshm
