// The two things that we do beside CUBIC while we compete with TCP for a queue.
#pragma once

#include "prov_efa_like/reliable/congestion_window.hpp"

namespace netshm::net {

/// A second slow start, against a new competitor: in a deep queue, CUBIC would take a minute to
/// level two windows. It lasts for some rounds or losses, and takes at most half of the link.
class HeadStart {
 public:
  static constexpr unsigned kRounds = 48;

  HeadStart() = default;
  explicit HeadStart(Duration queue) : queue_at_start_(queue), losses_left_(kLosses) {}

  bool active() const { return losses_left_ > 0; }
  void on_loss() { losses_left_ -= active(); }
  /// Holds the window to half of the link, but not below `floor`, at which it started.
  void limit(CongestionWindow& window, size_t floor, size_t in_flight, const RoundTrip& path) {
    if (losses_left_ == kLosses) {
      // We may never have had the link to ourselves. The delay that our bytes add gives its rate.
      const Duration added = path.queue() - queue_at_start_;
      if (added < path.network() / 5 || in_flight <= floor) return;
      window.rounds.raise_rate(in_flight - floor, added);
      --losses_left_;
    }
    const size_t half = bytes_in(path.network(), window.rounds.best_rate()) / 2;
    window.resize(std::min(std::max(half, floor), window.bytes()));
  }

 private:
  static constexpr uint8_t kLosses = 4;

  Duration queue_at_start_{};
  uint8_t losses_left_ = 0;
};

/// Finds out whether the competitor is still there. A *drain* takes our own bytes out of the queue
/// for a few rounds, and if that empties the queue, the competitor has left.
class QueueDrain {
 public:
  static constexpr unsigned kRounds = 3;

  /// Each drain that has failed doubles the rounds until the next.
  explicit QueueDrain(uint8_t failures = 0) : failures_(failures) {}

  /// For a queue that is long, after so many `rounds` of competing.
  bool is_due(unsigned rounds, const CongestionWindow& window, const Conditions& path) const {
    if (rounds >= kRoundsBeforeFirst << failures_) return true;
    // A sudden fall of the queue may be the drain of another flow like ours. Each flow would take
    // the other for TCP for ever, unless they drain together.
    return rounds >= kRoundsBeforeFirst &&
           path.round_trip.queue() < window.rounds.earlier_lowest_queue() * 9 / 10 &&
           path.now - window.cut_at > 4 * path.round_trip.network();
  }
  void start(CongestionWindow& window, const Conditions& path) {
    queue_at_start_ = path.round_trip.queue();
    window.cut_to(window.for_queue(0s, path.round_trip), path);
  }
  bool has_worked(Duration queue) const { return queue < queue_at_start_ / 4; }
  void on_failure() { failures_ += failures_ < kMostDoublings; }

 private:
  static constexpr unsigned kRoundsBeforeFirst = 8;
  static constexpr uint8_t kMostDoublings = 4;

  Duration queue_at_start_{};
  uint8_t failures_;
};

}  // namespace netshm::net
