// Congestion control: how much a path may have in flight, and how fast it leaves.
//
// It follows delay and ECN, like Swift and Ultra Ethernet. The window grows until the network's
// queue passes a small target, and is then cut by just enough to empty the queue. ECN marks cut it
// in proportion to their share, as in DCTCP.
//
// Such a sender would starve beside TCP, which fills any queue. So when cuts do not empty the
// queue, or it overflows, we compete: delay is ignored, and the window follows CUBIC. Now and then
// we take our own bytes out of the queue for a round trip. If that empties it, the competitor has
// left.
//
//   following delay --(the queue stays, or overflows)--> competing <--(it stays)--> draining
//          ^------------------------------(it empties)---------------------------------'
//
// A loss on a short path with an empty queue is a bad link, which slowing down would not mend.
#pragma once

#include "prov_efa_like/reliable/cubic.hpp"
#include "prov_efa_like/reliable/pacer.hpp"
#include "prov_efa_like/reliable/round_trip.hpp"

namespace netshm::net {

/// The share of losses among the last 256 to 512 packets.
class LossRate {
 public:
  void count(size_t acked, size_t lost) {
    size_t missing = lost_ + lost;
    size_t all = all_ + acked + lost;
    for (; all > 512; all /= 2) missing /= 2;
    all_ = static_cast<uint16_t>(all);
    lost_ = static_cast<uint16_t>(missing);
  }
  void retract(size_t lost) { lost_ -= std::min<size_t>(lost_, lost); }
  /// Whether it is at most 4%, or too few to tell.
  bool may_be_chance() const { return lost_ < 4 || lost_ * 25 <= all_; }

 private:
  uint16_t all_ = 0;
  uint16_t lost_ = 0;
};

/// Events and time go in, and a window and a rate come out. Sizes are in bytes.
class CongestionControl {
 public:
  enum class Mode : uint8_t { following_delay, competing, draining };

  /// What is known of the path at the time of an event.
  struct Conditions {
    const RoundTrip& round_trip;
    size_t segment;
    Time now;
  };
  struct Ack {
    size_t packets;
    size_t bytes;
    size_t marks;
    size_t in_flight;  // before it
    Time sent;         // of the newest packet that it covers
    /// If it has given a sample of the network's delay, what was in flight when that packet left.
    size_t sampled_flight = 0;
  };
  struct Loss {
    size_t packets;
    Time sent;         // of the newest
    bool in_receiver;  // its buffer has probably overflowed, as its process was away
  };

  size_t window(size_t segment) const { return std::max<size_t>(window_, 2 * segment); }
  Rate pacing_rate(const RoundTrip& round_trip, size_t segment) const {
    return (slow_start_ ? 2 : 1.25) * static_cast<double>(window(segment)) /
           static_cast<double>(round_trip.network().count());
  }
  /// The best rate of delivery, lately. It is never 0.
  Rate delivery_rate() const { return best_rate_; }
  Mode mode() const { return mode_; }

  /// Nothing was in flight, and now a burst leaves.
  void on_restart(Time now) { restarted_at_ = now; }
  void on_ack(const Ack& ack, const Conditions& path);
  void on_loss(const Loss& loss, const Conditions& path);
  /// Packets that counted as lost have arrived. The oldest left at `sent`.
  void on_spurious_loss(size_t packets, Time sent);

 private:
  static constexpr float kLeastRate = 1e-4F;

  Duration target(const Conditions& path) const;
  Duration empty_queue(const Conditions& path) const;
  Duration visible_queue(const Conditions& path) const;

  void on_delay(const Ack& ack, const Conditions& path);
  void on_marks(const Conditions& path);
  void end_round(const Conditions& path);
  void plan_increase(const Conditions& path);
  size_t window_for(Duration wanted, const Conditions& path) const;
  void count_futile_cut(Time now);
  void cut_for_delay(const Conditions& path);
  bool is_time_to_drain(const Conditions& path) const;
  void start_drain(const Conditions& path);
  void limit_head_start(size_t in_flight, const Conditions& path);
  void compete(const Conditions& path);
  void cut_to(size_t window, const Conditions& path);
  void cut_as_tcp(const Conditions& path);

  uint32_t window_ = Pacer::kFirstBurst;
  uint32_t increase_ = 0;  // in this round
  Mode mode_ = Mode::following_delay;
  bool slow_start_ = true;
  bool shallow_queue_ = false;  // it has overflowed while it was short
  Time cut_at_;                 // packets that left earlier say nothing about the present window
  Time restarted_at_;
  float best_rate_ = kLeastRate;  // of delivery, lately

  // A round ends when a packet that left after its start is acknowledged.
  struct Round {
    Time start;
    Duration lowest_queue = Duration::max();
    uint32_t most_in_flight = 0;
    uint32_t bytes = 0;
    uint32_t packets = 0;
    uint32_t marks = 0;
    bool queued = false;  // some sample showed more than a nearly empty queue
  } round_;
  Duration earlier_lowest_queue_{};  // these two of the round before
  uint32_t earlier_in_flight_ = 0;
  float marked_share_ = 0.5;

  // Following delay.
  Time above_target_since_ = kNever;
  Time deep_cut_at_;
  Time first_futile_cut_;
  uint8_t futile_cuts_ = 0;  // since the queue was last empty
  uint8_t empty_rounds_ = 0;

  // Competing and draining.
  uint8_t failed_drains_ = 0;
  uint8_t head_start_ = 0;         // the losses that it may still take
  uint16_t rounds_ = 0;            // in this mode, or since the first futile cut
  uint32_t competing_window_ = 0;  // to return to; in a head start, never to go below
  Cubic cubic_;
  Duration queue_at_start_{};  // of the drain or the head start
  Time competed_at_;

  LossRate losses_;
  Time excused_at_;  // the receiver's absence

  /// What a loss has changed, until all packets that were lost with it have turned up.
  struct Undo {
    Time since;
    Cubic cubic;
    uint32_t window = 0;
    uint32_t missing = 0;
    Mode mode{};
    bool slow_start = false;
    uint8_t head_start = 0;
  } undo_;
};

}  // namespace netshm::net
