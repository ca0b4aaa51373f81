#include "ofi/wait_time.hpp"

#include "core/base/log.hpp"
#include "core/os/fork.hpp"
#include "core/settings/settings.hpp"

namespace netshm::wait_time {
namespace {

// In a longer gap between two polls, the application has had work of its own.
constexpr Duration kLongestGap = 20us;

struct Waits {
  void add(Duration wait, Time now);

  Duration total{};
  Time last_end;
};
thread_local Waits waits;
std::atomic<Duration> longest_total;

void Waits::add(Duration wait, Time now) {
  total += wait;
  last_end = now;
  // Threads may race here, and the next wait mends that.
  if (total > longest()) longest_total.store(total, std::memory_order_relaxed);
}

bool read_setting() {
  bool measured = false;
  succeeds([&] { measured = Settings::from_environment().time_waits; });
  return measured;
}

}  // namespace

bool is_measured() noexcept {
  bool measured = false;
  succeeds([&] { measured = made_once<read_setting>(); });
  return measured;
}

Duration longest() { return longest_total.load(std::memory_order_relaxed); }

void on_empty_poll(bool worked) {
  const Time now = Clock::now();
  const Duration gap = now - waits.last_end;
  waits.add(worked || gap > kLongestGap ? Duration::zero() : gap, now);
}

void Span::end() const {
  const Time now = Clock::now();
  waits.add(now - start_, now);
}

}  // namespace netshm::wait_time
