#pragma once

#include <boost/intrusive/set.hpp>

#include "core/base/list.hpp"
#include "peer_api/transport.hpp"

namespace netshm::net {

/// A connection's places in its Schedule. It leaves them all when it is destroyed.
class Scheduled {
  friend class Schedule;
  friend bool operator<(const Scheduled& one, const Scheduled& other) {
    return one.due_ < other.due_;
  }
  using TimerHook =
      boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Hook send_hook_;  // also for the list of those that have ended
  Hook ack_hook_;
  Hook room_hook_;
  TimerHook timer_hook_;
  Time due_ = kNever;  // no later than the connection's deadline; kNever if it has no timer
};

/// What the next polls of a transport have to do. Connections put themselves on the schedule and
/// the transport works it off, so no poll looks at a connection that has nothing to do.
///
/// The timers are sorted by time. Nearly every packet moves its connection's deadline, mostly to a
/// later time. The timer then stays where it is, and is corrected when it has become the first.
class Schedule {
 public:
  void start(TransportHost& host) { host_ = &host; }
  TransportHost& host() const { return *host_; }

  void count_poll() { ++polls_; }
  uint64_t polls() const { return polls_; }

  /// The connection has bytes to transmit.
  void add_sender(Scheduled& item) {
    if (!item.send_hook_.is_linked()) senders_.push_back(item);
  }
  bool has_senders() const { return !senders_.empty(); }
  Scheduled* take_sender() { return take_first(senders_); }

  /// The connection has found a device full. Those that have wait in line.
  void add_blocked(Scheduled& item) {
    if (!item.room_hook_.is_linked()) blocked_.push_back(item);
  }
  /// Calls `resume` for each of them in turn, for as long as it returns true.
  void resume_blocked(const auto& resume) {
    decltype(blocked_) line;
    line.swap(blocked_);
    while (!line.empty() && resume(*take_first(line))) continue;
    blocked_.splice(blocked_.begin(), line);
  }

  /// The connection has received data, and may be delaying the acknowledgement.
  void add_receiver(Scheduled& item) {
    if (!item.ack_hook_.is_linked()) receivers_.push_back(item);
  }
  Scheduled* take_receiver() { return take_first(receivers_); }

  void add_ended(Scheduled& item) {
    item.send_hook_.unlink();
    ended_.push_back(item);
  }
  /// The connection stays the first until it is destroyed.
  Scheduled* first_ended() { return ended_.empty() ? nullptr : &ended_.front(); }

  void set_timer(Scheduled& item, Time deadline) {
    if (deadline < item.due_) move_timer(item, deadline);
  }
  /// No later than the earliest deadline.
  Time next_timer() const { return next_timer_; }
  /// Calls `visit`, which returns a connection's new deadline, for each timer that has expired. It
  /// goes on until the first timer is exact, so that a sleeper is not woken for a stale one.
  template <class Visit>
  void run_timers(Time now, Visit&& visit) {
    while (!timers_.empty()) {
      Scheduled& first = *timers_.begin();
      // A deadline that is still in the past waits for the next poll, which bounds this loop.
      if (move_timer(first, std::max(visit(first), now + 1ns))) return;
    }
    next_timer_ = kNever;
  }

  /// When to poll at the latest.
  Time deadline() const { return senders_.empty() && ended_.empty() ? next_timer_ : kAtOnce; }

 private:
  static Scheduled* take_first(auto& list) {
    if (list.empty()) return nullptr;
    Scheduled* first = &list.front();
    list.pop_front();
    return first;
  }
  /// Returns whether the timer is now the first.
  bool move_timer(Scheduled& item, Time due) {
    const auto first = timers_.begin();
    const auto is_before_second = [&] {
      const auto second = std::next(first);
      return second == timers_.end() || due <= second->due_;
    };
    // The timer of a busy connection is usually the first and stays so, without any rebalancing.
    if (due != kNever && item.due_ != kNever && &*first == &item && is_before_second()) {
      next_timer_ = item.due_ = due;
      return true;
    }
    item.timer_hook_.unlink();
    item.due_ = due;
    if (due != kNever) timers_.insert(timers_.begin(), item);
    next_timer_ = timers_.empty() ? kNever : timers_.begin()->due_;
    return due != kNever && &*timers_.begin() == &item;
  }

  TransportHost* host_ = nullptr;
  uint64_t polls_ = 0;
  Time next_timer_ = kNever;
  List<Scheduled, &Scheduled::send_hook_> senders_, ended_;
  List<Scheduled, &Scheduled::ack_hook_> receivers_;
  List<Scheduled, &Scheduled::room_hook_> blocked_;
  boost::intrusive::multiset<
      Scheduled,
      boost::intrusive::member_hook<Scheduled, Scheduled::TimerHook, &Scheduled::timer_hook_>,
      boost::intrusive::constant_time_size<false>>
      timers_;
};

}  // namespace netshm::net
