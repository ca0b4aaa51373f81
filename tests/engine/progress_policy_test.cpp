// The rules of progress: this happens, expect that.
#include "engine/progress_policy.hpp"

#include <gtest/gtest.h>

#include "engine/progress_handler.hpp"
#include "tests/simulation/thread.hpp"

namespace netshm::test {
namespace {

class Policy : public testing::Test {
 protected:
  using Pace = ProgressPolicy::Pace;
  using Timer = ProgressPolicy::Timer;
  using Rest = ProgressPolicy::Rest;
  using Step = ProgressPolicy::Step;

  struct Reading {
    Time now() const { return time; }
    uint64_t ticks() const { return 3 * time.time_since_epoch().count(); }
    Time time;
  };

  static constexpr Step kVisit{true, kNever};
  static constexpr Step kRest{false, kNever};
  Step look_again_in(Duration time) const { return {false, now + time}; }

  Step tick_after(Duration time) { return policy.on_tick(now += time); }
  /// Returns the time of the next tick.
  Time visit(Time deadline = kNever, bool expects_local_work = false) {
    policy.begin_visit();
    return policy.end_visit(now, deadline, expects_local_work);
  }
  /// The application polls the network in vain.
  Rest silence(Duration time, uint64_t local_messages) {
    now += time;
    return policy.on_network_silence(now, Reading{now}.ticks(), local_messages);
  }
  bool polls_network(bool local_worked = false) {
    return policy.polls_network(local_worked, Reading{now});
  }
  /// Polls every `period` until that includes the network. Returns how long it took.
  Duration wait_for_network(Duration period) {
    const Time start = now;
    for (now += period; !polls_network(); now += period) {
    }
    return now - start;
  }

