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
    bool is_prompt = false;    // so that its time is a round trip's
    bool may_be_late = false;  // as we have told the peer
    size_t marks = 0;
    size_t in_flight = 0;    // bytes, before this packet came
    size_t peer_buffer = 0;  // our share of the peer's socket buffer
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
  /// Whether no packet has been lost lately.
  bool is_clean(Time now) const { return lost_at_ == Time() || now - lost_at_ >= kMemoryOfLoss; }
  Time lost_at() const { return lost_at_; }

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
  void learn(const Flight::Outcome& outcome, const Feedback& feedback, Time now) {
    const Conditions conditions{round_trip, size.segment(), now};
    const bool sampled =
        outcome.echoed.size > 0 && feedback.is_prompt && sample(outcome, feedback, now);
    if (outcome.acked_packets > 0) {
      congestion_.on_ack({.packets = outcome.acked_packets,
                          .bytes = outcome.acked_bytes,
                          .marks = feedback.marks,
                          .in_flight = feedback.in_flight,
                          .sent = outcome.newest_acked,
                          .sampled_flight = sampled ? outcome.echoed.in_flight : 0},
                         conditions);
    }
    if (outcome.lost_packets == 0 && outcome.lateness == 0s) [[likely]]
      return;
    reordering_.learn(outcome, round_trip);
    if (outcome.spurious_losses > 0)
      congestion_.on_spurious_loss(outcome.spurious_losses, outcome.oldest_spurious);
    if (outcome.lost_packets > 0) {
      lost_at_ = now;
      congestion_.on_loss(
          {outcome.lost_packets, outcome.newest_lost, outcome.newest_lost <= peer_behind_at_},
          conditions);
    }
  }

  RoundTrip round_trip;
  DatagramSize size;
  Pacer pacer;
  PathChooser chooser;

 private:
  // So much of the network's time may really be the two kernels', with the bytes already in a
  // socket.
  static constexpr Duration kTimeInKernels = 100us;
  static constexpr Duration kMemoryOfLoss = 2s;

  /// Returns whether there was a sample of the network's time.
  bool sample(const Flight::Outcome& outcome, const Feedback& feedback, Time now) {
    const Flight::Packet& packet = outcome.echoed;
    // A delay that we have permitted is no part of the round trip.
    const Duration delay = feedback.may_be_late ? feedback.ack_delay.value_or(0s) : 0s;
    const Time sent = packet.sent + delay < now ? packet.sent + delay : packet.sent;
    const Duration whole = now - sent;
    round_trip.sample(sent, now);
    // Of a wait too long to be stated, we only know that the receiver was away.
    if (!feedback.ack_delay) {
      peer_behind_at_ = now;
      return false;
    }
    const Duration time = feedback.arrived - packet.sent - *feedback.ack_delay;
    if (time <= 0s || time > whole) return false;  // a clock has been set
    round_trip.sample_network(time, packet.sending_us * 1us, now);
    round_trip.sample_hosts(whole - std::max(time - packet.sending_us * 1us, round_trip.base()));

    // A device that does not stamp arrivals shows the wait in its receive queue as the network's.
    const Duration outside = stamps_arrivals_ ? round_trip.network() : round_trip.base();
    if (outside <= kTimeInKernels && in_network_ == 0) [[likely]]
      return true;
    const Rate rate = packet.in_flight / static_cast<double>(whole.count());
    const size_t bytes = bytes_in(std::clamp(outside - kTimeInKernels, Duration{}, whole), rate);
    if (bytes >= in_network_) {
      in_network_ = static_cast<uint32_t>(bytes);
    } else {
      // It follows a fall over some round trips, as the first packets of any burst show little.
      const size_t share = std::min<size_t>(outcome.acked_bytes / 4 + 1, in_network_);
      in_network_ -= std::max<size_t>((in_network_ - bytes) * share / in_network_, 1);
    }
    if (2 * bytes_in(*feedback.ack_delay, in_network_ / static_cast<double>(outside.count())) >
        feedback.peer_buffer) {
      peer_behind_at_ = now;
    }
    return true;
  }

  CongestionControl congestion_;
  ReorderingWindow reordering_;
  Time peer_behind_at_;
  Time lost_at_;
  uint32_t in_network_ = 0;
  const bool stamps_arrivals_;
};

}  // namespace netshm::net
