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
  Mode mode() const { return mode_; }

  /// Nothing was in flight, and now a burst leaves.
  void on_restart(Time now) { restarted_at_ = now; }
  void on_ack(const Ack& ack, const Conditions& path);
  void on_loss(const Loss& loss, const Conditions& path);
  /// Packets that counted as lost have arrived. The oldest left at `sent`.
  void on_spurious_loss(size_t packets, Time sent);

 private:
  Duration target(const Conditions& path) const;
  void count(size_t acked, size_t lost);
  void on_delay(const Ack& ack, const Conditions& path);
  void on_marks(const Conditions& path);
  void end_round(const Conditions& path);
  void plan_increase(const Conditions& path);
  void drain(size_t in_flight, const Conditions& path);
  void compete(const Conditions& path);
  void cut_to(size_t window, const Conditions& path);
  void cut_as_tcp(const Conditions& path);

  uint32_t window_ = Pacer::kFirstBurst;
  uint32_t increase_ = 0;  // in this round
  Mode mode_ = Mode::following_delay;
  bool slow_start_ = true;
  Time cut_at_;  // packets that left earlier say nothing about the present window
  Time restarted_at_;
  float best_rate_ = 0;  // of delivery, lately

  // A round ends when a packet that left after its start is acknowledged.
  struct Round {
    Time start;
    uint32_t most_in_flight = 0;
    uint32_t packets = 0;
    uint32_t marks = 0;
    bool queued = false;  // some sample showed more than a nearly empty queue
  } round_;
  uint32_t earlier_in_flight_ = 0;  // the most, in the round before
  float marked_share_ = 0.5;

  // Following delay.
  Time above_target_since_ = kNever;
  Time emptied_at_;
  uint8_t futile_cuts_ = 0;  // since then
  uint8_t empty_rounds_ = 0;

  // Competing and draining.
  uint8_t failed_drains_ = 0;
  uint16_t rounds_ = 0;  // in this mode
  uint32_t competing_window_ = 0;
  Cubic cubic_;
  Duration queue_before_drain_{};
  Time competed_at_;

  // Losses, among the last 256 to 512 packets.
  uint16_t recent_ = 0;
  uint16_t recently_lost_ = 0;
  Time excused_at_;

  /// What a loss has changed, until all packets that were lost with it have turned up.
  struct Undo {
    Time since;
    Cubic cubic;
    uint32_t window = 0;
    uint32_t missing = 0;
    Mode mode{};
    bool slow_start = false;
  } undo_;
};

}  // namespace netshm::net
