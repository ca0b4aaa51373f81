#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "core/clock.hpp"
#include "core/descriptor.hpp"

namespace netshm {

/// The one thread that we add to a process. It sleeps until a client's time or descriptor is due.
/// It blocks all signals. Its mutex, held while a client runs, is the outermost of all locks.
class ProgressThread {
 public:
  class Client {
   public:
    virtual void run(Time now) = 0;
    /// The descriptor may have been closed, or be another one by now.
    virtual void on_ready(int /*fd*/) {}

   protected:
    ~Client() = default;

   private:
    friend class ProgressThread;
    std::atomic<Time> due_ = kNever;
    uint32_t id_ = 0;
  };

  /// This process's keeper, started if need be.
  static ProgressThread& instance();
  /// Ends the thread, unless it belongs to a parent process.
  static void shut_down();

  void add(Client& client);
  /// Once this returns, the client is not running and will not run.
  void remove(Client& client);

  // These may be called with any lock held.
  /// Has run() called at `when`, unless it is due earlier anyway.
  void schedule(Client& client, Time when) noexcept;
  void watch(const Client& client, int fd, bool once);
  void unwatch(int fd) noexcept;

 private:
  ProgressThread();
  void loop() noexcept;
  void dispatch_events();
  void run_due_clients();
  void wake_by(Time when) noexcept;

  const unsigned fork_depth_ = fork_depth();
  Descriptor events_ = make_epoll();
  Descriptor timer_;
  std::mutex timer_mutex_;  // inside all other locks
  Time timer_at_ = kNever;
  std::atomic<Time> wake_at_ = kAtOnce;  // kAtOnce while it will look at the clients anyway
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::unordered_map<uint32_t, Client*> clients_;
  uint32_t last_id_ = 0;
  std::thread thread_;
};

}  // namespace netshm
