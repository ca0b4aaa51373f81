#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "engine/progress_thread.hpp"
#include "ofi/counter.hpp"

namespace netshm {

/// fi_trigger(3): a domain's work that waits for counters, at most limits::kQueueSize pieces.
///
/// Counters move under a context's lock, where no other context may be entered, so they only raise
/// an alert. The next reader of a queue or counter fires the work, or else the progress thread
/// does. The mutex here is taken before any context's lock.
class Triggers final : public DueWork, Scheduler::Client {
 public:
  struct Work {
    const void* owner;    // the endpoint, whose closing drops it
    const void* context;  // by which it is cancelled
    bool counts_errors;   // towards the threshold
    /// Returns false to be tried again.
    std::function<bool()> start;
    std::function<void()> cancelled;
    Use<Counter> reports_to;  // which stays open until the work has started
  };

  Triggers() = default;
  ~Triggers();

  void alert() noexcept override;
  void fire() override;

  /// Returns 0 or -FI_EAGAIN.
  int add(Counter& counter, uint64_t threshold, Work work);
  /// Drops the work with this context: that of `owner`, or else any. Returns whether there was
  /// some. Only an owner is told, through `cancelled`.
  bool cancel(const void* context, const void* owner = nullptr);
  /// Drops work without a word. This looks at all of it.
  void remove_if(const std::function<bool(const Work&, const Counter&)>& chosen);

 private:
  /// The threshold, and a serial number that keeps work of equal thresholds in order. Work whose
  /// threshold has been reached moves to 0, where no reset of the counter holds it back.
  using Position = std::pair<uint64_t, uint64_t>;
  using Waiting = std::map<Position, Work>;
  struct Queue {
    Use<Counter> counter;
    bool counts_errors = false;
    Waiting waiting;
  };

  void on_tick(Time /*now*/) override { fire(); }
  void ripen(Queue& queue);
  bool fire(Queue& queue);
  Waiting::iterator erase(Queue& queue, Waiting::iterator work);
  void tidy();

  std::atomic<ProgressThread*> thread_ = nullptr;
  std::once_flag enlisted_;
  std::mutex mutex_;
  std::map<std::pair<Counter*, bool>, Queue> queues_;  // by `counter` and `counts_errors`
  std::map<std::pair<const void*, Position>, Queue*> by_context_;
  uint64_t next_serial_ = 0;
  Duration backoff_{};  // since ripe work last started
};

}  // namespace netshm
