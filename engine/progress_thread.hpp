#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/os/background_thread.hpp"
#include "core/os/descriptor.hpp"
#include "engine/scheduler.hpp"

namespace netshm {

/// The one thread that makes progress in the background. Its mutex, held while a client runs, is
/// the outermost of all locks.
class ProgressThread final : public Scheduler {
 public:
  /// This process's thread, started if need be.
  static ProgressThread& instance();
  /// Lets the clients finish, and ends the thread. The caller may be a signal handler that has
  /// interrupted us, or malloc: it takes no lock, and gives up if the thread is stuck for 1 s.
  static void shut_down();
  /// For on_exit, under `netshm run`. Some libraries answer even SIGSEGV with a call of exit.
  bool is_stopped_by_signal() const { return is_stopped_by_signal_; }

  void add(Client& client) override;
  void remove(Client& client) override;
  void schedule(Client& client, Time when) noexcept override;
  bool postpone(Client& client, Time when) noexcept override;
  void watch(Client& client, int fd, bool once) override;
  void unwatch(int fd) noexcept override;

 private:
  struct DueTime {
    using type = Time;
    Time operator()(const Client& client) const { return client.due; }
  };
  using Timers = boost::intrusive::multiset<
      Client,
      boost::intrusive::member_hook<Client, decltype(Client::timer_hook), &Client::timer_hook>,
      boost::intrusive::key_of_value<DueTime>>;

  ProgressThread();
  void loop() noexcept;
  void dispatch_events();
  void run_due_clients();
  Client* take_due_client(Time now);
  void move_timer(Client& client, Time when);
  void wake_at(Time when);
  Time let_clients_exit();

  const unsigned fork_depth_ = fork_depth();
  Descriptor events_ = make_epoll();
  Descriptor timer_;
  std::mutex timer_mutex_;  // inside all other locks; it guards the next two, and a client's `due`
  Timers timers_;
  // It is kAtOnce while the thread is awake and has yet to look at its clients, so that nobody sets
  // the timer in vain.
  Time timer_at_ = kAtOnce;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> is_stopped_by_signal_ = false;
  std::atomic<Time> exit_deadline_ = kNever;
  std::atomic<bool> stopped_ = false;
  std::atomic<uint64_t> heartbeat_ = 0;  // rises while it stops

  std::mutex mutex_;
  std::unordered_map<uint32_t, Client*> clients_;
  uint32_t last_id_ = 0;
  std::optional<BackgroundThread> thread_;
};

}  // namespace netshm
