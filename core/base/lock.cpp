#include "core/base/lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>
#include <utility>

#include "core/os/cancellation.hpp"

// Null unless the process runs under ThreadSanitizer.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_init();

namespace netshm {
namespace {

// Revoking a bias costs some microseconds, so a thread gets it only after so many entries in a row.
constexpr uint32_t kStreakForBias = 512;

// The progress thread, which never becomes a bias owner. While this is null, no thread does.
std::atomic<const void*> never_biased = nullptr;

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

void spin_for_sample() {
  for (const Time end = Clock::now() + Turns::kSample; Clock::now() < end;) {
  }
}

}  // namespace

void pause_for(Duration time) {
  const timespec pause{.tv_sec = 0, .tv_nsec = time / 1ns};
  uncancellably(nanosleep, &pause, nullptr);
}

void Lock::enable_bias() {
#ifndef NETSHM_ASSERTIONS
  // A program's ThreadSanitizer sees our mutexes, and not our atomics, so it would take each
  // handover of a bias for a race. If we are built with a sanitizer ourselves, we have assertions.
  if (__tsan_init) return;
#endif
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {
    never_biased = __builtin_thread_pointer();
  }
}

#ifdef NETSHM_ASSERTIONS
bool Lock::held() const {
  return holder_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
}
#endif

Lock::Attempt::Attempt(Lock& lock, Duration patience) noexcept {
  NETSHM_ASSERT(!lock.held());
  const Time deadline = Clock::now() + patience;
  // ThreadSanitizer recognises a timed lock only if its deadline is on the system clock.
  if (!lock.mutex_.try_lock_until(std::chrono::system_clock::now() + patience)) return;
  if (!lock.revoke_bias(deadline)) {
    lock.mutex_.unlock();
    return;
  }
  lock.last_holder_ = nullptr;
  lock.note_holder(__builtin_thread_pointer());
  lock_ = &lock;
}

Lock::Attempt::~Attempt() {
  if (!lock_) return;
  lock_->note_holder(nullptr);
  lock_->mutex_.unlock();
}

void Lock::enter_otherwise(bool in_turn) noexcept {
  for (Slot& slot : std::span(slots_).subspan(1)) {
    if (!slot.try_enter()) continue;
    entered_by_ = &slot;
    entered_otherwise_ = true;
    return;
  }
  if (in_turn) turns_.await(__builtin_thread_pointer(), spin_for_sample);
  mutex_.lock();
  revoke_bias(kNever);
  entered_otherwise_ = true;
  count_entry();
}

void Lock::leave_otherwise() noexcept {
  entered_otherwise_ = false;
  if (entered_by_) return std::exchange(entered_by_, nullptr)->leave();
  mutex_.unlock();
}

/// Returns false if the bias owner is still inside at the deadline. `bias_owner_` then stays set,
/// so that the next thread to take the mutex waits for the owner too.
bool Lock::revoke_bias(Time deadline) {
  if (!bias_owner_) return true;
  bias_owner_->biased_to = nullptr;
  // A seccomp filter may have forbidden membarrier since. In 1 ms the owner's stores land anyway.
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) pause_for(1ms);
  for (unsigned spins = 0; bias_owner_->inside.load(std::memory_order_acquire); ++spins) {
    if (spins <= 2000) continue;
    if (Clock::now() >= deadline) return false;
    pause_for(10us);  // the owner may be waiting for our core
  }
  bias_owner_ = nullptr;
  return true;
}

void Lock::count_entry() {
  const void* self = __builtin_thread_pointer();
  streak_ = self == std::exchange(last_holder_, self) ? streak_ + 1 : 0;
  if (streak_ < kStreakForBias) return;
  streak_ = 0;
  if (const void* excluded = never_biased; !excluded || self == excluded) return;
  for (Slot& slot : slots_) {
    if (!slot.thread) slot.thread = self;
    if (slot.thread != self) continue;
    bias_owner_ = &slot;
    slot.biased_to = self;
    return;
  }
}

}  // namespace netshm
