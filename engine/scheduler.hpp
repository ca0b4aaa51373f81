#pragma once

#include <atomic>
#include <boost/intrusive/set.hpp>

#include "core/base/clock.hpp"

namespace netshm {

/// Runs clients in the background, when a time has come or a descriptor is readable. It is the
/// ProgressThread, except in the simulation.
class Scheduler {
 public:
  class Client {
   public:
    virtual void on_tick(Time now) = 0;
    /// The descriptor may have been closed since, and its number may belong to another by now.
    virtual void on_readable(int /*fd*/) {}
    /// The process is ending. Returns when to call it again, or kNever if the client has finished.
    /// There is a `deadline` only if a signal handler has called exit.
    virtual Time on_exit(Time /*deadline*/) { return kNever; }

    // For the scheduler's own use.
    std::atomic<Time> due = kNever;
    uint32_t id = 0;
    bool is_listed = false;
    boost::intrusive::set_member_hook<> timer_hook;

   protected:
    ~Client() = default;
  };

  virtual void add(Client& client) = 0;
  /// Once this returns, the client is not running and will not run. No lock that a client takes
  /// may be held.
  virtual void remove(Client& client) = 0;

  // These may be called with any lock held.
  virtual Time now() const { return Clock::now(); }
  /// Moves the client's tick to `when`, however early it was due, unless the scheduler is at work.
  /// Returns whether it did. It must not be called from the scheduler's own thread.
  virtual bool postpone(Client& client, Time when) noexcept = 0;
  virtual uint64_t ticks() const { return read_ticks(); }
  /// Has on_tick() called at `when`, unless it is due earlier anyway.
  virtual void schedule(Client& client, Time when) noexcept = 0;
  virtual void watch(Client& client, int fd, bool once) = 0;
  virtual void unwatch(int fd) noexcept = 0;

 protected:
  ~Scheduler() = default;
};

}  // namespace netshm
