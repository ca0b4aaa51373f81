#include "core/os/fork.hpp"

#include <unistd.h>

#include <array>
#include <bit>
#include <chrono>
#include <shared_mutex>
#include <utility>

namespace netshm {
namespace {

// ThreadSanitizer recognises a timed lock only if its deadline is on the system clock.
using GateClock = std::chrono::system_clock;

// A fork and a ForkDelay wait no longer for each other. A signal handler may fork on a thread that
// holds a delay, and the application's fork handler may wait for a thread that wants one.
constexpr std::chrono::seconds kPatienceAtGate{1};

// One bit for each descriptor of ours, since a forked child's handler may not lock or allocate.
constexpr int kTrackedDescriptors = 1 << 20;
std::array<std::atomic<uint64_t>, kTrackedDescriptors / 64> owned_descriptors;
std::atomic<size_t> owned_count;

std::atomic<unsigned> depth;
std::shared_timed_mutex fork_gate;
std::atomic<GateClock::time_point> fork_gate_closed_at;
thread_local pid_t forking_from;  // 0 unless this thread is between our fork handlers
thread_local bool holds_fork_gate;

void prepare_fork() {
  if (forking_from != 0) return;  // another handler forks
  forking_from = getpid();
  ++forks_begun;
  fork_gate_closed_at = GateClock::now();
  holds_fork_gate = fork_gate.try_lock_until(GateClock::now() + kPatienceAtGate);
  fork_gate_closed_at = GateClock::now();
}

void resume_in_parent() {
  if (std::exchange(forking_from, 0) == 0) return;
  --forks_begun;
  if (holds_fork_gate) fork_gate.unlock();
}

void become_child() {
  if (std::exchange(forking_from, 0) == 0) return;
  std::construct_at(&fork_gate);  // the threads that held it do not exist in the child
  ++depth;
  owned_count = 0;
  for (size_t word = 0; word < owned_descriptors.size(); ++word) {
    if (owned_descriptors[word] == 0) continue;
    for (uint64_t bits = owned_descriptors[word].exchange(0); bits != 0; bits &= bits - 1) {
      uncancellably(close, static_cast<int>(word * 64) + std::countr_zero(bits));
    }
  }
}

/// A handler that is older than ours runs first in the child.
void catch_up_with_fork() {
  if (may_be_forked_child() && forking_from != 0 && forking_from != getpid()) become_child();
}

[[maybe_unused]] const int fork_handler =
    pthread_atfork(prepare_fork, resume_in_parent, become_child);

}  // namespace

unsigned fork_depth() {
  catch_up_with_fork();
  return depth.load(std::memory_order_relaxed);
}

void set_close_on_fork(int fd, bool closes) {
  if (fd < 0 || fd >= kTrackedDescriptors) return;
  const uint64_t bit = 1ULL << (fd % 64);
  std::atomic<uint64_t>& word = owned_descriptors[fd / 64];
  const bool closed = (closes ? word.fetch_or(bit) : word.fetch_and(~bit)) & bit;
  if (closed != closes) closes ? ++owned_count : --owned_count;
}

size_t descriptors_held() { return owned_count; }

ForkDelay::ForkDelay() {
  catch_up_with_fork();
  holds_gate_ = forking_from == 0 &&
                (fork_gate.try_lock_shared() ||
                 fork_gate.try_lock_shared_until(fork_gate_closed_at.load() + kPatienceAtGate));
}

ForkDelay::~ForkDelay() {
  if (holds_gate_) fork_gate.unlock_shared();
}

}  // namespace netshm
