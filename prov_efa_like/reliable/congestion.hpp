// Congestion control: how much a path may have in flight, and how fast it leaves.
//
// Alone on a link, we begin with slow start (SlowStartLimit), and then follow delay (DelayControl)
// and ECN marks (Dctcp). Such a sender would starve beside TCP, which fills any queue. When our
// cuts do not empty the queue, or it overflows, we therefore compete: delay is ignored, and the
// window follows Cubic, after a HeadStart. Now and then a QueueDrain tests whether the competitor
// has left.
//
//   following delay --(the queue stays, or overflows)--> competing <--(it stays)--> draining
//          ^------------------------------(it empties)---------------------------------'
#pragma once

#include "prov_efa_like/reliable/competition.hpp"
#include "prov_efa_like/reliable/cubic.hpp"
#include "prov_efa_like/reliable/delay_control.hpp"
#include "prov_efa_like/reliable/slow_start.hpp"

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
  /// Whether the share is at most 4%, or the losses are too few to tell.
  bool may_be_chance() const { return lost_ < 4 || lost_ * 25 <= all_; }

 private:
  uint16_t all_ = 0;
  uint16_t lost_ = 0;
};

/// Cuts the window in proportion to the share of packets with an ECN mark (RFC 8257).
class Dctcp {
 public:
  void on_round(const Rounds::Round& round) {
    const float share = static_cast<float>(round.marks) / static_cast<float>(round.packets);
    marked_share_ = std::max(marked_share_ + (share - marked_share_) / 8, 1.0F / 16);
  }
  void cut(CongestionWindow& window, const Conditions& path) const {
    const auto bytes = static_cast<double>(window.usable(path.segment));
    window.cut_to(static_cast<size_t>(bytes * (1 - marked_share_ / 2)), path);
  }

 private:
  float marked_share_ = 0.5;
};

/// Chooses the algorithm that moves the window. Events go in, and a window and a rate come out.
class CongestionControl {
 public:
  enum class Mode : uint8_t { following_delay, competing, draining };

  struct Loss {
    size_t packets;
    Time sent;         // of the newest
    bool in_receiver;  // the receiver's buffer has probably overflowed while its process was away
  };

  size_t window(size_t segment) const { return window_.usable(segment); }
  Rate pacing_rate(const RoundTrip& round_trip, size_t segment) const {
    return (window_.slow_start ? 2 : 1.25) * static_cast<double>(window(segment)) /
           static_cast<double>(round_trip.network().count());
  }
  Rate delivery_rate() const { return window_.rounds.best_rate(); }
  Mode mode() const { return mode_; }

  /// Nothing was in flight, and now a burst leaves.
  void on_restart(Time now) { delay_.on_restart(now); }
  void on_ack(const Acked& ack, const Conditions& path);
  void on_loss(const Loss& loss, const Conditions& path);
  /// Packets that counted as lost have arrived. The oldest left at `sent`.
  void on_spurious_loss(size_t packets, Time sent);

 private:
  Duration empty_queue(const Conditions& path) const;
  bool is_bad_link(const Conditions& path) const;
  void on_sample(const Acked& ack, const Conditions& path);
  void on_marks(const Conditions& path);
  void plan_increase(const Conditions& path);
  void end_round(const Conditions& path);
  void enter(Mode mode);
  void compete(const Conditions& path);
  void cut_as_tcp(const Conditions& path);

  CongestionWindow window_;
  SlowStartLimit slow_start_limit_;
  DelayControl delay_;
  Dctcp dctcp_;
  LossRate losses_;
  Cubic cubic_;
  HeadStart head_start_;
  QueueDrain drain_;

  Mode mode_ = Mode::following_delay;
  bool shallow_queue_ = false;  // the queue has overflowed while it was short
  uint16_t rounds_in_mode_ = 0;
  uint32_t competing_window_ = 0;  // what we last had against TCP, and return to after a drain
  Time competed_at_;
  Time excused_at_;  // losses of earlier packets are put down to the receiver's absence

  /// The state before the last loss, which comes back if all of the `missing` packets turn up.
  struct Undo {
    Time since;
    Cubic cubic;
    HeadStart head_start;
    uint32_t window = 0;
    uint32_t missing = 0;
    Mode mode{};
    bool slow_start = false;
  } undo_;
};

}  // namespace netshm::net
