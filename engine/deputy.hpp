#pragma once

#include <atomic>

#include "engine/progress_thread.hpp"

namespace netshm {

class Engine;

/// Has the keeper thread run an engine while its application is away.
///
/// A call that leaves work behind asks for a tick. At a tick that finds the application polling,
/// the keeper does nothing, and takes no lock. Otherwise it makes progress itself, and then sleeps
/// on the engine's descriptors and timers. An engine with nothing outstanding causes no ticks.
class Deputy final : public ProgressThread::Client {
 public:
  /// How soon the keeper must step in: for acknowledgements and backlogs, or for held data.
  enum class Pace : uint8_t { none, slow, fast };

  explicit Deputy(Engine& engine) : engine_(engine) {}
  ~Deputy() { stop(); }

  /// Without this, as in a simulation, the engine's user calls Engine::on_alarm.
  void start(ProgressThread& keeper);
  /// Not with the engine locked.
  void stop();

  // These are called with the engine locked.
  void note_poll() {
    polls_.store(polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  /// The application is about to sleep on all that the keeper would, and to poll when it wakes.
  void note_sleep() {
    asleep_at_.store(polls_.load(std::memory_order_relaxed), std::memory_order_relaxed);
  }
  void need(Pace pace) {
    distrust_sleeper();
    if (asked_.load(std::memory_order_relaxed) < pace) [[unlikely]]
      ask(pace);
  }
  /// Something waits for a peer: look for signs of life until nothing does.
  void keep_watch() {
    if (!watching_) [[unlikely]]
      start_watch();
  }
  /// Has Engine::on_alarm called, whether or not the application is there.
  void set_alarm(Time when);
  /// Has the local path's on_ready called for as long as `fd` is readable or hung up.
  void listen(int fd);
  void ignore(int fd);
  /// Wakes the NIC when it has a datagram. Returns false if there is nobody to do so.
  bool mind_nic() noexcept;

 private:
  void run(Time now) override;
  void on_ready(int fd) override;
  void ask(Pace pace);
  void start_watch();
  void ring_alarm(Time now);
  void stand_in(Time now, bool present);
  bool application_polled();
  /// Something has happened that a sleeper did not reckon with.
  void distrust_sleeper() { asleep_at_.store(UINT64_MAX, std::memory_order_relaxed); }

  Engine& engine_;
  ProgressThread* keeper_ = nullptr;
  // Relaxed throughout: they only time the keeper's visits, and the lock orders what it then does.
  std::atomic<uint64_t> polls_ = 0;
  std::atomic<uint64_t> asleep_at_ = UINT64_MAX;  // a count of polls
  std::atomic<Pace> asked_ = Pace::none;
  std::atomic<Time> alarm_ = kNever;
  uint64_t polls_seen_ = 0;
  bool watching_ = false;
  Time next_sweep_ = kNever;
};

}  // namespace netshm
