#include "prov_efa_like/connections/idle_check.hpp"

#include <gtest/gtest.h>

#include "prov_efa_like/reliable/retry_pacer.hpp"

namespace netshm::net {
namespace {

using Step = IdleCheck::Step;
constexpr Time kHeard = Time() + 1h;
constexpr Duration kTimeout = 60s;

struct Verdict {
  Step step;
  Duration silence;
};

/// Looks ten times a second, from `silence` on, for at most ten minutes.
Verdict look(IdleCheck& check, bool is_client, bool refuses, Duration silence = {}) {
  for (; silence < 10min; silence += 100ms) {
    const Step step = check.next(is_client, kHeard, kTimeout, kHeard + silence);
    if (step == Step::refused || step == Step::timed_out) return {step, silence};
    if (step == Step::probe_and_dial && refuses) check.on_tcp_refused();
  }
  return {Step::none, silence};
}

TEST(IdleCheck, ARefusedClientGoesWithinSecondsAndAnyOtherPeerAfterTheTimeout) {
  IdleCheck client;
  EXPECT_LT(look(client, true, true).silence, 3s);
  IdleCheck member;
  const Verdict verdict = look(member, false, true);
  EXPECT_EQ(verdict.step, Step::refused);
  EXPECT_GT(verdict.silence, kTimeout);
}

TEST(IdleCheck, SilenceAloneEndsOnlyAClient) {
  IdleCheck client;
  const Verdict verdict = look(client, true, false);
  EXPECT_EQ(verdict.step, Step::timed_out);
  EXPECT_GT(verdict.silence, kTimeout);
  IdleCheck member;
  EXPECT_EQ(look(member, false, false).step, Step::none);
}

TEST(IdleCheck, ProbesThatWereLostLongAgoDecideNothing) {
  IdleCheck check;
  for (Duration silence = 1s; silence < 3s; silence += 100ms)
    check.next(true, kHeard, kTimeout, kHeard + silence);
  EXPECT_EQ(check.next(true, kHeard, kTimeout, kHeard + 5min), Step::probe_and_dial);
  EXPECT_EQ(check.next(true, kHeard, kTimeout, kHeard + 10min), Step::timed_out);
}

TEST(RetryPacer, HoldsUpManyButNotAFew) {
  RetryPacer pacer(kTimeout);
  for (int peer = 0; peer < 100; ++peer) EXPECT_LE(pacer.pause(200ms, kHeard), 200ms);
  for (int peer = 0; peer < 10'000; ++peer) EXPECT_LE(pacer.pause(200ms, kHeard), kTimeout / 8);
  EXPECT_GT(pacer.pause(200ms, kHeard), 7s);
  EXPECT_LE(pacer.pause(200ms, kHeard, 1s), 1s);
  EXPECT_EQ(pacer.pause(1ms, kHeard), 1ms);
  EXPECT_LE(pacer.pause(200ms, kHeard + 10s), 200ms);
}

}  // namespace
}  // namespace netshm::net
