#include "ofi/wait_time.hpp"

#include "core/base/log.hpp"
#include "core/os/fork.hpp"
#include "core/settings/settings.hpp"

namespace netshm::wait_time {
namespace {

// A thread that runs for longer between two polls has work of its own, and one that is away for
// longer does something else than give up its core.
constexpr Duration kLongestWork = 20us;
constexpr Duration kLongestAbsence = 10ms;

std::atomic<Duration> longest_total;

class Waits {
 public:
  void on_empty_poll(bool worked) {
    const Time now = Clock::now();
    const Duration gap = now - last_end_;
    const bool was_idle =
        gap <= kLongestWork || (time_run_in_gap(now) <= kLongestWork && gap <= kLongestAbsence);
    add(was_idle && !worked ? gap : Duration::zero(), now);
  }
  void on_span(Time start) {
    const Time now = Clock::now();
    if (now - start > kLongestWork) time_run_in_gap(now);
    add(now - start, now);
  }

 private:
  /// This enters the kernel, so only long gaps ask. The thread has run throughout the short ones.
  Duration time_run_in_gap(Time now) {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    const Duration run = used.tv_sec * 1s + used.tv_nsec * 1ns;
    return run - std::exchange(run_when_asked_, run) - (last_end_ - std::exchange(asked_at_, now));
  }
  void add(Duration wait, Time now) {
    total_ += wait;
    last_end_ = now;
    // Threads may race here, and the next wait mends that.
    if (total_ > longest()) longest_total.store(total_, std::memory_order_relaxed);
  }

  Duration total_{};
  Time last_end_;
  Time asked_at_;
  Duration run_when_asked_{};
};
thread_local Waits waits;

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

void on_empty_poll(bool worked) { waits.on_empty_poll(worked); }

void Span::end() const { waits.on_span(start_); }

}  // namespace netshm::wait_time
