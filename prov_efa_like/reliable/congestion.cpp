#include "prov_efa_like/reliable/congestion.hpp"

#include "core/assert.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {
namespace {

// The target is the sum of this, an eighth of the path's own time, and the time of some packets.
constexpr Duration kLeastTarget = 200us;
constexpr size_t kPacketsInTarget = 6;

// On a longer path there may be queues too shallow to see, and routers that mark as they would
// drop.
constexpr Duration kLongestShortPath = 5ms;
// More losses than one in so many are never chance.
constexpr unsigned kPacketsPerRandomLoss = 25;

constexpr uint8_t kFutileCutsForCompeting = 3;
constexpr Duration kShortestStandingQueue = 20ms;
constexpr uint16_t kRoundsBeforeFirstDrain = 8;
constexpr uint8_t kMostDoublingsBetweenDrains = 3;
constexpr uint16_t kRoundsOfDrain = 3;
// A competitor that shows up again within this time meets the window that we last had against it.
constexpr Duration kMemoryOfCompetitor = 10s;

size_t scaled(size_t bytes, double factor) {
  return static_cast<size_t>(static_cast<double>(bytes) * factor);
}

double ratio(Duration part, Duration whole) {
  return static_cast<double>(part.count()) / static_cast<double>(whole.count());
}

}  // namespace

Duration CongestionControl::target(const Conditions& path) const {
  const Duration packets =
      best_rate_ > 0 ? time_for(kPacketsInTarget * path.segment, best_rate_) : Duration{};
  return kLeastTarget + path.round_trip.base() / 8 + packets;
}

void CongestionControl::count(size_t acked, size_t lost) {
  size_t missing = recently_lost_ + lost;
  size_t all = recent_ + acked + lost;
  for (; all > 512; all /= 2) missing /= 2;
  recent_ = static_cast<uint16_t>(all);
  recently_lost_ = static_cast<uint16_t>(missing);
}

void CongestionControl::on_ack(const Ack& ack, const Conditions& path) {
  count(ack.packets, 0);
  round_.most_in_flight = std::max(round_.most_in_flight, static_cast<uint32_t>(ack.in_flight));
  round_.packets += ack.packets;
  round_.marks += std::min(ack.marks, ack.packets);
  const size_t window = this->window(path.segment);
  // A window that is not in use is not put to the test, so it must not grow.
  const bool in_use = 2 * size_t{std::max(round_.most_in_flight, earlier_in_flight_)} > window;
  if (ack.sampled_flight > 0) {
    best_rate_ = std::max(best_rate_, static_cast<float>(ack.sampled_flight) /
                                          static_cast<float>(path.round_trip.network().count()));
  }
  if (ack.sent >= cut_at_) {
    if (in_use && mode_ != Mode::draining) {
      const size_t increase = slow_start_ ? ack.bytes : increase_ * ack.bytes / window + 1;
      window_ = static_cast<uint32_t>(std::min(window + increase, kStreamWindow));
    }
    if (ack.marks > 0) {
      on_marks(path);
    } else if (ack.sampled_flight > 0 && (in_use || mode_ == Mode::draining)) {
      on_delay(ack, path);
    }
  }
  if (ack.sent < round_.start) return;
  if (in_use) plan_increase(path);
  end_round(path);
}

void CongestionControl::on_delay(const Ack& ack, const Conditions& path) {
  const Duration queue = path.round_trip.queue();
  const Duration target = this->target(path);
  round_.queued |= queue > target / 4;
  if (queue < target / 2 || (mode_ == Mode::draining && queue < queue_before_drain_ / 4)) {
    emptied_at_ = path.now;
    futile_cuts_ = 0;
    if (mode_ == Mode::draining) mode_ = Mode::following_delay;
  }
  // The burst that ends a pause queues behind itself, whatever the window is.
  const bool after_pause = ack.sent < restarted_at_ + path.round_trip.base();
  if (queue <= (mode_ == Mode::competing ? 2 * target : target) || after_pause) {
    above_target_since_ = kNever;
    return;
  }
  above_target_since_ = std::min(above_target_since_, path.now);
  if (path.now - above_target_since_ < path.round_trip.base() / 4) return;

  if (mode_ == Mode::competing) {
    if (slow_start_ || rounds_ < kRoundsBeforeFirstDrain << failed_drains_) return;
    mode_ = Mode::draining;
    rounds_ = 0;
    competing_window_ = window_;
    queue_before_drain_ = queue;
    drain(ack.sampled_flight, path);
  } else if (mode_ == Mode::following_delay) {
    if (futile_cuts_ >= kFutileCutsForCompeting &&
        path.now - emptied_at_ >= kShortestStandingQueue) {
      return compete(path);
    }
    if (futile_cuts_ == 0) emptied_at_ = path.now;
    futile_cuts_ += futile_cuts_ < UINT8_MAX;
    drain(ack.sampled_flight, path);
  }
}

/// Cuts the window to a little less than the path holds at the present rate. All who share the
/// queue do so at about the same time, so it empties, and each sees the path's own time again.
void CongestionControl::drain(size_t in_flight, const Conditions& path) {
  const double outside_queue = ratio(path.round_trip.base(), path.round_trip.network());
  cut_to(scaled(std::min<size_t>(in_flight, window_), outside_queue * 31 / 32), path);
}

