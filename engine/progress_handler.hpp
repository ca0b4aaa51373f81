#pragma once

#include <vector>

#include "core/base/list.hpp"
#include "core/base/lock.hpp"
#include "engine/progress_policy.hpp"
#include "engine/scheduler.hpp"
#include "peer_api/transport.hpp"

namespace netshm {

/// Polls and arms a context's transports as its ProgressPolicy says, for the application and on the
/// progress thread. Transports that poll for free are `local` here, and the others the `network`;
/// progress_policy.hpp explains *visits* and *parking*. It needs the context's lock, except where
/// it says otherwise.
class ProgressHandler final : Scheduler::Client {
 public:
  using Pace = ProgressPolicy::Pace;
  using Timer = ProgressPolicy::Timer;

  /// The rest of the context.
  class Work {
   public:
    virtual Lock& lock() const = 0;
    /// Polls the transports, and does what is pending. Returns whether anything happened.
    virtual bool poll() = 0;
    /// Does what is pending, before a sleep. Returns whether that was all.
    virtual bool finish_pending() = 0;
    /// Whether anything waits for a peer. If so it starts the timers.
    virtual bool watch_peers() = 0;
    /// Whether a peer has made a one-sided access since the last call.
    virtual bool served_rma() = 0;
    /// A transport's on_event() has run.
    virtual void on_event() = 0;
    /// For the timers `stall` and `keepalive`. Returns whether to set it again.
    virtual bool on_timer(Timer timer) = 0;
    /// As Scheduler::Client::on_exit.
    virtual Time on_exit(Time deadline) = 0;

   protected:
    ~Work() = default;
  };

  /// Somebody who has stopped polling a dormant context.
  class Waker {
   public:
    /// It must be polled again. This is called once, with the context's lock held.
    virtual void on_awake() noexcept = 0;
    Hook dormant_hook;  // guarded by the context's lock

   protected:
    ~Waker() = default;
  };

  /// `automatic` is FI_PROGRESS_AUTO.
  ProgressHandler(Work& work, bool automatic) : work_(work), automatic_(automatic) {}

  /// Call these two without the lock. If start() throws, it may be called again after stop().
  void start(std::vector<Transport*> transports, TransportHost& host, Scheduler& scheduler);
  void stop();

  bool started() const { return started_; }
  /// In the order of preference.
  const std::vector<Transport*>& transports() const { return transports_; }
  /// The number of messages that the local transports have sent and received.
  uint64_t local_messages() const;
  Time now() const { return scheduler_ ? scheduler_->now() : Clock::now(); }
  /// Only once it has started.
  uint64_t ticks() const { return scheduler_->ticks(); }

  /// The fast path of an application's poll: the one transport that it must look at, or null if
  /// there is more to do.
  [[gnu::always_inline]] Transport* begin_poll() {
    policy_.on_poll();
    if (policy_.has_flags()) [[unlikely]]
      return idle_ && policy_.skips_flags() ? idle_ : nullptr;
    return idle_;
  }
  bool is_idle() const { return idle_ != nullptr; }
  /// There is pending work, so polls cannot take the fast path.
  void mark_busy() {
    idle_ = nullptr;
    if (dormant_.load(std::memory_order_relaxed) && !policy_.is_visiting()) [[unlikely]]
      wake();
  }

  /// Leaves the context to the progress thread, which watches all its descriptors, until a message
  /// comes or the application starts work on it. Returns false if it has work now.
  bool fall_dormant(Waker& waker);
  // The steps of Context::poll. The first and the last return whether anything happened.
  [[gnu::always_inline]] bool poll_local() {
    bool worked = false;
    for (Transport* local : local_) worked |= !local->hint.may_skip() && local->poll();
    return worked;
  }
  void run_timers_if_due() {
    if (policy_.timers_handed_over()) [[unlikely]]
      run_timers();
  }
  bool poll_network_if_due(bool local_worked) {
    return policy_.polls_network(local_worked, *this) && poll_network();
  }

  /// Ends an application's call. If work is unfinished, it asks the progress thread to look in case
  /// the application does not come back.
  [[gnu::always_inline]] void leave(bool waits_for_peers, bool has_pending) {
    const bool unfinished = waits_for_peers || has_pending || automatic_;
    if (unfinished || policy_.network_unwatched()) need(Pace::slow);
    idle_ = unfinished ? nullptr : only_local_;
  }
  /// Prepares the application's sleep. Returns when it must poll at the latest.
  Time arm_for_application();
  /// The application goes to sleep; in a poll(2) of its own if it `ignores_deadline`.
  void on_sleep(Time deadline, bool ignores_deadline);
  /// Has the network send the acknowledgements that it has delayed.
  void flush_network();

  void need(Pace pace) {
    if (policy_.needs_tick(pace)) [[unlikely]]
      schedule_tick(pace);
  }
  /// Starts the timer `stall` or `keepalive`, unless it runs.
  void start_timer(Timer timer) {
    if (!policy_.is_set(timer)) [[unlikely]]
      restart_timer(timer);
  }

  // As in TransportHost.
  void request_poll(bool urgent);
  void set_timer(Timer timer, Time when);
  void watch(int fd) { scheduler_->watch(*this, fd, false); }
  void unwatch(int fd) { scheduler_->unwatch(fd); }

  /// Another provider has lent us its queues or counters, and locks them only around its own calls
  /// for progress. So only those calls may poll, and the progress thread does just handshakes and
  /// timers.
  bool has_foreign_owner = false;

 private:
  void on_tick(Time now) override;
  void on_readable(int fd) override;
  Time on_exit(Time deadline) override;

  void schedule(Time when);
  void schedule_tick(Pace pace);
  void postpone_tick(Time now);
  void restart_timer(Timer timer);
  void run_timers();
  bool poll_network();
  void try_resting(ProgressPolicy::Rest how);
  Time arm(const std::vector<Transport*>& transports);
  bool watch_once(const std::vector<Transport*>& transports) noexcept;
  void wake() noexcept;
  uint64_t all_messages() const;
  void visit(int fd);
  Time poll_and_watch(bool& expects_local_work);

  ProgressPolicy policy_;
  Transport* idle_ = nullptr;  // only_local_, while it is all that a poll must look at
  Transport* only_local_ = nullptr;
  std::atomic<bool> dormant_ = false;  // the progress thread reads it without the lock
  std::vector<Transport*> transports_, local_, network_;
  Work& work_;
  Scheduler* scheduler_ = nullptr;
  const bool automatic_;
  bool started_ = false;
  unsigned fruitful_polls_ = 0;  // of the network
  unsigned failed_exits_ = 0;
  bool was_rung_ = false;  // by a local peer, since the last visit; the progress thread's own
  uint64_t messages_when_dormant_ = 0;
  List<Waker, &Waker::dormant_hook> wakers_;
};

}  // namespace netshm
