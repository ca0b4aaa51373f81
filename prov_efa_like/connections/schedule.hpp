#pragma once

#include "peer_api/transport.hpp"

namespace netshm::net {

/// A connection's places in its Schedule.
struct Scheduled {
  Hook send_hook;  // also for the list of those that have ended
  Hook timer_hook;
};

/// What the next polls of a transport have to do. Connections put themselves on it, and the
/// transport works it off, so a connection need not know its transport.
class Schedule {
 public:
  void start(TransportHost& host) { host_ = &host; }
  TransportHost& host() const { return *host_; }

  void count_poll() { ++polls_; }
  uint64_t polls() const { return polls_; }

  void add_sender(Scheduled& item) {
    if (!item.send_hook.is_linked()) senders_.push_back(item);
  }
  bool has_senders() const { return !senders_.empty(); }
  Scheduled& take_sender() {
    Scheduled& first = senders_.front();
    senders_.pop_front();
    return first;
  }

  void add_ended(Scheduled& item) {
    item.send_hook.unlink();
    ended_.push_back(item);
  }
  /// It leaves the list when it is destroyed.
  Scheduled* first_ended() { return ended_.empty() ? nullptr : &ended_.front(); }

  void set_timer(Scheduled& item, Time deadline) {
    if (deadline == kNever) return;
    if (!item.timer_hook.is_linked()) timed_.push_back(item);
    next_timer_ = std::min(next_timer_, deadline);
  }
  /// No later than the earliest.
  Time next_timer() const { return next_timer_; }
  bool has_timers() const { return !timed_.empty(); }
  /// Calls `visit` for each that has a timer. That returns the item's new deadline.
  template <class Visit>
  void visit_timers(Visit&& visit) {
    next_timer_ = kNever;
    for (auto next = timed_.begin(); next != timed_.end();) {
      Scheduled& item = *next++;
      const Time deadline = visit(item);
      if (deadline == kNever) item.timer_hook.unlink();
      next_timer_ = std::min(next_timer_, deadline);
    }
  }

  Time deadline() const { return senders_.empty() && ended_.empty() ? next_timer_ : kAtOnce; }

 private:
  TransportHost* host_ = nullptr;
  uint64_t polls_ = 0;
  Time next_timer_ = kNever;
  List<Scheduled, &Scheduled::send_hook> senders_, ended_;
  List<Scheduled, &Scheduled::timer_hook> timed_;
};

}  // namespace netshm::net
