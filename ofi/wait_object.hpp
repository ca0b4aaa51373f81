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
/// No wake-up is lost because a sleeper arms before it looks, and looks under the lock under which
/// a writer has made its change before it calls notify().
class WaitObject final : public Wakeable {
 public:
  /// Arms the contexts and looks. Returns when to look again: kAtOnce if there is news.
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

  /// Sleeps once, until there may be news or the call is over. `done` must not block; it is asked
  /// again when another thread is the one that holds the descriptor.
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
  std::atomic<int64_t> rings_ = 0;  // at least what the eventfd holds

  std::mutex mutex_;
  Descriptor epoll_;
  Descriptor event_;
  std::vector<int> sources_;
  // Clearing the descriptor would rob other sleepers, so one leads and the others follow it. Each
  // follower sleeps on an eventfd, since no signal ends the wait for a condition variable.
  bool led_ = false;
  std::list<Descriptor> followers_;
  std::list<Descriptor> spare_eventfds_;
};

}  // namespace netshm
