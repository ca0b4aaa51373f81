// What a forked child has of its parent's: the memory, but no thread, descriptor or shared mapping.
//
// The application's own fork handlers may call us, before or after ours have run.
#pragma once

#include <atomic>
#include <memory>

#include "core/os/cancellation.hpp"

namespace netshm {

/// How many forks lie between the process that loaded us and this one. An object that was made at
/// another depth belongs to an ancestor, and must be left alone.
unsigned fork_depth();

/// The forks that this process has come from, and those that it has under way.
inline std::atomic<unsigned> forks_begun = 0;

/// For the fast paths: if this is false, fork_depth() is 0.
inline bool may_be_forked_child() { return forks_begun.load(std::memory_order_relaxed) != 0; }

/// Whether a forked child closes this descriptor. The caller holds a ForkDelay.
void set_close_on_fork(int fd, bool closes);
/// How many descriptors it closes, which are all that we hold.
size_t descriptors_held();

/// The one T of this process. A forked child makes its own. It is never destroyed, because
/// libfabric cleans up after static destructors have run.
template <class T>
T& per_process() {
  struct Slot {
    T value;
    const unsigned depth = fork_depth();
    Slot* ancestors = nullptr;  // keeps their slots reachable, for leak checkers
  };
  static std::atomic<Slot*> current = nullptr;
  Slot* known = current;
  if (known && known->depth == fork_depth()) return known->value;
  auto fresh = std::make_unique<Slot>();
  fresh->ancestors = known;
  return current.compare_exchange_strong(known, fresh.get()) ? fresh.release()->value
                                                             : known->value;
}

/// The result of `kMake`, kept for ever. Threads that race may each call `kMake`. A local static
/// would take a lock instead, and a child that was forked meanwhile would wait on it for ever.
template <auto kMake>
const auto& made_once() {
  using T = decltype(kMake());
  static std::atomic<const T*> current = nullptr;
  const T* known = current;
  if (known) return *known;
  std::unique_ptr<const T> fresh(new T(kMake()));
  return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

/// While a ForkDelay lives, fork() waits for up to a second, and pthread_cancel stays pending. It
/// covers the moments in which a child would inherit something that it could not clean up, such as
/// a descriptor that is not yet in our table. Do not block while holding one.
class [[nodiscard]] ForkDelay : NoCancellation {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ~ForkDelay();

 private:
  bool holds_gate_ = false;
};

}  // namespace netshm