void CongestionControl::compete(const Conditions& path) {
  mode_ = Mode::competing;
  rounds_ = failed_drains_ = futile_cuts_ = 0;
  // What we have yielded was in vain. A new competitor is met as a new TCP flow would meet it.
  slow_start_ = competing_window_ == 0 || path.now - competed_at_ > kMemoryOfCompetitor;
  window_ = std::max<uint32_t>(window_, slow_start_ ? Pacer::kFirstBurst / 2 : competing_window_);
  cut_at_ = path.now;
}

void CongestionControl::on_marks(const Conditions& path) {
  if (path.round_trip.base() > kLongestShortPath || path.round_trip.queue() > 2 * target(path)) {
    if (mode_ != Mode::following_delay || futile_cuts_ > 0) return cut_as_tcp(path);
    futile_cuts_ = 1;
    return cut_to(scaled(window_, Cubic::kDecrease), path);
  }
  // A switch that marks so early keeps its queue short for everybody.
  mode_ = Mode::following_delay;
  futile_cuts_ = 0;
  cut_to(scaled(window(path.segment), 1 - marked_share_ / 2), path);
}

void CongestionControl::plan_increase(const Conditions& path) {
  const size_t window = this->window(path.segment);
  size_t increase = 0;
  if (mode_ == Mode::following_delay) {
    // By the square root, a small window gains on a large one, and a large one still moves. While
    // the queue stays empty there is room, and the step doubles.
    empty_rounds_ = round_.queued || round_.marks > 0 ? 0 : std::min(empty_rounds_ + 1, 16);
    const auto step =
        static_cast<size_t>(std::sqrt(static_cast<double>(window * path.segment)) / 2);
    increase = std::min(step << std::max(empty_rounds_ - 2, 0), window / 2);
  } else if (mode_ == Mode::competing && !slow_start_) {
    increase = cubic_.increase(window, path.segment, path.round_trip.network());
  }
  increase_ = static_cast<uint32_t>(increase);
  // It halves in about a second, which is slow beside the squeeze of a competitor.
  best_rate_ *= static_cast<float>(1 - std::min(ratio(path.round_trip.network(), 1500ms), 0.5));
}

void CongestionControl::end_round(const Conditions& path) {
  NETSHM_ASSERT(round_.packets > 0);
  const float share = static_cast<float>(round_.marks) / static_cast<float>(round_.packets);
  marked_share_ = std::max(marked_share_ + (share - marked_share_) / 8, 1.0F / 16);
  earlier_in_flight_ = round_.most_in_flight;
  round_ = {.start = path.now};
  if (mode_ == Mode::following_delay) return;
  competed_at_ = path.now;
  rounds_ += rounds_ < UINT16_MAX;
  if (mode_ == Mode::draining && rounds_ >= kRoundsOfDrain) {
    mode_ = Mode::competing;
    rounds_ = 0;
    failed_drains_ += failed_drains_ < kMostDoublingsBetweenDrains;
    window_ = competing_window_;
  }
}

void CongestionControl::cut_to(size_t window, const Conditions& path) {
  window_ = static_cast<uint32_t>(std::max(window, 2 * path.segment));
  slow_start_ = false;
  empty_rounds_ = 0;
  increase_ = std::min<uint32_t>(increase_, path.segment);
  cut_at_ = path.now;
  above_target_since_ = kNever;
}

void CongestionControl::cut_as_tcp(const Conditions& path) {
  if (mode_ == Mode::draining) window_ = competing_window_;
  if (mode_ == Mode::following_delay) failed_drains_ = 0;
  if (std::exchange(mode_, Mode::competing) != Mode::competing) rounds_ = 0;
  cubic_.restart(window_);
  cut_to(std::max(scaled(window_, Cubic::kDecrease), 8 * kKiB), path);
}

void CongestionControl::on_loss(const Loss& loss, const Conditions& path) {
  const RoundTrip& round_trip = path.round_trip;
  if (loss.in_receiver) {
    // One absence loses packets over a round trip or two. If it goes on, we are too fast for it.
    if (path.now - excused_at_ > 8 * round_trip.smoothed()) excused_at_ = path.now;
    if (loss.sent <= excused_at_) return;
  }
  count(0, loss.packets);
  if (loss.sent < cut_at_) {  // once in a round trip
    if (undo_.missing > 0) undo_.missing += loss.packets;
    return;
  }
  const bool frequent = recently_lost_ >= 4 && recently_lost_ * kPacketsPerRandomLoss > recent_;
  if (!frequent && round_trip.base() <= kLongestShortPath && round_trip.queue() < target(path) / 3)
    return;
  if (mode_ == Mode::following_delay && futile_cuts_ >= 2) return compete(path);

  const bool drains = mode_ == Mode::draining;
  undo_ = {.since = cut_at_,
           .cubic = cubic_,
           .window = drains ? competing_window_ : window_,
           .missing = static_cast<uint32_t>(loss.packets),
           .mode = drains ? Mode::competing : mode_,
           .slow_start = slow_start_};
  cut_as_tcp(path);
}

void CongestionControl::on_spurious_loss(size_t packets, Time sent) {
  recently_lost_ -= std::min<size_t>(recently_lost_, packets);
  if (undo_.missing == 0 || sent < undo_.since) return;
  undo_.missing -= std::min<size_t>(undo_.missing, packets);
  if (undo_.missing > 0 || mode_ != Mode::competing) return;
  window_ = std::max(window_, undo_.window);
  cubic_ = undo_.cubic;
  mode_ = undo_.mode;
  slow_start_ = undo_.slow_start;
}

}  // namespace netshm::net