  ProgressPolicy policy;
  Time now{1h};
};

TEST_F(Policy, WithoutWorkTheThreadRests) {
  EXPECT_EQ(tick_after(1ms), kRest);
  policy.on_poll();
  EXPECT_EQ(tick_after(1ms), kRest);
}

TEST_F(Policy, OnlyTheFirstCallThatLeavesWorkSchedulesATick) {
  EXPECT_TRUE(policy.needs_tick(Pace::slow));
  EXPECT_FALSE(policy.needs_tick(Pace::slow));
  EXPECT_TRUE(policy.needs_tick(Pace::fast));
  EXPECT_FALSE(policy.needs_tick(Pace::slow));
}

TEST_F(Policy, WorkOfAnApplicationThatHasLeftGetsAVisit) {
  policy.needs_tick(Pace::slow);
  EXPECT_EQ(tick_after(2ms), kVisit);
  EXPECT_EQ(visit(), kNever);
}

TEST_F(Policy, ALookForAnArrivalDoesNotMakeAShortPauseAnAbsence) {
  policy.needs_tick(Pace::slow);
  policy.on_poll();
  EXPECT_FALSE(policy.on_readable(now += 1ms).visit);
  EXPECT_FALSE(tick_after(1ms).visit);
  EXPECT_EQ(tick_after(2ms), kVisit);
  // Bytes that are held back cannot wait so long.
  policy.needs_tick(Pace::fast);
  policy.on_poll();
  EXPECT_FALSE(policy.on_readable(now).visit);
  EXPECT_EQ(tick_after(ProgressPolicy::kFastTick), kVisit);
}

TEST_F(Policy, AnApplicationThatPollsIsLeftAloneUntilItStops) {
  for (int round = 0; round < 3; ++round) {
    policy.on_poll();
    policy.needs_tick(Pace::fast);
    const Step step = tick_after(350us);
    EXPECT_EQ(step, look_again_in(ProgressPolicy::kFastTick));
  }
  EXPECT_EQ(tick_after(350us), kVisit);
}

TEST_F(Policy, ACallThatRacesWithATickIsNotForgotten) {
  policy.on_poll();
  policy.needs_tick(Pace::slow);
  EXPECT_FALSE(policy.needs_tick(Pace::slow));  // this call's poll is seen only after the tick
  EXPECT_FALSE(tick_after(2ms).visit);
  policy.on_poll();
  EXPECT_EQ(tick_after(2ms), kVisit);
}

TEST_F(Policy, ASleeperIsLeftAlone) {
  policy.on_poll();
  policy.needs_tick(Pace::slow);
  policy.on_sleep();
  const Step step = tick_after(2ms);
  EXPECT_EQ(step, look_again_in(ProgressPolicy::kSleeperTick));
  EXPECT_EQ(tick_after(50ms), kRest);
}

TEST_F(Policy, WorkThatAnotherThreadLeavesIsNotLeftToASleeper) {
  policy.on_poll();
  policy.on_sleep();
  EXPECT_EQ(tick_after(1ms), kRest);
  EXPECT_TRUE(policy.needs_tick(Pace::slow));
  EXPECT_EQ(tick_after(2ms), kVisit);
}

TEST_F(Policy, AVisitComesBackForTheTransportsDeadline) {
  EXPECT_EQ(visit(now + 5ms), now + 5ms);
  EXPECT_EQ(tick_after(5ms), kVisit);
}

TEST_F(Policy, WhatAVisitSendsAsksForNoTick) {
  policy.begin_visit();
  EXPECT_FALSE(policy.needs_tick(Pace::slow));
  policy.end_visit(now, kNever, false);
  EXPECT_TRUE(policy.needs_tick(Pace::slow));
}

TEST_F(Policy, ATimerIsHandedToAnApplicationThatPolls) {
  policy.set_timer(Timer::keepalive, now + 200ms);
  policy.on_poll();
  EXPECT_FALSE(tick_after(200ms).visit);
  EXPECT_TRUE(policy.timers_handed_over());
  policy.on_poll();
  EXPECT_TRUE(policy.take_if_due(Timer::keepalive, now));
  EXPECT_FALSE(policy.has_flags());
  EXPECT_EQ(tick_after(2ms), kRest);
}

TEST_F(Policy, ATimerThatTheApplicationDoesNotPickUpGetsAVisit) {
  policy.set_timer(Timer::keepalive, now + 200ms);
  policy.on_poll();
  const Step step = tick_after(200ms);
  EXPECT_EQ(step, look_again_in(ProgressPolicy::kSlowTick));
  EXPECT_EQ(tick_after(2ms), kVisit);
}

TEST_F(Policy, ASleepersTimerGetsAVisit) {
  policy.set_timer(Timer::stall, now + 2ms);
  policy.on_poll();
  policy.on_sleep();
  EXPECT_EQ(tick_after(2ms), kVisit);
}

TEST_F(Policy, AnEarlyTickKeepsTheFirstTimer) {
  const Time start = now;
  policy.set_timer(Timer::keepalive, start + 200ms);
  policy.set_timer(Timer::transports, start + 100ms);
  policy.set_timer(Timer::transports, start + 300ms);
  EXPECT_EQ(tick_after(1ms), (Step{false, start + 100ms}));
  EXPECT_FALSE(policy.take_if_due(Timer::transports, now));
  EXPECT_TRUE(policy.take_if_due(Timer::transports, start + 100ms));
  EXPECT_EQ(visit(), start + 200ms);
}

TEST_F(Policy, ADatagramGetsAVisitUnlessTheApplicationHasPolled) {
  EXPECT_EQ(policy.on_readable(now), kVisit);
  visit();
  policy.on_poll();
  EXPECT_EQ(policy.on_readable(now), look_again_in(ProgressPolicy::kSlowTick));
  EXPECT_EQ(tick_after(2ms), kVisit);  // that poll was its last
}

TEST_F(Policy, AVisitThatDoesNotGetTheLockIsTriedAgain) {
  EXPECT_EQ(policy.on_failed_visit(now), now + ProgressPolicy::kSleeperTick);
  EXPECT_EQ(tick_after(50ms), kVisit);
}

TEST_F(Policy, AnApplicationThatPollsPostponesTheTickWhichThenShowsItsAbsence) {
  for (const Pace pace : {Pace::slow, Pace::fast}) {
    const Duration period = ProgressPolicy::tick_of(pace);
    ASSERT_TRUE(policy.needs_tick(pace));
    Time tick = now + period;
    policy.on_scheduled(now, tick);
    unsigned postponements = 0;
    for (int i = 0; i < 1000; ++i) {
      now += period / 10;
      ASSERT_LT(now, tick);
      policy.on_poll();
      EXPECT_FALSE(policy.needs_tick(pace));
      policy.postpone_tick(now, [&](Time later) { return tick = later, ++postponements > 0; });
    }
    EXPECT_LE(postponements, 100);
    EXPECT_LE(tick - now, 2 * period);
    EXPECT_EQ(tick_after(tick - now), kVisit);
    visit();
  }
}

TEST_F(Policy, ATickIsNotPostponedPastATimerWhichThenGoesToTheApplication) {
  policy.needs_tick(Pace::slow);
  policy.set_timer(Timer::stall, now + 1ms);
  policy.on_poll();
  Time tick;
  policy.postpone_tick(now, [&](Time later) { return tick = later, true; });
  EXPECT_EQ(tick, now + 1ms);
  EXPECT_FALSE(tick_after(1ms).visit);
  EXPECT_TRUE(policy.timers_handed_over());
}

TEST_F(Policy, TheDoorbellIsArmedOnlyForWorkAndOnlyInTheApplicationsAbsence) {
  policy.on_poll();
  policy.on_readable(now);
  EXPECT_FALSE(policy.arms_doorbell(true));
  EXPECT_EQ(visit(kNever, true), now + ProgressPolicy::kSlowTick);
  EXPECT_EQ(tick_after(2ms), kVisit);
  EXPECT_TRUE(policy.arms_doorbell(true));
  EXPECT_FALSE(policy.arms_doorbell(false));
}

TEST_F(Policy, TheNetworkIsParkedOnlyAfterSilenceBesideLocalTraffic) {
  policy.on_network_traffic();
  EXPECT_EQ(silence(0ms, 0), Rest::none);
  EXPECT_EQ(silence(1ms, 1), Rest::none);
  policy.on_network_traffic();
  EXPECT_EQ(silence(1ms, 2), Rest::none);
  EXPECT_EQ(silence(1ms, 3), Rest::none);
  EXPECT_EQ(silence(2ms, 3), Rest::none);
  EXPECT_EQ(silence(0ms, 4), Rest::parked);
  policy.rest(Rest::parked);
  EXPECT_FALSE(policy.has_flags());
  policy.unpark();
  EXPECT_TRUE(polls_network());
}

TEST_F(Policy, ASilentNetworkIsWatchedAndStillPolled) {
  policy.on_network_traffic();
  EXPECT_EQ(silence(0ms, 0), Rest::none);
  EXPECT_EQ(silence(20ms, 0), Rest::watched);
  EXPECT_EQ(silence(1ms, 0), Rest::none);  // it had a deadline, and is not asked at every poll
  EXPECT_EQ(silence(1ms, 0), Rest::watched);
  policy.rest(Rest::watched);
  EXPECT_FALSE(policy.network_unwatched());
  EXPECT_TRUE(polls_network());
  EXPECT_EQ(silence(1s, 0), Rest::none);
  policy.on_network_traffic();
  EXPECT_TRUE(policy.network_unwatched());
}

TEST_F(Policy, LocalTrafficCannotStarveTheNetwork) {
  policy.unpark();
  unsigned polls = 0;
  for (unsigned i = 0; i < 10 * NetworkBudget::kMostPollsSkipped; ++i) polls += polls_network(true);
  EXPECT_EQ(polls, 10);
  EXPECT_TRUE(polls_network());
}

TEST_F(Policy, BesideLocalTrafficTheNetworkWaitsForAPartOfItsSilence) {
  policy.on_network_traffic();
  silence(0us, 1);
  silence(8us, 2);
  EXPECT_EQ(wait_for_network(10ns), 1010ns);
  silence(1ms, 3);
  EXPECT_EQ(wait_for_network(3us), 51us);
  silence(0us, 4);
  EXPECT_EQ(wait_for_network(100us), 100us) << "a caller that polls rarely skips nothing";
  silence(0us, 4);
  EXPECT_EQ(wait_for_network(10ns), 10ns) << "nor does one without local traffic";
}

TEST_F(Policy, PollingInVainRarelyReachesTheNetworkAndDelaysByLessThanAnEighth) {
  policy.on_network_traffic();
  const Time start = now;
  unsigned calls = 0;
  for (; now - start < 1ms; ++calls) {
    silence(0us, 0);
    const Duration waited = now - start;
    EXPECT_LE(wait_for_network(50ns), waited / 8 + 50ns);
  }
  EXPECT_LT(calls, 1ms / 50ns / 10);
}

TEST_F(Policy, AShortWaitHasPausesOnlyIfTheEarlierOnesWereLong) {
  const auto pause_after = [&](Duration wait) {
    policy.on_network_traffic();
    for (Duration waited{}; waited <= wait; waited += 1us) silence(1us, 0);
    return wait_for_network(10ns) - 10ns;
  };
  for (int i = 0; i < 10; ++i) EXPECT_EQ(pause_after(30us), 0ns);
  for (int i = 0; i < 10; ++i) pause_after(200us);
  EXPECT_GT(pause_after(30us), 3us);
  EXPECT_LE(pause_after(30us), 30us / 8 + 1us);
}

TEST_F(Policy, AComputationEndsThePauseAndDoesNotCountAsWaiting) {
  policy.on_network_traffic();
  for (int i = 0; i < 1000; ++i) silence(1us, 0);
  now += 10ns;
  EXPECT_FALSE(polls_network());
  EXPECT_EQ(wait_for_network(1ms), 1ms);
  silence(0us, 0);
  EXPECT_EQ(wait_for_network(10ns), 10ns);
}

TEST_F(Policy, ACallerThatSlowsDownInAPauseSkipsOnlySoManyPolls) {
  policy.on_network_traffic();
  silence(0us, 1);
  silence(1ms, 2);
  now += 10ns;
  EXPECT_FALSE(polls_network());
  EXPECT_EQ(wait_for_network(1ms), NetworkBudget::kMostPollsSkipped * 1ms);
}

TEST_F(Policy, ASendAVisitOrASleepEndsThePause) {
  policy.on_network_traffic();
  uint64_t messages = 0;
  const auto pause = [&] {
    silence(0us, ++messages);
    silence(100us, ++messages);
    EXPECT_FALSE(polls_network());
  };
  pause();
  policy.on_network_traffic();
  EXPECT_TRUE(polls_network());
  pause();
  visit();
  EXPECT_TRUE(polls_network());
  pause();
  policy.on_arm(messages);
  EXPECT_TRUE(polls_network());
}

TEST_F(Policy, ASleeperThatWakesForNothingLocalReadsTheParkedNetwork) {
  policy.on_arm(7);
  EXPECT_TRUE(policy.network_parked());
  policy.on_arm(7);
  EXPECT_FALSE(policy.network_parked());
}

struct IdleTransport final : Transport {
  explicit IdleTransport(bool polls_for_free) : Transport({.polls_for_free = polls_for_free}) {}
  void start(TransportHost&) override {}
  Channel* connect(const ContextAddress&, const char*&) override { return nullptr; }
  bool poll() override { return ++polls == 0; }
  Time arm() override { return kNever; }
  WaitFds wait_fds() const override { return {traits.polls_for_free}; }
  bool say_goodbye() override { return true; }

