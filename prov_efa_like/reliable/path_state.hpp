#pragma once

#include "prov_efa_like/reliable/congestion.hpp"
#include "prov_efa_like/reliable/datagram_size.hpp"
#include "prov_efa_like/reliable/path_chooser.hpp"
#include "prov_efa_like/reliable/reordering.hpp"

namespace netshm::net {

/// All that a connection knows about the way from one device to one of the peer's. None of it
/// refers to the stream, whose bytes could take any such way.
class PathState {
 public:
  /// What the peer's packet adds to an Acknowledgement.
  struct Feedback {
    Time arrived;  // at our host
    std::optional<Duration> ack_delay;
    bool is_prompt = false;  // so that its time is a round trip's
    size_t marks = 0;
    size_t in_flight = 0;    // before it
    size_t peer_buffer = 0;  // our share of it
  };

  explicit PathState(const Device::Traits& traits)
      : chooser(traits.paths), stamps_arrivals_(traits.stamps_arrivals) {}

  size_t congestion_window() const { return congestion_.window(size.segment()); }
  Rate pacing_rate() const { return congestion_.pacing_rate(round_trip, size.segment()); }
  Rate delivery_rate() const { return congestion_.delivery_rate(); }
  LossThreshold loss_threshold() const { return reordering_.threshold(round_trip); }
  /// How many of the bytes in flight are in the network, and so need no room at the receiver.
  size_t in_network() const { return in_network_; }
  /// How far what is in flight may exceed our share of the receiver's buffer. It leaves room to
  /// grow, unless the receiver has lately fallen behind.
  size_t beyond_peer_buffer(Time now) const {
    return in_network() * (now - peer_behind_at_ < round_trip.smoothed() ? 1 : 2);
  }

  /// The sender was idle, and has something to send again.
  void restart(Time now) {
    pacer.restart();
    congestion_.on_restart(now);
  }
  /// The way is new, or back after a failure, and a probe has taken `time` on it.
  void start_over(Duration time) {
    round_trip = RoundTrip(time);
    pacer.restart();
    congestion_ = {};
    in_network_ = 0;
  }
  void learn(const Flight::Outcome& outcome, const Feedback& feedback, Time now);

  RoundTrip round_trip;
  DatagramSize size;
  Pacer pacer;
  PathChooser chooser;

 private:
  bool sample(const Flight::Outcome& outcome, const Feedback& feedback, Time now);

  CongestionControl congestion_;
  ReorderingWindow reordering_;
  Time peer_behind_at_;
  uint32_t in_network_ = 0;
  const bool stamps_arrivals_;
};

}  // namespace netshm::net
