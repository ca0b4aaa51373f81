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
    if (size_ >= limits::kQueueSize) return -FI_EAGAIN;
    Queue& queue = queues_[&counter];
    queue.counter = Use(&counter);
    queue.waiting.emplace(threshold, std::move(work));
    ++size_;
    counter.alert_at(queue.waiting.begin()->first);
  }
  fire();
  return 0;
}

/// Returns false if work is ready that could not start yet.
bool Triggers::fire(Queue& queue) {
  while (!queue.waiting.empty()) {
    auto& [threshold, work] = *queue.waiting.begin();
    queue.counter->alert_at(threshold);  // before we look, so that no count slips between
    const Counter::Values values = queue.counter->values();
    if ((work.counts_errors ? values.total() : values.successes) < threshold) break;
    if (!work.start()) return false;
    queue.waiting.erase(queue.waiting.begin());
    --size_;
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

size_t Triggers::remove_if(const std::function<bool(const Work&, const Counter&)>& chosen,
                           bool tell) {
  const std::lock_guard guard(mutex_);
  size_t removed = 0;
  for (auto& item : queues_) {
    removed += std::erase_if(item.second.waiting, [&](const auto& waiting) {
      const Work& work = waiting.second;
      if (!chosen(work, *item.first)) return false;
      if (tell && work.cancelled) work.cancelled();
      return true;
    });
  }
  size_ -= removed;
  tidy();
  return removed;
}

}  // namespace netshm
