// Failures, and waits that cannot hang.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <stdexcept>
#include <string>

#include "fabtests/support/target.hpp"

namespace fabtest {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Ends the rank that throws it, and fails the test.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Ends the rank that throws it, and skips the test.
struct Skip : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr std::chrono::milliseconds kPatience = 15s;

inline std::chrono::milliseconds scaled(std::chrono::milliseconds limit) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(limit * target().slowdown);
}

// The timeout to give a blocking libfabric call that is expected to succeed.
inline int patience_ms() { return static_cast<int>(scaled(kPatience).count()); }

// What all threads of this process have used.
inline Clock::duration processor_time() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Drives every Cq that this thread opened, and takes nothing from them.
void progress();

// Polls without calling libfabric. It yields, because ranks outnumber cores.
template <class Condition>
void idle_until(const char* what, Condition&& done, std::chrono::milliseconds limit = kPatience) {
  if (done()) return;
  const auto deadline = Clock::now() + scaled(limit);
  // This process may not have run for a while, so it looks a few more times after the deadline.
  for (int late_looks = 0; late_looks<4; late_looks += Clock::now()> deadline) {
    sched_yield();
    if (done()) return;
  }
  throw Failure(std::string("timed out waiting for ") + what);
}

template <class Condition>
void wait_until(const char* what, Condition&& done, std::chrono::milliseconds limit = kPatience) {
  const auto done_or_progress = [&] {
    if (done()) return true;
    progress();
    return false;
  };
  idle_until(what, done_or_progress, limit);
}

// For long waits, which should leave the cores to others.
template <class Condition>
void doze_until(const char* what, Condition&& done, std::chrono::milliseconds limit = kPatience) {
  const auto done_or_nap = [&] { return done() || (usleep(500), false); };
  wait_until(what, done_or_nap, limit);
}

inline void doze_for(std::chrono::milliseconds time) {
  const auto end = Clock::now() + time;
  const auto elapsed = [end] { return Clock::now() >= end; };
  doze_until("time to pass", elapsed, time + kPatience);
}

// Gives something that must not happen the time to happen.
inline void progress_for(std::chrono::milliseconds time) {
  const auto end = Clock::now() + time;
  const auto elapsed = [end] { return Clock::now() >= end; };
  wait_until("time to pass", elapsed, time + kPatience);
}

}  // namespace fabtest
