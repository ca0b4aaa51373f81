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
 public:
  class [[nodiscard]] Guard {
   public:
    [[gnu::always_inline]] explicit Guard(Lock& lock)
        : lock_(lock), first_seat_(lock.seats_[0].try_enter()) {
      if (!first_seat_) [[unlikely]]
        lock.enter_otherwise();
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    [[gnu::always_inline]] ~Guard() {
      if (first_seat_) [[likely]] {
        lock_.seats_[0].leave();
      } else {
        lock_.leave_otherwise();
      }
    }

   private:
    Lock& lock_;
    const bool first_seat_;
  };

  /// Called by the keeper when it starts: lets locks favour threads, though never the caller.
  /// Until then, and where the kernel refuses membarrier, a Lock is a plain mutex.
  static void enable_favourites();

 private:
  // A seat is never given to a second thread, so a former favourite can only write its own flag.
  struct Seat {
    [[gnu::always_inline]] bool try_enter() {
      const void* self = __builtin_thread_pointer();
      if (favoured.load(std::memory_order_relaxed) != self) [[unlikely]]
        return false;
      inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // membarrier makes it a real one
      if (favoured.load(std::memory_order_acquire) == self) [[likely]]
        return true;
      leave();
      return false;
    }
    void leave() { inside.store(false, std::memory_order_release); }  // publishes what was done

    std::atomic<const void*> favoured = nullptr;  // its thread, while that is the favourite
    std::atomic<bool> inside = false;
    const void* thread = nullptr;
  };

  void enter_otherwise() noexcept;
  void leave_otherwise() noexcept;
  void end_favour();
  void favour(const void* thread);

  std::array<Seat, 4> seats_;
  Seat* held_by_ = nullptr;  // a later seat, while its thread is inside
  std::mutex mutex_;         // guards the rest
  Seat* favourite_ = nullptr;
  const void* last_holder_ = nullptr;
  uint32_t streak_ = 0;
};

}  // namespace netshm
