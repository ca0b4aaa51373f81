#include "core/os/background_thread.hpp"

#include <link.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>
#include <span>
#include <system_error>

#include "core/base/abi.hpp"
#include "core/base/limits.hpp"
#include "core/base/log.hpp"
#include "core/os/cancellation.hpp"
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
void escape_real_time_priority(pthread_t thread) {
  const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  sched_param priority{};
  if ((policy != SCHED_FIFO && policy != SCHED_RR) || sched_getparam(0, &priority) != 0) return;
  ++priority.sched_priority;
  if (pthread_setschedparam(thread, policy, &priority) == 0) return;
  priority = {};
  pthread_setschedparam(thread, SCHED_OTHER, &priority);
}

/// A job's hosts may have different CPUs, so a list that names none of this host's is only logged.
void pin(pthread_t thread, const char* name, const std::vector<unsigned>& cpus) {
  if (cpus.empty()) return;
  std::array<cpu_set_t, limits::kCpus / CPU_SETSIZE> set{};
  for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof set, set.data());
  if (pthread_setaffinity_np(thread, sizeof set, set.data()) == 0) return;
  log::warn("FI_NET_PROGRESS_AFFINITY names no CPU that this process may use, so {} is not pinned",
            name);
}

/// The application's fault handlers and the CUDA driver may run on it, so it has the usual size.
/// glibc takes all thread-local storage from it too, of which an OpenMP program may have much.
size_t stack_size() {
  size_t size = 8 * kMiB;
  const auto add_storage = [](dl_phdr_info* object, size_t /*size*/, void* sum) {
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_TLS) *static_cast<size_t*>(sum) += segment.p_memsz;
    }
    return 0;
  };
  dl_iterate_phdr(add_storage, &size);
  return size;
}

// dl_iterate_phdr takes the loader's lock, which must not be waited for under one of ours.
const size_t kStackSize = stack_size();

struct ThreadStart {
  const char* name;
  std::function<void()> body;
};

void* run_thread(void* argument) {
  const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(argument));
  prctl(PR_SET_NAME, start->name);
  ask_for_prompt_wakeups();
  start->body();
  return nullptr;
}

}  // namespace

BackgroundThread::BackgroundThread(const char* name, const std::vector<unsigned>& cpus,
                                   std::function<void()> body) {
  auto* start = new ThreadStart{name, std::move(body)};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackSize);
  const sigset_t blocked = all_signals_but_faults();
  sigset_t before;
  pthread_sigmask(SIG_SETMASK, &blocked, &before);  // the new thread inherits this mask
  const int error = pthread_create(&thread_, &attributes, run_thread, start);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    delete start;
    fail(FI_ENOMEM, "cannot start the thread {}: {}", name, error_name(error));
  }
  joinable_ = true;
  escape_real_time_priority(thread_);
  pin(thread_, name, cpus);
}

void BackgroundThread::join() {
  if (joinable_.exchange(false)) uncancellably(pthread_join, thread_, nullptr);
}

void BackgroundThread::detach() {
  if (joinable_.exchange(false)) pthread_detach(thread_);
}

}  // namespace netshm
