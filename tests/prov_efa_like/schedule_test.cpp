#include "prov_efa_like/connections/schedule.hpp"

#include <gtest/gtest.h>

#include "tests/support/dice.hpp"

namespace netshm::test {
namespace {

struct TimedItem : net::Scheduled {
  Time deadline = kNever;
};

TEST(Schedule, RunsEveryTimerThatIsDueAndThenKnowsTheNext) {
  Dice dice(1);
  net::Schedule schedule;
  std::array<std::optional<TimedItem>, 50> items;
  for (auto& item : items) item.emplace();
  Time now(1h);
  const auto any_deadline = [&] { return dice.percent(20) ? kNever : now + 1ns + dice.up_to(1ms); };
  for (int step = 0; step < 3000; ++step) {
    auto& changed = items[dice.word() % items.size()];
    if (dice.percent(5)) changed.emplace();  // destroys a connection that may have a timer
    changed->deadline = any_deadline();
    schedule.set_timer(*changed, changed->deadline);
    const auto earliest = [&] {
      return (*std::ranges::min_element(items, {}, [](auto& item) { return item->deadline; }))
          ->deadline;
    };
    ASSERT_LE(schedule.next_timer(), earliest());
    if (dice.percent(70)) continue;

    now += dice.up_to(100us);
    schedule.run_timers(now, [&](net::Scheduled& visited) {
      auto& item = static_cast<TimedItem&>(visited);
      if (now >= item.deadline) item.deadline = any_deadline();
      return item.deadline;
    });
    ASSERT_GT(earliest(), now);
    ASSERT_EQ(schedule.next_timer(), earliest());
  }
}

TEST(Schedule, TimersThatStayDueDoNotHoldUpThePoll) {
  net::Schedule schedule;
  std::array<TimedItem, 3> items;
  for (TimedItem& item : items) schedule.set_timer(item, kAtOnce);
  size_t visits = 0;
  schedule.run_timers(Time(1h), [&](net::Scheduled&) { return ++visits < 100 ? kAtOnce : kNever; });
  EXPECT_EQ(visits, items.size());
  EXPECT_EQ(schedule.next_timer(), Time(1h) + 1ns);
}

}  // namespace
}  // namespace netshm::test
