#include "ofi/idle_polls.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <climits>
#include <utility>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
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

}  // namespace

unsigned IdlePolls::yield_if_wanted(bool worked) noexcept {
  std::optional<bool> forced;
  succeeds([&] { forced = made_once<forced_choice>(); });
  if (forced) {
    if (*forced) sched_yield();
    return *forced ? 1 : UINT_MAX;
  }
  thread_local YieldPolicy policy;
  if (const Time now = Clock::now(); policy.should_yield(now, worked)) {
    if (core_was_taken()) {
      policy.spin_again(now);
    } else {
      sched_yield();
      policy.yielded(now, Clock::now(), core_was_taken());
    }
  }
  return policy.polls_between_questions();
}

}  // namespace netshm
