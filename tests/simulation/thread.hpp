#pragma once

#include <functional>

#include "engine/scheduler.hpp"

namespace netshm::test {

/// The progress thread of one context with one descriptor for arrivals and one for other events,
/// as state that a test steps through.
class SimulatedThread final : public Scheduler {
 public:
  /// `on_change` is called when next_tick() or watching() may call for an earlier run().
  explicit SimulatedThread(std::function<Time()> clock, std::function<void()> on_change = {})
      : clock_(std::move(clock)), on_change_(std::move(on_change)) {}

  Time next_tick() const { return client_ ? client_->due.load() : kNever; }
  bool watching() const { return client_ && watched_ >= 0; }
  /// Does what the real thread would do on waking.
  void run(bool readable) {
    if (readable && watching()) report_readable();
    if (next_tick() > now()) return;
    client_->due = kNever;
    client_->on_tick(now());
  }
  void report_readable() { client_->on_readable(std::exchange(watched_, -1)); }
  void report_event() {
    if (event_fd_ >= 0) client_->on_readable(event_fd_);
  }
  void mute() { on_change_ = {}; }

  /// Lets a test act as another thread at that moment.
  std::function<void()> before_unwatch;

  void add(Client& client) override { client_ = &client; }
  void remove(Client& /*client*/) override { client_ = nullptr; }
  Time now() const override { return clock_(); }
  uint64_t ticks() const override { return now().time_since_epoch().count(); }
  bool postpone(Client& client, Time when) noexcept override {
    client.due = when;
    if (on_change_) on_change_();
    return true;
  }
  void schedule(Client& client, Time when) noexcept override {
    if (when >= client.due.load()) return;
    client.due = when;
    if (on_change_) on_change_();
  }
  void watch(Client& /*client*/, int fd, bool once) override {
    (once ? watched_ : event_fd_) = fd;
    if (on_change_) on_change_();
  }
  void unwatch(int fd) noexcept override {
    if (before_unwatch) before_unwatch();
    (fd == event_fd_ ? event_fd_ : watched_) = -1;
  }

 private:
  const std::function<Time()> clock_;
  std::function<void()> on_change_;
  Client* client_ = nullptr;
  int watched_ = -1;
  int event_fd_ = -1;
};

}  // namespace netshm::test
