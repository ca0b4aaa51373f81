// How often a context polls a network that is silent.
//
// A poll of the network is a system call, and costs as much as several local messages, or as a step
// of a fine-grained computation. So an empty one is followed by a pause, in which polls leave the
// network out. The pause is an eighth of the silence so far. A reply is then delayed by a small
// part of its round trip, and a long silence costs few system calls.
#pragma once

#include <utility>

#include "engine/vain_wait.hpp"

namespace netshm {

/// While local messages flow, most polls in a pause read no clock at all. Otherwise VainWait sets
/// the pauses. It decides, and has no clock or transport of its own. Guarded by the context's lock.
class NetworkBudget {
 public:
  static constexpr int kSilencePerPause = 8;
  static constexpr Duration kLongestPause = 50us;
  /// No more polls than this leave the network out without a look at a clock.
  static constexpr uint32_t kMostPollsSkipped = 32;

  /// The fast path: whether this poll is so early in a pause that the clock need not be read.
  [[gnu::always_inline]] bool skips() {
    if (skips_ == 0) return false;
    --skips_;
    return true;
  }
  /// Whether this poll includes the network. `clock` is read only during a pause.
  bool polls(bool local_worked, const auto& clock) {
    if (paused_until_ != kAtOnce) return !skips() && is_over(clock.now());
    if (wait_.has_pause() && wait_.is_paused(clock.ticks())) return false;
    // The application gets a local arrival first, and the network waits for its next poll.
    if (local_worked && ++deferred_ < kMostPollsSkipped) return false;
    deferred_ = 0;
    return true;
  }

  void end_pause() {
    paused_until_ = kAtOnce;
    skips_ = 0;
    wait_.end_pause();
  }
  /// Something was sent or received, or is about to be.
  void on_traffic() {
    end_pause();
    wait_.end();
    silent_since_ = kNever;
  }

  struct Silence {
    Duration length;
    bool local_traffic;  // since the last empty poll
  };
  /// The network was polled in vain. `local_messages` is the total sent and received on-node.
  Silence on_empty_poll(Time now, uint64_t ticks, uint64_t local_messages) {
    silent_since_ = std::min(silent_since_, now);
    const Silence silence{now - silent_since_,
                          std::exchange(local_messages_, local_messages) != local_messages};
    if (silence.local_traffic) {
      paused_until_ = now + std::min(silence.length / kSilencePerPause, kLongestPause);
      looked_at_ = now;
      polls_between_looks_ = 1;
    } else {
      wait_.on_empty_poll(now, ticks);
    }
    return silence;
  }

 private:
  bool is_over(Time now) {
    if (now >= paused_until_) {
      end_pause();
      return true;
    }
    const Duration period = (now - std::exchange(looked_at_, now)) / polls_between_looks_;
    skips_ = std::min<int64_t>((paused_until_ - now) / std::max(period, Duration(1)),
                               kMostPollsSkipped - 1);
    polls_between_looks_ = skips_ + 1;
    return false;
  }

  uint32_t skips_ = 0;
  uint32_t deferred_ = 0;
  uint32_t polls_between_looks_ = 1;
  Time paused_until_ = kAtOnce;
  Time looked_at_;
  Time silent_since_ = kNever;
  uint64_t local_messages_ = 0;
  VainWait wait_;
};

}  // namespace netshm
