#include "core/lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>
#include <thread>

#include "core/clock.hpp"

namespace netshm {
namespace {

// Ending a favour costs some microseconds, which this many cheap entries must have paid for.
constexpr uint32_t kStreakForFavour = 512;

std::atomic<const void*> keeper_thread = nullptr;  // set once favourites are enabled

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

void Lock::enable_favourites() {
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {
    keeper_thread = __builtin_thread_pointer();
  }
}

void Lock::enter_slowly() noexcept {
  mutex_.lock();
  if (favourite_.load(std::memory_order_relaxed) != seats_.data()) end_favour();
  const void* self = __builtin_thread_pointer();
  streak_ = self == last_holder_ ? streak_ + 1 : 0;
  last_holder_ = self;
  if (streak_ >= kStreakForFavour) favour(self);
}

void Lock::leave_slowly() noexcept { mutex_.unlock(); }

void Lock::end_favour() {
  const Seat* seat = favourite_.exchange(seats_.data());
  // Should a seccomp filter have taken the call away since, time drains a store buffer too.
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) std::this_thread::sleep_for(1ms);
  for (unsigned spins = 0; seat->inside.load(std::memory_order_acquire); ++spins) {
    if (spins > 2000) std::this_thread::sleep_for(10us);  // we may have taken the holder's core
  }
}

void Lock::favour(const void* thread) {
  streak_ = 0;
  const void* keeper = keeper_thread;
  if (!keeper || thread == keeper) return;
  for (Seat& seat : std::span(seats_).subspan(1)) {
    if (!seat.thread) seat.thread = thread;
    if (seat.thread == thread) return favourite_.store(&seat);
  }
}

}  // namespace netshm
