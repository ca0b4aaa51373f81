#include "ofi/triggers.hpp"

#include "core/base/limits.hpp"

namespace netshm {

// If the application has not started due work after this long, the progress thread does.
constexpr Duration kTriggerPatience = 200us;
constexpr Duration kLongestTriggerBackoff = 10ms;

Triggers::~Triggers() {
  if (ProgressThread* thread = thread_) thread->remove(*this);
}

void Triggers::alert(Alarm& alarm) noexcept {
  {
    const std::lock_guard guard(alarms_mutex_);
    if (alarm.hook.is_linked()) return;
    alerted_.push_back(alarm);
    if (due_.exchange(true)) return;
  }
  thread_.load()->schedule(*this, Clock::now() + kTriggerPatience);
}

int Triggers::add(Counter& counter, uint64_t threshold, Work work) {
  std::call_once(enlisted_, [this] {
    ProgressThread::instance().add(*this);
    thread_ = &ProgressThread::instance();
  });
  {
    const std::lock_guard guard(mutex_);
    if (by_context_.size() >= limits::kOperations) {
      full_warning_.warn("the limit on triggered operations is reached: {}; queue fewer at a time",
                         limits::kOperations);
      return -FI_EAGAIN;
    }
    Queue& queue = queues_[{&counter, work.counts_errors}];
    queue.counter = &counter;
    queue.counts_errors = work.counts_errors;
    {
      // The next fire() looks at the queue, and drops it if what follows here throws.
      const std::lock_guard alarms_guard(alarms_mutex_);
      if (!queue.hook.is_linked()) alerted_.push_back(queue);
    }
    ripen(queue);  // a peak that the counter reached earlier must not start the new work
    const Position position{threshold, next_serial_++};
    const auto indexed = by_context_.emplace(std::pair(work.context, position), &queue).first;
    try {
      queue.waiting.emplace(position, std::move(work));
    } catch (const std::exception&) {
      by_context_.erase(indexed);
      throw;
    }
  }
  fire();
  return 0;
}

/// Work is *ripe* once its threshold has been reached. This moves such work to the threshold 0, and
/// has the counter watch for the next threshold.
void Triggers::ripen(Queue& queue) {
  for (uint64_t reached = 0;;) {
    const auto next = queue.waiting.lower_bound({1, 0});
    if (next == queue.waiting.end())
      return void(queue.counter->watch(queue.counts_errors, {}, queue));
    const uint64_t threshold = next->first.first;
    reached = std::max(reached, queue.counter->watch(queue.counts_errors, threshold, queue));
    if (reached < threshold) return;
    auto indexed = by_context_.extract({next->second.context, next->first});
    auto work = queue.waiting.extract(next);
    work.key() = indexed.key().second = {0, next_serial_++};
    by_context_.insert(std::move(indexed));
    queue.waiting.insert(std::move(work));
  }
}

/// Returns false if work is ripe that could not start yet.
bool Triggers::fire(Queue& queue) {
  ripen(queue);
  for (auto work = queue.waiting.begin(); work != queue.waiting.end() && work->first.first == 0;
       work = erase(queue, work)) {
    if (!work->second.start()) return false;
    backoff_ = {};
  }
  return true;
}

Triggers::Queue* Triggers::take_alerted() {
  const std::lock_guard guard(alarms_mutex_);
  due_ = !alerted_.empty();
  if (alerted_.empty()) return nullptr;
  auto& queue = static_cast<Queue&>(alerted_.front());
  alerted_.pop_front();
  return &queue;
}

void Triggers::fire() {
  const std::lock_guard guard(mutex_);
  {
    const std::lock_guard alarms_guard(alarms_mutex_);
    alerted_.splice(alerted_.begin(), stuck_);
  }
  while (Queue* queue = take_alerted()) {
    if (fire(*queue)) {
      drop_if_empty(*queue);
    } else {
      const std::lock_guard alarms_guard(alarms_mutex_);
      queue->hook.unlink();
      stuck_.push_back(*queue);
    }
  }
  if (stuck_.empty()) return;
  // Some work got -FI_EAGAIN. The progress thread will retry it. If `due_` stayed set instead, no
  // thread could sleep on a queue or counter until then.
  backoff_ = std::clamp(2 * backoff_, kTriggerPatience, kLongestTriggerBackoff);
  thread_.load()->schedule(*this, Clock::now() + backoff_);
}

/// Then its counter can be closed.
void Triggers::drop_if_empty(Queue& queue) {
  if (!queue.waiting.empty()) return;
  queue.counter->watch(queue.counts_errors, {}, queue);
  {
    const std::lock_guard guard(alarms_mutex_);
    queue.hook.unlink();
  }
  queues_.erase({queue.counter.get(), queue.counts_errors});
}

Triggers::Waiting::iterator Triggers::erase(Queue& queue, Waiting::iterator work) {
  by_context_.erase({work->second.context, work->first});
  return queue.waiting.erase(work);
}

bool Triggers::cancel(const void* context, const void* owner) {
  const std::lock_guard guard(mutex_);
  bool found = false;
  for (auto next = by_context_.lower_bound({context, {}});
       next != by_context_.end() && next->first.first == context;) {
    const auto [key, queue] = *next++;
    const auto work = queue->waiting.find(key.second);
    if (owner && work->second.owner != owner) continue;
    if (owner && work->second.cancelled) work->second.cancelled();
    erase(*queue, work);
    drop_if_empty(*queue);
    found = true;
  }
  return found;
}

void Triggers::remove_if(const std::function<bool(const Work&, const Counter&)>& chosen) {
  const std::lock_guard guard(mutex_);
  for (auto next = queues_.begin(); next != queues_.end();) {
    Queue& queue = next++->second;
    for (auto work = queue.waiting.begin(); work != queue.waiting.end();) {
      work = chosen(work->second, *queue.counter) ? erase(queue, work) : std::next(work);
    }
    drop_if_empty(queue);
  }
}

}  // namespace netshm
