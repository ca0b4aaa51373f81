// The rules of progress for one context: who polls what, and when. Events and times go in, and
// decisions come out. It has no clock, thread or descriptor; ProgressHandler carries them out.
//
//  - The application polls whenever it reads a queue or a counter.
//  - A call that leaves work behind asks for a tick of the progress thread. If the application has
//    polled by then, or sleeps on the context, the thread leaves it alone. Otherwise it *visits*:
//    it takes the lock, polls, and watches the descriptors. Without work there are no ticks.
//  - A tick takes the core from the application for some tens of microseconds. So an application
//    that polls the network keeps *postponing* it, and a tick that comes anyway shows its absence.
//  - A timer that falls due is handed to an application that polls, and else run in a visit.
//  - A poll of the network is a system call, so it has a NetworkBudget.
//  - A network that nobody watches counts as work, since the application may stop polling it. Once
//    it is silent, the thread watches its descriptor, and raises a flag when it is readable. While
//    local traffic flows it is then *parked*: the application does not poll it at all.
#pragma once

#include <array>
#include <atomic>

#include "engine/network_budget.hpp"

namespace netshm {

class ProgressPolicy {
 public:
  /// How soon the thread must step in: for acknowledgements and backlogs, or for held data.
  enum class Pace : uint8_t { none, slow, fast };
  enum class Timer : uint8_t {
    transports,  // TransportHost::set_timer
    stall,       // wakes local peers that have not responded
    keepalive,   // probes the peers that anything waits for
  };

  // The thread notices within two ticks that the application has stopped polling. Bytes that a path
  // holds back for a burst must leave within a millisecond.
  static constexpr Duration kSlowTick = 2ms;
  static constexpr Duration kFastTick = 350us;
  static constexpr Duration kSleeperTick = 50ms;
  static constexpr Duration kStallPeriod = 2ms;
  static constexpr Duration kKeepalivePeriod = 200ms;
  // A datagram to a parked network waits for the thread to wake. That delay is small against the
  // silence that came before it.
  static constexpr Duration kSilenceBeforeParking = 2ms;
  static constexpr Duration kSilenceBeforeWatching = 20ms;

  static constexpr Duration tick_of(Pace pace) {
    return pace == Pace::fast ? kFastTick : kSlowTick;
  }

  // With the context's lock.

  void on_poll() { polls_.store(polls_.load(kRelaxed) + 1, kRelaxed); }
  /// The application is about to sleep on every descriptor that the thread would watch, and will
  /// poll when it wakes. So the thread need not visit.
  void on_sleep() { asleep_at_.store(polls_.load(kRelaxed), kRelaxed); }
  /// The application arms the transports. `local_messages` is the total sent and received on-node.
  void on_arm(uint64_t local_messages);
  /// Work is left behind. Returns whether a tick of this pace has yet to be scheduled.
  bool needs_tick(Pace pace) {
    asleep_at_.store(kAwake, kRelaxed);  // a sleeper will not wake for this new work
    if (pace == Pace::fast) hurried_ = true;
    if (asked_.load(kRelaxed) >= pace || visiting_) [[likely]]
      return false;
    asked_.store(pace);  // not relaxed, as on_tick() may be clearing it on the progress thread
    return true;
  }

  bool awaits_fast_tick() const { return asked_.load(kRelaxed) == Pace::fast; }
  /// needs_tick() has had a tick scheduled for `when`.
  void on_scheduled(Time now, Time when) { postpone_at_ = now + (when - now) / 2; }
  /// After a poll of the network. Calls `postpone` with a later time for the tick, if that is near.
  void postpone_tick(Time now, const auto& postpone) {
    if (now < postpone_at_ || visiting_ || asked_.load(kRelaxed) == Pace::none) [[likely]]
      return;
    const Pace pace = hurried_ ? Pace::fast : Pace::slow;
    const Time absent_at = now + 2 * tick_of(pace);
    postpone_at_ = now + tick_of(pace);
    if (!postpone(std::min(absent_at, first_timer_.load(kRelaxed)))) return;
    hurried_ = false;
    asked_.store(pace);
    absent_at_.store(absent_at, kRelaxed);
  }

