#pragma once

#include <algorithm>
#include <utility>

#include "core/base/clock.hpp"

namespace netshm::net {

/// A receiver may wait this long for a reply to carry its acknowledgement; longer on a long path.
constexpr Duration kAckDelay = 20us;
/// The same wait if the sender has set kAckLater. It covers the computation between two exchanges.
constexpr Duration kLateAckDelay = 1ms;

/// How long a path's round trip takes, in two senses. The whole time until we learn of a packet's
/// arrival sets the timers, as in RFC 9002. The time in the network alone, without the waits in
/// either host, shows its queues.
class RoundTrip {
 public:
  /// The handshake's time, or zero. It includes the peer's waking up, so it is only an upper bound.
  explicit RoundTrip(Duration handshake = {})
      : smoothed_(handshake > 0s ? std::min(handshake, kLongestGuess) : kGuess),
        variation_(smoothed_ / 4),
        base_(smoothed_) {}

  /// What left at `sent` has been answered.
  void sample(Time sent, Time now) {
    Duration time = now - sent;
    // Most long samples only say that a process was away, so of a backlog of them just one counts,
    // and only in part. A long path still wins within some tens of round trips.
    if (time > 4 * smoothed_) {
      if (sent < long_sample_at_) return;
      long_sample_at_ = now;
    }
    time = std::clamp<Duration>(time, 1us, 4 * smoothed_);
    if (!std::exchange(sampled_, true)) {
      smoothed_ = time;
      variation_ = time / 4;
    }
    variation_ += (std::chrono::abs(time - smoothed_) - variation_) / 4;
    smoothed_ += (time - smoothed_) / 8;
  }

  /// A packet and its ack spent at most `time` in the network, and at most `uncertainty` less.
  /// Each estimate errs on its safe side: neither a shorter path nor a queue is ever imagined.
  void sample_network(Duration time, Duration uncertainty, Time now) {
    if (now >= epoch_end_) {
      base_ = lowest_in_epoch_;
      lowest_in_epoch_ = Duration::max();
      epoch_end_ = now + kEpoch;
    }
    lowest_in_epoch_ = std::min(lowest_in_epoch_, time);
    base_ = std::min(base_, time);
    previous_queue_ = std::exchange(queue_, std::max(time - uncertainty - base_, Duration{}));
  }

  /// Of a round trip, `time` was spent in the two hosts.
  void sample_hosts(Duration time) {
    in_hosts_ += (std::min(time, 2 * smoothed_) - in_hosts_) / 16;
  }

  Duration smoothed() const { return smoothed_; }
  /// After this much silence a probe goes out. That is cheap, so it errs on the early side.
  Duration probe_timeout() const {
    return smoothed_ + std::max(4 * variation_, smoothed_ / 8) + 2 * kAckDelay;
  }

  /// The network's time with empty queues: the least of the last 10 to 20 s.
  Duration base() const { return base_; }
  /// The time in the network's queues, which two samples in a row have shown.
  Duration queue() const { return std::min(queue_, previous_queue_); }
  Duration network() const { return base_ + queue(); }
  Duration in_hosts() const { return in_hosts_; }

 private:
  static constexpr Duration kGuess = 100us;
  static constexpr Duration kLongestGuess = 200ms;
  static constexpr Duration kEpoch = 10s;

  Duration smoothed_;
  Duration variation_;
  Duration base_;
  Duration lowest_in_epoch_ = Duration::max();
  Duration in_hosts_{};
  Duration queue_{};
  Duration previous_queue_{};
  Time epoch_end_;
  Time long_sample_at_;
  bool sampled_ = false;
};

}  // namespace netshm::net
