#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/base/abi.hpp"
#include "core/base/clock.hpp"
#include "core/os/descriptor.hpp"
#include "engine/completion_buffer.hpp"
#include "ofi/blocking_call.hpp"
#include "ofi/room_news.hpp"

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
  /// Whether its descriptors are an ancestor's.
  bool is_inherited() const { return epoll_ && opened_at_ != fork_depth(); }

  /// The descriptors of one context. Negative ones are ignored. If it throws, it has done nothing.
  void add_sources(const void* context, std::vector<int> fds);
  void remove_sources(const void* context);

  void announce_room() override;
  /// As RoomNews::take. It follows arm().
  bool take_room_news() { return room_news_.take(); }

  /// Clears old events, and has the next notify() make the descriptor readable.
  void arm();

  /// Sleeps once, until there may be news or the call is over. `done` is the caller's condition,
  /// which is checked once more just before the sleep. It must not block.
  void sleep(BlockingCall& call, const Preparation& prepare, const std::function<bool()>& done);

 private:
  void wake() override;
  void open_descriptors();
  void unwatch(const std::vector<int>& fds);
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
  unsigned opened_at_ = 0;  // the fork_depth() of those two
  std::unordered_map<const void*, std::vector<int>> sources_;
  RoomNews room_news_;
  // A thread that clears the eventfd would take the wake-up from other sleepers. So only one, the
  // leader, sleeps on epoll_, and it wakes the followers. Each follower sleeps on an eventfd of its
  // own, because a signal would not end a wait on a condition variable.
  bool led_ = false;
  std::list<Descriptor> followers_;
  std::list<Descriptor> spare_eventfds_;
};

}  // namespace netshm