  /// Whether a poll has more to do than to look at the local transports.
  bool has_flags() const { return flags_.load(kRelaxed) != 0; }
  bool network_parked() const { return !(flags_.load(kRelaxed) & kNetwork); }
  bool network_unwatched() const { return flags_.load(kRelaxed) & kUnwatched; }
  /// Whether this poll may take the fast path although a flag is set, as the network's budget is
  /// spent.
  bool skips_flags() { return !timers_handed_over() && budget_.skips(); }
  /// As NetworkBudget::polls.
  bool polls_network(bool local_worked, const auto& clock) {
    return !network_parked() && budget_.polls(local_worked, clock);
  }
  void on_network_traffic();
  enum class Rest : uint8_t { none, watched, parked };
  /// The network was polled in vain. Returns how it may rest, if its transport has no deadline.
  Rest on_network_silence(Time now, uint64_t ticks, uint64_t local_messages);
  /// Call this before the thread starts to watch, as its event may unpark the network at once.
  void rest(Rest how) {
    flags_.fetch_and(how == Rest::parked ? ~kAwakeNetwork : ~kUnwatched);
    if (how == Rest::parked) absent_at_.store(kNever, kRelaxed);  // nobody will postpone it
  }

  bool is_set(Timer timer) const { return timers_[size_t(timer)] != kNever; }
  /// Keeps an earlier time.
  void set_timer(Timer timer, Time when);
  bool timers_handed_over() const { return flags_.load(kRelaxed) & kTimers; }
  /// Returns whether it was due, and then it is no longer set.
  bool take_if_due(Timer timer, Time now);

  void begin_visit();
  bool is_visiting() const { return visiting_; }
  /// Whether a visit asks local peers to wake us when they write, which costs them a system call.
  bool arms_doorbell(bool expects_local_work) const { return expects_local_work && !present_; }
  /// `deadline` is that of the transports. Returns the time of the next tick.
  Time end_visit(Time now, Time deadline, bool expects_local_work);

  // By the progress thread, without the lock.

  struct Step {
    bool visit;
    Time next_tick;  // if it does not visit

    bool operator==(const Step&) const = default;
  };
  Step on_tick(Time now);
  /// A transport's descriptor is readable.
  Step on_readable(Time now);
  /// The thread could not get the context's lock. Returns when to try again.
  Time on_failed_visit(Time now);

  /// By anybody. The network is polled, and no longer counts as watched.
  void unpark() {
    if (!network_unwatched()) flags_.fetch_or(kAwakeNetwork);
  }

 private:
  // Most atomics only decide when a visit happens. The context's lock orders what it then does.
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr uint8_t kNetwork = 1;    // the network is not parked
  static constexpr uint8_t kTimers = 2;     // timers are due, for the next poll to run
  static constexpr uint8_t kUnwatched = 4;  // the thread does not watch the network
  static constexpr uint8_t kAwakeNetwork = kNetwork | kUnwatched;
  static constexpr uint64_t kAwake = UINT64_MAX;

  void look_for_application();

  std::atomic<uint64_t> polls_ = 0;
  std::atomic<uint8_t> flags_ = 0;
  std::atomic<Pace> asked_ = Pace::none;
  std::atomic<uint64_t> asleep_at_ = kAwake;  // `polls_` when the application fell asleep
  std::atomic<Time> first_timer_ = kNever;
  std::atomic<Time> absent_at_ = kNever;  // a tick this late shows that the application has left

  // Guarded by the context's lock.
  std::array<Time, 3> timers_{kNever, kNever, kNever};
  bool visiting_ = false;
  bool hurried_ = false;  // a fast tick was needed since the last postponement
  Time postpone_at_;
  NetworkBudget budget_;
  uint64_t local_messages_at_arm_ = 0;
  Time next_rest_;  // the network is not asked to rest again before this

  // The progress thread's own.
  uint64_t polls_seen_ = 0;
  Time present_until_;
  bool present_ = false;     // the application has polled between the last two looks
  bool visit_owed_ = false;  // there has been work since the last visit
};

}  // namespace netshm
