// What the algorithms of CongestionControl have in common: the window that they move, and the
// measurements by which they move it. Sizes are in bytes.
#pragma once

#include "prov_efa_like/reliable/pacer.hpp"
#include "prov_efa_like/reliable/packet.hpp"
#include "prov_efa_like/reliable/round_trip.hpp"

namespace netshm::net {

/// What is known of the path at the time of an event.
struct Conditions {
  const RoundTrip& round_trip;
  size_t segment;
  Time now;
};

/// The packets that one acknowledgement has newly covered.
struct Acked {
  size_t packets;
  size_t bytes;
  size_t marks;      // by ECN
  size_t in_flight;  // before the acknowledgement
  Time sent;         // of the newest packet
  /// What was in flight when the echoed packet left, or 0 if the queue has not been sampled.
  size_t sampled_flight = 0;
};

/// Sums acknowledgements by rounds. A round ends when a packet that left after its start is
/// acknowledged.
class Rounds {
 public:
  struct Round {
    Time start;
    Duration lowest_queue = Duration::max();
    uint32_t most_in_flight = 0;
    uint32_t bytes = 0;
    uint32_t packets = 0;
    uint32_t marks = 0;
    bool queued = false;  // some sample showed more than a nearly empty queue
  };

  const Round& current() const { return round_; }
  /// In this round and the one before.
  size_t most_in_flight() const { return std::max(round_.most_in_flight, earlier_in_flight_); }
  Duration earlier_lowest_queue() const { return earlier_lowest_queue_; }
  /// The best rate at which a recent round was delivered. It is never 0.
  Rate best_rate() const { return best_rate_; }

  void on_ack(const Acked& ack) {
    round_.most_in_flight = std::max(round_.most_in_flight, static_cast<uint32_t>(ack.in_flight));
    round_.bytes += ack.bytes;
    round_.packets += ack.packets;
    round_.marks += std::min(ack.marks, ack.packets);
  }
  void on_queue(Duration queue, Duration target) {
    round_.lowest_queue = std::min(round_.lowest_queue, queue);
    round_.queued |= queue > target / 8;
  }
  /// The link has shown that it carries `bytes` in `time`.
  void raise_rate(size_t bytes, Duration time) {
    best_rate_ = std::max(best_rate_, static_cast<float>(bytes) / static_cast<float>(time.count()));
  }
  /// Called once a round, this halves the rate in some seconds. A competitor squeezes us faster.
  void age_rate(const Conditions& path) {
    best_rate_ *= static_cast<float>(1 - std::min(path.round_trip.network() * 1.0 / 5s, 0.5));
  }
  void start_next(const Conditions& path) {
    best_rate_ = std::max(best_rate_, kLeastRate);
    raise_rate(round_.bytes, std::max(path.now - round_.start, path.round_trip.base()));
    earlier_in_flight_ = round_.most_in_flight;
    earlier_lowest_queue_ = round_.lowest_queue == Duration::max() ? 0s : round_.lowest_queue;
    round_ = {.start = path.now};
  }

 private:
  static constexpr float kLeastRate = 1e-4F;

  Round round_;
  Duration earlier_lowest_queue_{};
  uint32_t earlier_in_flight_ = 0;
  float best_rate_ = kLeastRate;
};

/// How much a path may have in flight. In slow start the window doubles in each round trip, and
/// after the first cut it grows by what an algorithm has planned for the round.
class CongestionWindow {
 public:
  size_t bytes() const { return bytes_; }
  size_t usable(size_t segment) const { return std::max<size_t>(bytes_, 2 * segment); }
  /// A window of which under half is used has not been put to the test, and must not grow.
  bool in_use(size_t segment) const { return 2 * rounds.most_in_flight() > usable(segment); }
  size_t times(double factor) const { return static_cast<size_t>(bytes_ * factor); }
  /// The size with which the queue would be `wanted`, if all who share the queue cut alike.
  size_t for_queue(Duration wanted, const RoundTrip& round_trip) const {
    // The window also covers the time in the two hosts, of which a single sample says little.
    const Duration outside_queue = round_trip.base() + round_trip.in_hosts();
    const double factor = (outside_queue + wanted) * 1.0 / (outside_queue + round_trip.queue());
    return static_cast<size_t>(std::min(bytes_, uint32_t(rounds.most_in_flight())) * factor);
  }

  void resize(size_t bytes) { bytes_ = static_cast<uint32_t>(bytes); }
  void plan_increase(size_t bytes) { increase_ = static_cast<uint32_t>(bytes); }
  void grow(size_t acked, size_t segment) {
    const size_t before = usable(segment);
    resize(std::min(before + (slow_start ? acked : increase_ * acked / before + 1), kStreamWindow));
  }
  void cut_to(size_t bytes, const Conditions& path) {
    resize(std::max(bytes, 2 * path.segment));
    increase_ = std::min<uint32_t>(increase_, path.segment);
    slow_start = false;
    cut_at = path.now;
  }

  Rounds rounds;
  Time cut_at;  // packets that left earlier say nothing about the present size
  bool slow_start = true;

 private:
  uint32_t bytes_ = Pacer::kFirstBurst;
  uint32_t increase_ = 0;
};

}  // namespace netshm::net
