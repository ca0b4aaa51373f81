// How often a context that has local traffic polls the network.
//
// A poll of the network is a system call, and costs as much as several local messages. So while
// local messages flow, an empty one is followed by a pause: an eighth of the time for which the
// network has been silent. A reply is then delayed by a small part of its round trip, and a long
// silence costs few polls. Without local traffic there is no pause.
#pragma once

#include <utility>

#include "core/base/clock.hpp"

namespace netshm {

/// It decides, and has no clock or transport of its own. Guarded by the context's lock.
class NetworkBudget {
 public:
  static constexpr int kSilencePerPause = 8;
  static constexpr Duration kLongestPause = 50us;
  /// However busy the local path is, and however slow the caller, the network is polled this often.
  static constexpr uint32_t kMostPollsSkipped = 32;

  /// The fast path: whether this poll is so early in a pause that the clock need not be read.
  [[gnu::always_inline]] bool skips() {
    if (skips_ == 0) return false;
    --skips_;
    return true;
  }
  /// Whether this poll includes the network. `now` is called only during a pause.
  template <class Now>
  bool polls(bool local_worked, Now&& now) {
    if (paused_until_ != kAtOnce) return !skips() && is_over(now());
    // The application gets a local arrival first, and the network waits for its next poll.
    if (local_worked && ++deferred_ < kMostPollsSkipped) return false;
    deferred_ = 0;
    return true;
  }

  void end_pause() {
    paused_until_ = kAtOnce;
    skips_ = 0;
  }
  /// Something was sent or received, or is about to be.
  void on_traffic() {
    end_pause();
    silent_since_ = kNever;
  }

  /// The network was polled in vain. Returns whether to call on_empty_poll(), which needs the time.
  bool wants_time(uint64_t local_messages) {
    constexpr uint32_t kPollsPerLook = 64;
    return local_messages != local_messages_ || ++empty_polls_ % kPollsPerLook == 0;
  }
  struct Silence {
    Duration length;
    bool local_traffic;  // since the last empty poll
  };
  /// Starts a pause if the total of `local_messages` has risen since the last call.
  Silence on_empty_poll(Time now, uint64_t local_messages) {
    silent_since_ = std::min(silent_since_, now);
    const Silence silence{now - silent_since_,
                          std::exchange(local_messages_, local_messages) != local_messages};
    if (silence.local_traffic) {
      paused_until_ = now + std::min(silence.length / kSilencePerPause, kLongestPause);
      looked_at_ = now;
      polls_between_looks_ = 1;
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
  uint32_t empty_polls_ = 0;
  uint32_t polls_between_looks_ = 1;
  Time paused_until_ = kAtOnce;
  Time looked_at_;
  Time silent_since_ = kNever;
  uint64_t local_messages_ = 0;
};

}  // namespace netshm
