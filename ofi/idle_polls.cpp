#include "ofi/idle_polls.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <climits>
#include <utility>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "ofi/wait_time.hpp"
#include "ofi/yield_policy.hpp"

namespace netshm {
namespace {

/// Whether this thread has lost its core, by a yield or otherwise, since it last asked.
bool core_was_taken() {
  thread_local long seen = 0;
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return std::exchange(seen, usage.ru_nivcsw) != usage.ru_nivcsw;
}

/// FI_NET_YIELD, read for the whole process: event queues and wait sets have no domain to ask.
std::optional<bool> forced_choice() {
  std::optional<bool> choice;
  succeeds([&] { choice = Settings::from_environment().yield; });
  return choice;
}

void yield() {
  const wait_time::Span waiting;
  sched_yield();
}

/// Returns after how many more idle polls to call it again.
unsigned yield_if_wanted(bool worked) {
  std::optional<bool> forced;
  succeeds([&] { forced = made_once<forced_choice>(); });
  if (forced) {
    if (*forced) yield();
    return *forced ? 1 : UINT_MAX;
  }
  thread_local YieldPolicy policy;
  if (const Time now = Clock::now(); policy.should_yield(now, worked)) {
    if (core_was_taken()) {
      policy.spin_again(now);
    } else {
      yield();
      policy.yielded(now, Clock::now(), core_was_taken());
    }
  }
  return policy.polls_between_questions();
}

}  // namespace

unsigned IdlePolls::on_idle(bool worked) noexcept {
  if (!wait_time::is_measured()) return yield_if_wanted(worked);
  wait_time::on_empty_poll(worked);
  yield_if_wanted(worked);
  return 1;
}

}  // namespace netshm
