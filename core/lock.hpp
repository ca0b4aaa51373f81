// A mutex that costs two plain stores for as long as one thread alone uses it.
//
// A thread that takes the mutex many times in a row becomes its favourite. The favourite enters by
// raising a flag in its seat and checking that it is still favoured: Dekker's handshake without the
// fence. Any other thread ends the favour and supplies the missing fence from afar, with
// membarrier(2). So every threading model gets real exclusion, also from the keeper thread, and
// pays for it only where threads do meet.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

namespace netshm {

/// Not recursive.
class Lock {
  // A seat is never given to a second thread, so a former favourite can only write its own flag.
  struct Seat {
    std::atomic<const void*> thread = nullptr;
    std::atomic<bool> inside = false;
  };

 public:
  class [[nodiscard]] Guard {
   public:
    [[gnu::always_inline]] explicit Guard(Lock& lock) : lock_(lock), seat_(lock.enter()) {}
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    [[gnu::always_inline]] ~Guard() {
      if (seat_) [[likely]] {
        seat_->inside.store(false, std::memory_order_release);  // publishes the critical section
      } else {
        lock_.leave_slowly();
      }
    }

   private:
    Lock& lock_;
    Seat* seat_;
  };

  /// Called by the keeper when it starts: lets locks favour threads, though never the caller.
  /// Until then, and where the kernel refuses membarrier, a Lock is a plain mutex.
  static void enable_favourites();

 private:
  [[gnu::always_inline]] Seat* enter() {
    Seat* seat = favourite_.load(std::memory_order_relaxed);
    if (seat->thread.load(std::memory_order_relaxed) == __builtin_thread_pointer()) [[likely]] {
      seat->inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(
          std::memory_order_seq_cst);  // the other side's membarrier completes it
      if (favourite_.load(std::memory_order_acquire) == seat) [[likely]]
        return seat;
      seat->inside.store(false, std::memory_order_release);
    }
    enter_slowly();
    return nullptr;
  }
  void enter_slowly() noexcept;
  void leave_slowly() noexcept;
  void end_favour();
  void favour(const void* thread);

  std::atomic<Seat*> favourite_ = seats_.data();
  std::array<Seat, 5> seats_;  // the first is nobody's
  std::mutex mutex_;
  const void* last_holder_ = nullptr;
  uint32_t streak_ = 0;
};

}  // namespace netshm
