#include "core/os/background_thread.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>
#include <system_error>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/os/signal_handler.hpp"

namespace netshm {
namespace {

/// The thread shares cores with ranks that spin. From 6.12, Linux lets a thread with a short slice
/// preempt them when it wakes. Older kernels ignore the slice, and favour any thread that wakes.
void ask_for_prompt_wakeups() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline, period;
  } attributes{sizeof attributes, SCHED_OTHER, 0, getpriority(PRIO_PROCESS, 0), 0, 100'000};
  if (sched_getscheduler(0) == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/// With the same real-time priority as a rank that spins on its core, the thread would never run.
/// If we may not raise its priority, we make it an ordinary thread: the kernel reserves some time
/// for those.
void escape_real_time_priority(std::thread& thread) {
  const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  sched_param priority{};
  if ((policy != SCHED_FIFO && policy != SCHED_RR) || sched_getparam(0, &priority) != 0) return;
  ++priority.sched_priority;
  if (pthread_setschedparam(thread.native_handle(), policy, &priority) == 0) return;
  priority = {};
  pthread_setschedparam(thread.native_handle(), SCHED_OTHER, &priority);
}

/// A job's hosts may have different CPUs, so a list that names none of this host's is only logged.
void pin(std::thread& thread, const char* name, const std::vector<unsigned>& cpus) {
  if (cpus.empty()) return;
  std::array<cpu_set_t, limits::kCpus / CPU_SETSIZE> set{};
  for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof set, set.data());
  if (pthread_setaffinity_np(thread.native_handle(), sizeof set, set.data()) == 0) return;
  log::warn("FI_NET_PROGRESS_AFFINITY names no CPU that this process may use, so {} is not pinned",
            name);
}

}  // namespace

std::thread start_background_thread(const char* name, const Settings& settings,
                                    std::function<void()> body) {
  const sigset_t blocked = all_signals_but_faults();
  sigset_t before;
  pthread_sigmask(SIG_SETMASK, &blocked, &before);  // the new thread inherits this mask
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  std::thread thread;
  try {
    thread = std::thread([name, body = std::move(body)] {
      prctl(PR_SET_NAME, name);
      ask_for_prompt_wakeups();
      body();
    });
  } catch (const std::system_error& error) {
    fail(FI_ENOMEM, "cannot start the thread {}: {}", name, error.what());
  }
  escape_real_time_priority(thread);
  pin(thread, name, settings.progress_cpus);
  return thread;
}

}  // namespace netshm
