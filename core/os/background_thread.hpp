#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <vector>

namespace netshm {

/// A thread that takes none of the application's signals, can preempt a rank that spins on its
/// core, and keeps to FI_NET_PROGRESS_AFFINITY. Unlike a std::thread, its stack does not follow
/// `ulimit -s`, which some set to gigabytes. The destructor joins it.
class BackgroundThread {
 public:
  /// `name` is a literal of at most 15 characters. Throws if the system has no room for a thread.
  BackgroundThread(const char* name, const std::vector<unsigned>& cpus, std::function<void()> body);
  BackgroundThread(const BackgroundThread&) = delete;
  ~BackgroundThread() { join(); }

  bool is_current() const { return joinable_ && pthread_equal(thread_, pthread_self()); }
  void join();
  void detach();

 private:
  pthread_t thread_{};
  std::atomic<bool> joinable_ = false;
};

}  // namespace netshm
