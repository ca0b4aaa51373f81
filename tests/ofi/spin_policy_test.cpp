#include "ofi/spin_policy.hpp"

#include <gtest/gtest.h>

namespace netshm {
namespace {

/// The mean time that a wait spins, if each answer comes after one of these times, in turn.
Duration mean_spin(SpinPolicy& policy, std::vector<Duration> answers, size_t waits = 20'000) {
  Duration total{};
  for (size_t i = 0; i < waits; ++i) {
    if (!policy.should_spin()) continue;
    const Duration answer = answers[i % answers.size()];
    const Duration time = std::min(answer, SpinPolicy::kLongestSpin);
    policy.spun(time, time == answer);
    total += time;
  }
  return total / waits;
}

TEST(SpinPolicy, AlwaysSpinsForAPromptPeerEvenIfItIsLateNowAndThen) {
  SpinPolicy policy;
  std::vector<Duration> answers(100, 500ns);
  answers[50] = 1ms;
  EXPECT_EQ(mean_spin(policy, answers), (99 * 500ns + SpinPolicy::kLongestSpin) / 100);
}

TEST(SpinPolicy, HardlySpinsIfThatCostsMoreThanSleeping) {
  const std::vector<Duration> cases[] = {{1s}, {30us}, {1us, 1ms}, {1us, 1us, 1ms}};
  for (const auto& answers : cases) {
    SpinPolicy policy;
    EXPECT_LT(mean_spin(policy, answers), 500ns) << answers.size();
  }
}

TEST(SpinPolicy, SpinsAgainOnceAnIdlePeerIsBusy) {
  SpinPolicy policy;
  mean_spin(policy, {1s});
  mean_spin(policy, {500ns}, 1100);
  EXPECT_EQ(mean_spin(policy, {500ns}), 500ns);
}

}  // namespace
}  // namespace netshm
