// A biased mutex: it costs two plain stores for as long as one thread alone uses it.
//
// A thread that takes the mutex many times in a row becomes its bias owner. The owner enters by
// raising the flag in its slot and checking that it still has the bias, which is Dekker's algorithm
// without the fence. Any other thread first revokes the bias, and has membarrier(2) run the missing
// fence on the owner's core. Every threading model thus gets real exclusion, also from the progress
// thread, and pays for it only when two threads do use the lock.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "core/base/assert.hpp"
#include "core/base/turns.hpp"

namespace netshm {

/// Not recursive.
class Lock {
 public:
  /// Marks a guard whose caller posts an operation and holds no other lock. It may let a busier
  /// thread go first; see turns.hpp.
  static constexpr struct ForWork {
  } kForWork{};

  class [[nodiscard]] Guard {
   public:
    [[gnu::always_inline]] explicit Guard(Lock& lock) : lock_(lock) { lock.enter(false); }
    [[gnu::always_inline]] Guard(Lock& lock, ForWork /*tag*/) : lock_(lock) {
      lock.enter(true);
      lock.turns_.note_work();
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    [[gnu::always_inline]] ~Guard() {
      lock_.note_holder(nullptr);
      if (!lock_.entered_otherwise_) [[likely]] {
        lock_.slots_[0].leave();
      } else {
        lock_.leave_otherwise();
      }
    }

   private:
    Lock& lock_;
  };

  /// A guard that gives up after `patience`. The progress thread serves all contexts, so it must
  /// not wait for a thread that is stuck with one lock, for instance in a signal handler.
  class [[nodiscard]] Attempt {
   public:
    Attempt(Lock& lock, Duration patience) noexcept;
    Attempt(const Attempt&) = delete;
    Attempt& operator=(const Attempt&) = delete;
    ~Attempt();
    explicit operator bool() const { return lock_ != nullptr; }

   private:
    Lock* lock_ = nullptr;
  };

  /// Runs `work` as under a Guard with kForWork, and returns its result, if this thread can enter
  /// without a call. Otherwise it returns false.
  template <class Work>
  [[gnu::always_inline]] bool try_work(Work&& work) {
    if (!slots_[0].try_enter()) [[unlikely]]
      return false;
    note_holder(__builtin_thread_pointer());
    const bool done = work();
    note_holder(nullptr);
    turns_.note_work();
    slots_[0].leave();
    return done;
  }

  /// The progress thread calls this as it starts, and any other thread can then become a bias
  /// owner. Until then, and where the kernel refuses membarrier, a Lock is a plain mutex.
  static void enable_bias();

  /// Whether this thread holds the lock. For assertions only.
  bool held() const;

 private:
  // One thread's flag. A former owner may still raise it before noticing that the bias is gone, so
  // a slot is never given to a second thread.
  struct Slot {
    [[gnu::always_inline]] bool try_enter() {
      const void* self = __builtin_thread_pointer();
      if (biased_to.load(std::memory_order_relaxed) != self) [[unlikely]]
        return false;
      inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // the revoker adds the CPU's fence
      if (biased_to.load(std::memory_order_acquire) == self) [[likely]]
        return true;
      leave();
      return false;
    }
    void leave() { inside.store(false, std::memory_order_release); }  // pairs with revoke_bias

    std::atomic<const void*> biased_to = nullptr;  // its thread, while that is the bias owner
    std::atomic<bool> inside = false;
    const void* thread = nullptr;
  };

  [[gnu::always_inline]] void enter(bool in_turn) {
    NETSHM_ASSERT(!held());
    if (!slots_[0].try_enter()) [[unlikely]]
      enter_otherwise(in_turn);
    note_holder(__builtin_thread_pointer());
  }
  void enter_otherwise(bool in_turn) noexcept;
  void leave_otherwise() noexcept;
  bool revoke_bias(Time deadline);
  void count_entry();

  std::array<Slot, 4> slots_;
  bool entered_otherwise_ = false;  // the holder came by the mutex, or by a slot after the first
  Slot* entered_by_ = nullptr;      // that later slot; only the holder uses these two
  Turns turns_;
  std::timed_mutex mutex_;  // guards the members below
  Slot* bias_owner_ = nullptr;
  const void* last_holder_ = nullptr;
  uint32_t streak_ = 0;

#ifdef NETSHM_ASSERTIONS
  void note_holder(const void* thread) { holder_.store(thread, std::memory_order_relaxed); }
  std::atomic<const void*> holder_ = nullptr;
#else
  void note_holder(const void* /*thread*/) {}
#endif
};

/// Sleeps for less than a second. Unlike nanosleep(3), this is no cancellation point.
void pause_for(Duration time);

/// Calls `done` until it returns true, with short sleeps between the calls.
template <class Done>
void retry_until(Done&& done) {
  for (unsigned tries = 0; !done(); ++tries) pause_for(tries < 2000 ? 50us : 1000us);
}

/// The same, with `lock` held during each call and released for each sleep.
template <class Done>
void retry_with(Lock& lock, Done&& done) {
  retry_until([&] {
    const Lock::Guard guard(lock);
    return done();
  });
}

}  // namespace netshm
