#include "prov_efa_like/verbs/worker.hpp"

#include <sys/eventfd.h>

namespace netshm::net::verbs {

void Doorbell::ring() {
  // The count comes first: a listener drains the descriptor and then reads it, and misses no ring.
  ++rings_;
  eventfd_write(fd(), 1);
}

void Doorbell::drain() const {
  eventfd_t unused = 0;
  eventfd_read(fd(), &unused);
}

Worker::~Worker() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  threads_.clear();
}

int Worker::error_of(const std::function<void()>& call) noexcept {
  try {
    call();
    return 0;
  } catch (const Error& error) {
    log::info("{}", error.what());
    return error.code();
  } catch (const std::exception&) {
    return ENOMEM;
  }
}

void Worker::submit(std::function<void()> job) {
  {
    const std::lock_guard guard(mutex_);
    if (jobs_.size() >= idle_ && threads_.size() < most_threads_) {
      const auto add_thread = [this] {
        threads_.emplace_back("netshm-verbs", settings_.progress_cpus, [this] { serve(); });
      };
      // Failing to add a thread matters only if there is none to run the job.
      threads_.empty() ? add_thread() : static_cast<void>(succeeds(add_thread));
    }
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
}

void Worker::serve() {
  on_worker_thread_ = true;
  for (;;) {
    std::unique_lock guard(mutex_);
    ++idle_;
    changed_.wait(guard, [this] { return stopping_ || !jobs_.empty(); });
    --idle_;
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    guard.unlock();
    job();
  }
}

}  // namespace netshm::net::verbs