  uint64_t polls = 0;
};

/// A handler whose application has only local traffic, and can act in the middle of the thread's
/// work.
class Handler : public testing::Test, public ProgressHandler::Work {
 protected:
  void run_application() {
    const Lock::Guard guard(lock_);
    for (int i = 0; i < 4; ++i, now += 1ms) {
      ++shm.stats.rx_messages;
      handler.begin_poll();
      poll();
    }
  }

  Lock& lock() const override { return lock_; }
  bool poll() override {
    const bool worked = handler.poll_local();
    handler.run_timers_if_due();
    return handler.poll_network_if_due(worked) || worked;
  }
  bool finish_pending() override { return true; }
  bool watch_peers() override { return false; }
  bool served_rma() override { return false; }
  void on_event() override {}
  bool on_timer(ProgressHandler::Timer) override { return false; }
  Time on_exit(Time) override { return kNever; }

  mutable Lock lock_;
  Time now{1h};
  IdleTransport shm{true};
  IdleTransport nic{false};
  SimulatedThread thread{[this] { return now; }};
  ProgressHandler handler{*this, false};
};

TEST_F(Handler, TheThreadCannotRemoveTheWatchOfANetworkThatWasJustParked) {
  // The transports never use their host.
  handler.start({&shm, &nic}, *reinterpret_cast<TransportHost*>(this), thread);
  run_application();
  ASSERT_TRUE(thread.watching());
  thread.before_unwatch = [this] { run_application(); };
  thread.report_readable();

  const bool watched = thread.watching();
  const uint64_t polls = nic.polls;
  run_application();
  EXPECT_TRUE(watched || nic.polls > polls) << "nobody would see the next datagram";
}

TEST_F(Handler, AnApplicationThatPollsASilentNetworkAsksForNoTicks) {
  handler.start({&shm, &nic}, *reinterpret_cast<TransportHost*>(this), thread);
  for (int i = 0; i < 300; ++i, now += 1ms) {
    {
      const Lock::Guard guard(lock_);
      handler.begin_poll();
      poll();
      handler.leave(false, false);
    }
    thread.run(false);
  }
  EXPECT_EQ(thread.next_tick(), kNever);
  EXPECT_TRUE(thread.watching());
  EXPECT_GE(nic.polls, 300);
}

}  // namespace
}  // namespace netshm::test
