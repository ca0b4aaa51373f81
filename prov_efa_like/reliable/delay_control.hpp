#pragma once

#include <cmath>

#include "prov_efa_like/reliable/congestion_window.hpp"

namespace netshm::net {

/// The queueing delay that we aim at. It is the sum of a least time, an eighth of the path's own
/// time, a reserve for moments in which our process is late, and the time of five packets at our
/// rate. That last term lets a slow flow accept more delay than a fast one, until they are level.
inline Duration target_queue(const CongestionWindow& window, const Conditions& path) {
  const Duration reserve =
      std::min<Duration>(time_for(48 * kKiB, window.rounds.best_rate()), 800us);
  const Duration packets =
      path.round_trip.network() * 5 * path.segment / window.usable(path.segment);
  return 200us + path.round_trip.base() / 8 + reserve + packets;
}

/// Keeps the network's queue short, like Swift and Ultra Ethernet: the window grows until the queue
/// passes its target, and is then cut by just enough. A cut counts as *futile* until the queue has
/// been seen empty, and futile cuts show that somebody else fills the queue.
class DelayControl {
 public:
  unsigned futile_cuts() const { return futile_cuts_; }
  void forget_futile_cuts() { futile_cuts_ = 0; }
  /// Whether the queue has outlasted our cuts for so long that it must be a competitor's.
  bool queue_stands(Time now) const {
    return futile_cuts_ > 0 && futile_rounds_ >= kRoundsOfStandingQueue &&
           now - first_futile_cut_ >= kShortestStandingQueue;
  }

  void on_restart(Time now) { restarted_at_ = now; }
  void on_round() { futile_rounds_ += futile_rounds_ < kRoundsOfStandingQueue; }
  /// The window was cut, or another algorithm has had it, so the earlier samples are void.
  void forget_queue() {
    empty_rounds_ = 0;
    above_target_since_ = kNever;
  }
  /// Cuts the window if the queue has been above its target for a quarter of a round trip.
  void on_sample(const Acked& ack, CongestionWindow& window, const Conditions& path) {
    const RoundTrip& round_trip = path.round_trip;
    // The burst that ends a pause queues behind itself, whatever the window is.
    const bool after_pause =
        ack.sent < restarted_at_ + round_trip.base() || 3 * ack.sampled_flight < window.bytes();
    if (after_pause || round_trip.queue() <= target_queue(window, path)) {
      above_target_since_ = kNever;
      return;
    }
    above_target_since_ = std::min(above_target_since_, path.now);
    if (path.now - above_target_since_ < round_trip.base() / 4) return;
    // A cut leaves a quarter of the target in the queue. Now and then a deep cut leaves nothing, or
    // else RoundTrip would come to take the queue for a part of the path.
    const bool deep = !window.slow_start && path.now - deep_cut_at_ >= kTimeBetweenDeepCuts;
    if (deep || window.slow_start) deep_cut_at_ = path.now;
    cut_to(deep ? window.for_queue(0s, round_trip) / 8 * 7
                : window.for_queue(target_queue(window, path) / 4, round_trip),
           window, path);
  }
  void cut_to(size_t bytes, CongestionWindow& window, const Conditions& path) {
    if (futile_cuts_ == 0) {
      first_futile_cut_ = path.now;
      futile_rounds_ = 0;
    }
    futile_cuts_ += futile_cuts_ < UINT8_MAX;
    window.cut_to(bytes, path);
    forget_queue();
  }

  /// The growth for the next round. It goes by the square root of the window, which lets a small
  /// window gain on a large one. The step doubles for each round in which the queue stays empty.
  size_t next_increase(const CongestionWindow& window, size_t segment) {
    const Rounds::Round& round = window.rounds.current();
    empty_rounds_ = round.queued || round.marks > 0 ? 0 : std::min(empty_rounds_ + 1, 16);
    const size_t bytes = window.usable(segment);
    const auto step = static_cast<size_t>(std::sqrt(static_cast<double>(bytes * segment)) / 2);
    return std::min(step << std::max(empty_rounds_ - 1, 0), bytes / 2);
  }

 private:
  static constexpr Duration kTimeBetweenDeepCuts = 3s;
  static constexpr uint8_t kRoundsOfStandingQueue = 12;
  static constexpr Duration kShortestStandingQueue = 20ms;

  Time restarted_at_;
  Time above_target_since_ = kNever;
  Time deep_cut_at_;
  Time first_futile_cut_;
  uint8_t futile_cuts_ = 0;
  uint8_t futile_rounds_ = 0;  // since the first futile cut
  uint8_t empty_rounds_ = 0;   // in a row
};

}  // namespace netshm::net
