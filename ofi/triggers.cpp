#include "ofi/triggers.hpp"

#include "core/limits.hpp"

namespace netshm {

constexpr Duration kTriggerPatience =
    200us;  // before the progress thread fires in the application's place

Triggers::~Triggers() {
  if (ProgressThread* thread = thread_) thread->remove(*this);
}

void Triggers::alert() noexcept {
  if (!due_.exchange(true)) thread_.load()->schedule(*this, Clock::now() + kTriggerPatience);
}

int Triggers::add(Counter& counter, uint64_t threshold, Work work) {
  std::call_once(enlisted_, [this] {
    ProgressThread::instance().add(*this);
    thread_ = &ProgressThread::instance();
  });
  {
    const std::lock_guard guard(mutex_);
    if (by_context_.size() >= limits::kQueueSize) return -FI_EAGAIN;
    Queue& queue = queues_[&counter];
    queue.counter = Use(&counter);
    const Position position{threshold, next_serial_++};
    const auto indexed = by_context_.emplace(std::pair(work.context, position), &queue).first;
    try {
      queue.waiting.emplace(position, std::move(work));
    } catch (const std::exception&) {
      by_context_.erase(indexed);
      throw;
    }
    counter.alert_at(queue.waiting.begin()->first.first);
  }
  fire();
  return 0;
}

/// Returns false if work is ready that could not start yet.
bool Triggers::fire(Queue& queue) {
  while (!queue.waiting.empty()) {
    auto& [position, work] = *queue.waiting.begin();
    const uint64_t threshold = position.first;
    queue.counter->alert_at(threshold);  // before we look, so that no count slips between
    const Counter::Values values = queue.counter->values();
    if ((work.counts_errors ? values.total() : values.successes) < threshold) break;
    if (!work.start()) return false;
    erase(queue, queue.waiting.begin());
  }
  return true;
}

void Triggers::fire() {
  const std::lock_guard guard(mutex_);
  bool stuck = false;
  do {
    due_ = false;
    for (auto& [counter, queue] : queues_) stuck |= !fire(queue);
  } while (due_ && !stuck);
  tidy();
  if (stuck) alert();
}

void Triggers::tidy() {
  std::erase_if(queues_, [](auto& item) {
    if (item.second.waiting.empty()) item.first->alert_at(std::nullopt);
    return item.second.waiting.empty();
  });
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
    found = true;
    if (!queue->waiting.empty()) continue;
    queue->counter->alert_at(std::nullopt);
    queues_.erase(queue->counter.get());
  }
  return found;
}

void Triggers::remove_if(const std::function<bool(const Work&, const Counter&)>& chosen) {
  const std::lock_guard guard(mutex_);
  for (auto& [counter, queue] : queues_) {
    for (auto work = queue.waiting.begin(); work != queue.waiting.end();) {
      work = chosen(work->second, *counter) ? erase(queue, work) : std::next(work);
    }
  }
  tidy();
}

}  // namespace netshm
