#include "core/lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>
#include <thread>
#include <utility>

#include "core/clock.hpp"

namespace netshm {
namespace {

// CompletionContext a favour costs some microseconds, which this many cheap entries must have paid
// for.
constexpr uint32_t kStreakForFavour = 512;

std::atomic<const void*> keeper_thread = nullptr;  // set once favourites are enabled

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

void Lock::enable_favourites() {
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {
    keeper_thread = __builtin_thread_pointer();
  }
}

void Lock::enter_otherwise() noexcept {
  for (Seat& seat : std::span(seats_).subspan(1)) {
    if (!seat.try_enter()) continue;
    held_by_ = &seat;
    return;
  }
  mutex_.lock();
  if (favourite_) end_favour();
  const void* self = __builtin_thread_pointer();
  streak_ = self == last_holder_ ? streak_ + 1 : 0;
  last_holder_ = self;
  if (streak_ >= kStreakForFavour) favour(self);
}

void Lock::leave_otherwise() noexcept {
  if (held_by_) return std::exchange(held_by_, nullptr)->leave();
  mutex_.unlock();
}

void Lock::end_favour() {
  Seat& seat = *std::exchange(favourite_, nullptr);
  seat.favoured = nullptr;
  // Should a seccomp filter have taken the call away since, time drains a store buffer too.
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) std::this_thread::sleep_for(1ms);
  for (unsigned spins = 0; seat.inside.load(std::memory_order_acquire); ++spins) {
    if (spins > 2000) std::this_thread::sleep_for(10us);  // we may have taken the holder's core
  }
}

void Lock::favour(const void* thread) {
  streak_ = 0;
  const void* keeper = keeper_thread;
  if (!keeper || thread == keeper) return;
  for (Seat& seat : seats_) {
    if (!seat.thread) seat.thread = thread;
    if (seat.thread != thread) continue;
    favourite_ = &seat;
    seat.favoured = thread;
    return;
  }
}

}  // namespace netshm
