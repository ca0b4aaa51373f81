#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "engine/progress_thread.hpp"
#include "ofi/counter.hpp"

namespace netshm {

/// fi_trigger(3): a domain's work that waits for counters, at most limits::kOperations pieces.
///
/// A counter changes while a context is locked, and no second context may be locked then. So the
/// counter only calls alert(). The next thread that reads a queue or counter starts the work, or
/// else the progress thread does. The mutex here is taken before any context's lock.
class Triggers final : public DueWork, Scheduler::Client {
 public:
  struct Work {
    const void* owner;    // the endpoint; closing it drops the work
    const void* context;  // what fi_cancel or FI_CANCEL_WORK names
    bool counts_errors;   // whether errors count towards the threshold too
    /// Returns false to be tried again.
    std::function<bool()> start;
    std::function<void()> cancelled;
    Use<Counter> reports_to;  // keeps the completion counter open until the work starts
  };

  Triggers() = default;
  ~Triggers();

  void alert(Alarm& alarm) noexcept override;
  void fire() override;

  /// Returns 0 or -FI_EAGAIN.
  int add(Counter& counter, uint64_t threshold, Work work);
  /// Drops the work with this context, and returns whether there was any. Given an `owner`, it
  /// drops only that endpoint's work, and calls Work::cancelled.
  bool cancel(const void* context, const void* owner = nullptr);
  /// Drops the chosen work without a completion. It takes time in proportion to all waiting work.
  void remove_if(const std::function<bool(const Work&, const Counter&)>& chosen);

 private:
  /// The threshold, and a serial number that keeps work of equal thresholds in order. Work whose
  /// threshold has been reached moves to 0, where no reset of the counter holds it back.
  using Position = std::pair<uint64_t, uint64_t>;
  using Waiting = std::map<Position, Work>;
  struct Queue : Alarm {
    Use<Counter> counter;
    bool counts_errors = false;
    Waiting waiting;
  };

  void on_tick(Time /*now*/) override { fire(); }
  void ripen(Queue& queue);
  bool fire(Queue& queue);
  Waiting::iterator erase(Queue& queue, Waiting::iterator work);
  Queue* take_alerted();
  void drop_if_empty(Queue& queue);

  std::atomic<ProgressThread*> thread_ = nullptr;
  std::once_flag enlisted_;
  std::mutex mutex_;
  std::map<std::pair<Counter*, bool>, Queue> queues_;  // by `counter` and `counts_errors`
  std::map<std::pair<const void*, Position>, Queue*> by_context_;
  uint64_t next_serial_ = 0;
  Duration backoff_{};  // the pause before work that got -FI_EAGAIN is tried again
  log::Limit full_warning_;

  std::mutex alarms_mutex_;  // inside all other locks; it guards the queues' hooks
  List<Alarm, &Alarm::hook> alerted_;
  List<Alarm, &Alarm::hook> stuck_;  // those with work that got -FI_EAGAIN
};

}  // namespace netshm
