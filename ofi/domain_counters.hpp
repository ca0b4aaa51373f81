#pragma once

#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "core/base/observers.hpp"
#include "engine/context.hpp"
#include "ofi/waitable.hpp"

namespace netshm {

/// The counters of regions and of deferred work. They are bound to no endpoint, but any endpoint of
/// the domain may count on them. Reading such a counter therefore polls every context, and any
/// context wakes a thread that sleeps on it. Thread-safe; the caller must hold no context's lock.
class DomainCounters {
 public:
  void add(Context& ctx) {
    const std::lock_guard guard(mutex_);
    if (std::ranges::find(contexts_, &ctx) == contexts_.end()) contexts_.push_back(&ctx);
    for (Waitable* counter : counters_) counter->add_context(ctx, this);
  }
  void remove(Context& ctx) {
    const std::lock_guard guard(mutex_);
    if (std::erase(contexts_, &ctx) == 0) return;
    for (Waitable* counter : counters_) counter->remove_context(ctx, this);
  }

  /// Listed apart, since a shared receive queue can hold deferred receives while it has no context.
  Observers<ReceiveQueue>& shared_queues() { return shared_queues_; }

  void add(Waitable& counter) {
    const std::lock_guard guard(mutex_);
    counters_.insert(&counter);
    for (Context* ctx : contexts_) counter.add_context(*ctx, this);
  }
  /// Operations that would have completed to `its_listener` go on, but report to nobody. It is null
  /// if there are none, which spares the search.
  void remove(Waitable& counter, const Listener* its_listener) {
    const std::lock_guard guard(mutex_);
    if (counters_.erase(&counter) == 0) return;
    for (Context* ctx : contexts_) {
      counter.remove_context(*ctx, this);
      // Either way we wait for a thread that is counting here.
      its_listener ? ctx->forget(*its_listener) : void(Lock::Guard(ctx->lock()));
    }
    shared_queues_.for_each([&](ReceiveQueue& shared) {
      const Lock::Guard queue_guard(shared.lock);
      if (its_listener) shared.forget(*its_listener);
    });
  }

 private:
  std::mutex mutex_;
  std::vector<Context*> contexts_;
  std::unordered_set<Waitable*> counters_;
  Observers<ReceiveQueue> shared_queues_;  // its lock is taken after mutex_, and before a queue's
};

}  // namespace netshm
