// Most calls of libibverbs enter the kernel and take from microseconds to a second: they pin pages,
// command the firmware, or wait for ARP. A context hands them to a Worker, and goes on.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>

#include "core/base/log.hpp"
#include "core/os/background_thread.hpp"
#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"

namespace netshm::net::verbs {

/// Tells a context that one of its calls on a Worker has ended. Thread-safe.
class Doorbell {
 public:
  void ring();
  /// Each listener counts the rings that it has `heard`. Returns whether there have been more.
  bool has_rung(uint64_t heard) const { return rings_.load(std::memory_order_acquire) != heard; }
  /// As has_rung(), and brings `heard` up to date.
  bool take(uint64_t& heard) const {
    const uint64_t before = std::exchange(heard, rings_.load(std::memory_order_acquire));
    return before != heard;
  }

  /// Readable from a ring until drain().
  int fd() const { return event_.get(); }
  void drain() const;

 private:
  const Descriptor event_ = make_eventfd();
  std::atomic<uint64_t> rings_ = 0;
};

template <class T>
struct Outcome {
  /// Until this is true, only the worker's thread may touch `error` and `value`.
  bool known() const { return ended.load(std::memory_order_acquire); }

  std::atomic<bool> ended = false;
  int error = 0;  // the code of the exception that the call threw
  T value{};
};

/// The future result of a call. Dropping it cancels the call, unless that has begun.
template <class T>
using Pending = std::shared_ptr<Outcome<T>>;

/// Runs calls in the order of their arrival, on threads that it starts as they are needed.
/// Thread-safe.
class Worker {
 public:
  Worker(size_t most_threads, const Settings& settings)
      : most_threads_(most_threads), settings_(settings) {}
  /// Waits for the calls that have not been cancelled.
  ~Worker();

  /// Rings `doorbell` after the call. Throws if there is no memory, or no thread can be started.
  template <class Call, class T = std::invoke_result_t<Call>>
  Pending<T> start(std::shared_ptr<Doorbell> doorbell, Call call) {
    auto pending = std::make_shared<Outcome<T>>();
    submit(
        [wanted = std::weak_ptr(pending), doorbell = std::move(doorbell), call = std::move(call)] {
          if (const Pending<T> outcome = wanted.lock()) {
            outcome->error = error_of([&] { outcome->value = call(); });
            outcome->ended.store(true, std::memory_order_release);
          }
          doorbell->ring();
        });
    return pending;
  }

  /// Shares an object whose destructor is slow, and has that destructor run on a worker's thread.
  template <class T>
  std::shared_ptr<T> adopt(T object) {
    return {new T(std::move(object)), [this](T* unused) {
              if (on_worker_thread_ || !succeeds([&] { submit([unused] { delete unused; }); }))
                delete unused;
            }};
  }

 private:
  static int error_of(const std::function<void()>& call) noexcept;
  void submit(std::function<void()> job);
  void serve();

  static inline thread_local bool on_worker_thread_ = false;
  const size_t most_threads_;
  const Settings& settings_;
  std::mutex mutex_;  // taken inside a context's lock, and never held during a job
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::list<BackgroundThread> threads_;
  size_t idle_ = 0;
  bool stopping_ = false;
};

}  // namespace netshm::net::verbs
