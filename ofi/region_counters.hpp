#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "ofi/waitable.hpp"

namespace netshm {

/// A region is reached through any endpoint of its domain, so a counter that is bound to one drives
/// them all, and is woken by them all. Thread-safe; no context may be locked.
class RegionCounters {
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

  void add(Waitable& counter) {
    const std::lock_guard guard(mutex_);
    if (std::ranges::find(counters_, &counter) == counters_.end()) counters_.push_back(&counter);
    for (Context* ctx : contexts_) counter.add_context(*ctx, this);
  }
  void remove(Waitable& counter) {
    const std::lock_guard guard(mutex_);
    if (std::erase(counters_, &counter) == 0) return;
    for (Context* ctx : contexts_) counter.remove_context(*ctx, this);
  }

 private:
  std::mutex mutex_;
  std::vector<Context*> contexts_;
  std::vector<Waitable*> counters_;
};

}  // namespace netshm
