#pragma once

#include <algorithm>
#include <atomic>
#include <boost/container/small_vector.hpp>
#include <mutex>
#include <thread>

#include "core/base/clock.hpp"

namespace netshm {

/// Tells each thread that uses fi_trywait on one wait object when a call that has had -FI_EAGAIN
/// may succeed. We cannot know which of them will repeat that call, so none may use the news up for
/// the others. Thread-safe.
class RoomNews {
 public:
  void announce() { ++count_; }

  /// For fi_trywait. Returns whether this thread has news, and else takes it to be going to sleep.
  bool take() {
    const std::lock_guard guard(mutex_);
    auto own = std::ranges::find(readers_, std::this_thread::get_id(), &Reader::thread);
    if (own == readers_.end()) {
      if (readers_.size() == kMostReaders) readers_.erase(readers_.begin());
      own = readers_.insert(readers_.end(), {std::this_thread::get_id()});
    }
    const uint64_t count = count_;
    const bool has_news = std::exchange(own->count, count) != count;
    own->awaited_until = has_news ? kAtOnce : kNever;
    return has_news;
  }

  /// Whether another thread has gone to sleep before the last news, and has not been back since.
  /// Its descriptor must stay readable. It may have left for good, so this is true only for a
  /// while.
  bool is_owed_to_another() {
    if (count_ == 0) return false;
    const std::lock_guard guard(mutex_);
    return std::ranges::any_of(readers_, [this](Reader& each) {
      if (each.count == count_ || each.thread == std::this_thread::get_id()) return false;
      const Time now = Clock::now();
      each.awaited_until = std::min(each.awaited_until, now + kTimeToWake);
      return now < each.awaited_until;
    });
  }

 private:
  static constexpr size_t kMostReaders = 256;
  static constexpr Duration kTimeToWake = 50ms;

  struct Reader {
    std::thread::id thread;
    uint64_t count = 0;
    Time awaited_until;
  };

  std::atomic<uint64_t> count_ = 0;
  std::mutex mutex_;
  boost::container::small_vector<Reader, 1>
      readers_;  // a thread that is dropped only gets old news
};

}  // namespace netshm
