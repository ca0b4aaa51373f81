// Time in which we did not run, devices that refuse to send, and the cost of timers.
#include <gtest/gtest.h>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

class Timers : public testing::Test {
 protected:
  static constexpr Duration kTimeout = 2s;

  Timers() {
    world_.start(0, outcomes_.watch({.peer_timeout = kTimeout}));
    world_.start(1, outcomes_.watch({.peer_timeout = kTimeout}));
  }

  void send() {
    world_.node(0)->post(room_, 0, nullptr);
    world_.node(1)->send(0, message_, 0);
    world_.node(1)->wake();
  }
  void connect() {
    send();
    world_.run_for(10ms);
    ASSERT_EQ(std::exchange(outcomes_, {}).sent, 1);
  }

  /// A job is suspended for longer than the timeout. The receiver's signals come before and after
  /// the sender's.
  void expect_to_survive_suspension() {
    world_.node(0)->stall_until(world_.now() + 5 * kTimeout + 1s);
    send();
    world_.run_for(500ms);
    world_.node(1)->stall_until(world_.now() + 5 * kTimeout);
    world_.run_for(6 * kTimeout);
    EXPECT_EQ(outcomes_.failed, 0) << outcomes_.cause;
    EXPECT_EQ(outcomes_.sent, 1);
  }

  const Datagram message_ = Datagram(20 * kKiB);
  Datagram room_ = message_;
  Outcomes outcomes_;
  World world_{1, 2};
};

TEST_F(Timers, ASuspensionCountsAgainstNoPeer) {
  connect();
  expect_to_survive_suspension();
}

TEST_F(Timers, ASuspensionCountsAgainstNoPeerThatIsBeingCalled) { expect_to_survive_suspension(); }

TEST_F(Timers, ASuspensionLeavesAPeerItsTimeToStart) {
  world_.kill(0);
  world_.node(1)->send(0, message_, 0);
  world_.run_for(1ms);
  world_.node(1)->stall_until(world_.now() + 5s);
  world_.run_for(5s + 20ms);
  world_.start(0);
  world_.run_for(1s);
  EXPECT_EQ(outcomes_.failed, 0) << outcomes_.cause;
  EXPECT_EQ(outcomes_.sent, 1);
}

TEST_F(Timers, APeerThatWasStoppedSlowsNoLaterRepair) {
  for (const size_t index : {0, 1}) world_.start(index, outcomes_.watch({.peer_timeout = 60s}));
  connect();
  world_.node(0)->stall_until(world_.now() + 20s);
  send();
  world_.run_for(21s);
  ASSERT_EQ(outcomes_.sent, 1);
  world_.weather.loss = 100;
  send();
  world_.run_for(1ms);
  world_.weather.loss = 0;
  world_.run_for(20ms);
  EXPECT_EQ(outcomes_.sent, 2);
}

TEST(Suspension, ParksNoPacerWhereArrivalsHaveNoStamps) {
  for (Duration into = 50ms; into < 52ms; into += 300us) {
    Flood flood(1, 64 * kKiB, {.link_mbit = 1000, .stamps_arrivals = false}, {.delay = 1ms});
    flood.measure(into);
    for (const size_t index : {0, 1}) flood.world.node(index)->stall_until(flood.world.now() + 1h);
    flood.measure(1h + 500ms);
    EXPECT_GT(flood.measure(50ms).front(), 0);
    EXPECT_EQ(flood.failures, 0);
  }
}

TEST_F(Timers, ADeviceThatStaysBusyIsAskedEverLessOftenUntilTheTimeout) {
  connect();
  world_.weather.busy = 100;
  send();
  EXPECT_TRUE(world_.run_until([&] { return outcomes_.failed > 0; }, kTimeout + 300ms));
  EXPECT_EQ(outcomes_.error, FI_ETIMEDOUT);
  EXPECT_LT(world_.refused_sends, 500);
}

TEST(FullDevice, GoesOnAsSoonAsItHasRoomAndWithDatagramsOfTheSameSize) {
  constexpr size_t kPeers = 3;
  const Datagram message(16 * kKiB);
  Datagram room(message.size());
  for (const Habit habit : {Habit::spins, Habit::sleeps, Habit::computes}) {
    Outcomes outcomes;
    World world(1, 1 + kPeers);
    for (size_t index = 0; index <= kPeers; ++index) world.start(index, outcomes.watch());
    Node& sender = *world.node(0);
    const auto scatter = [&] {
      for (size_t peer = 1; peer <= kPeers; ++peer) {
        world.node(peer)->post(room, 0, nullptr);
        sender.send(peer, message, 0);
      }
      sender.wake();
      world.run_for(100ms);
    };
    scatter();
    sender.change_habit(habit);
    world.weather.full = true;
    scatter();  // by now the sender tries only every 26 ms
    ASSERT_EQ(outcomes.received, kPeers);

    size_t longest = 0;
    world.tap = [&](size_t /*from*/, size_t /*to*/, const Datagram& datagram) {
      longest = std::max(longest, datagram.size());
      return true;
    };
    world.weather.full = false;
    sender.report_room();
    world.run_for(200us);
    EXPECT_EQ(outcomes.received, 2 * kPeers);
    EXPECT_EQ(longest, 1472);
    world.tap = nullptr;
  }
}

/// The timers that are visited during 20 exchanges, while node 0 waits for so many silent peers.
size_t timer_visits_beside(size_t silent_peers, Habit habit) {
  Outcomes outcomes;
  World world(1, 2 + silent_peers);
  world.weather.icmp_errors = false;
  Node& node = world.start(0, outcomes.watch());
  Node& peer = world.start(1);
  node.change_habit(habit);
  for (size_t index = 2; index < 2 + silent_peers; ++index) node.send(index, {}, 0);
  node.wake();
  world.run_for(70ms);  // the next hellos are due after 127 ms
  world.device_checks = 0;
  for (int i = 0; i < 20; ++i) {
    node.post({}, 0, nullptr);
    peer.send(0, {}, 0);
    peer.wake();
    world.run_for(200us);
  }
  EXPECT_EQ(outcomes.received, 20);
  return world.device_checks;
}

TEST(TimerCost, NeitherAnExpiryNorASleepVisitsIdleConnections) {
  for (const Habit habit : {Habit::spins, Habit::sleeps}) {
    const size_t visits = timer_visits_beside(10, habit);
    EXPECT_GE(visits, 20);
    EXPECT_EQ(timer_visits_beside(400, habit), visits);
  }
}

}  // namespace
}  // namespace netshm::test
