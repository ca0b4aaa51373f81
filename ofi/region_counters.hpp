#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "ofi/waitable.hpp"

namespace netshm {

/// A region is reached through any endpoint of its domain, so a counter that is bound to one drives
/// them all, and is woken by them all. Thread-safe; no engine may be locked.
class RegionCounters {
 public:
  void add(Engine& engine) {
    const std::lock_guard guard(mutex_);
    engines_.push_back(&engine);
    for (Waitable* counter : counters_) counter->add_engine(engine);
  }
  void remove(Engine& engine) {
    const std::lock_guard guard(mutex_);
    if (std::erase(engines_, &engine) == 0) return;
    for (Waitable* counter : counters_) counter->remove_engine(engine);
  }

  void add(Waitable& counter) {
    const std::lock_guard guard(mutex_);
    if (std::ranges::find(counters_, &counter) != counters_.end()) return;
    counters_.push_back(&counter);
    for (Engine* engine : engines_) counter.add_engine(*engine);
  }
  void remove(Waitable& counter) {
    const std::lock_guard guard(mutex_);
    if (std::erase(counters_, &counter) == 0) return;
    for (Engine* engine : engines_) counter.remove_engine(*engine);
  }

 private:
  std::mutex mutex_;
  std::vector<Engine*> engines_;
  std::vector<Waitable*> counters_;
};

}  // namespace netshm
