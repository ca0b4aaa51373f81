#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "core/base/abi.hpp"
#include "core/base/clock.hpp"
#include "core/os/descriptor.hpp"
#include "engine/completion_buffer.hpp"
#include "ofi/blocking_call.hpp"

namespace netshm {

/// What a thread sleeps on: one epoll descriptor over an eventfd and the descriptors of the
/// contexts that feed it. The descriptors are made when first needed. Thread-safe.
///
/// No wake-up is lost. A sleeper calls arm(), and then checks its condition under the queue's or
/// counter's lock. A writer makes its change under the same lock, and then calls notify().
class WaitObject final : public Wakeable {
 public:
  /// Arms the contexts. Returns when to poll at the latest, which is kAtOnce if there is work.
  using Preparation = std::function<Time()>;

  explicit WaitObject(fi_wait_obj kind) : kind_(kind) {}

  fi_wait_obj kind() const { return kind_; }
  /// The descriptor, for the application to wait on.
  int share_fd();
  bool is_shared() const { return shared_; }
  /// A descriptor may be added several times; negative ones are ignored.
  void add_source(int fd);
  void remove_source(int fd);

  /// Clears old events, and has the next notify() make the descriptor readable.
  void arm();

  /// Sleeps once, until there may be news or the call is over. `done` is the caller's condition,
  /// which is checked once more just before the sleep. It must not block.
  void sleep(BlockingCall& call, const Preparation& prepare, const std::function<bool()>& done);

 private:
  void wake() override;
  void open_descriptors();
  void lead(BlockingCall& call, const Preparation& prepare, const std::function<bool()>& done);
  void follow(BlockingCall& call, const std::function<bool()>& done,
              std::unique_lock<std::mutex> guard);
  void start_round(bool led);

  const fi_wait_obj kind_;
  std::atomic<bool> shared_ = false;
  // At least the number of unread writes to event_. While it is 0, arm() saves a system call.
  std::atomic<int64_t> rings_ = 0;

  std::mutex mutex_;
  Descriptor epoll_;
  Descriptor event_;
  std::vector<int> sources_;
  // A thread that clears the eventfd would take the wake-up from other sleepers. So only one, the
  // leader, sleeps on epoll_, and it wakes the followers. Each follower sleeps on an eventfd of its
  // own, because a signal would not end a wait on a condition variable.
  bool led_ = false;
  std::list<Descriptor> followers_;
  std::list<Descriptor> spare_eventfds_;
};

}  // namespace netshm
