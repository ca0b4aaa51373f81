#include "prov_efa_like/reliable/congestion.hpp"

#include "core/base/assert.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {
namespace {

// The target for the queue is the sum of: a least time; an eighth of the path's own; a reserve for
// moments in which our process is late; and the time of some packets at our rate. By the last, a
// slow flow puts up with more delay than a fast one, until the two are level.
constexpr Duration kLeastTarget = 200us;
constexpr size_t kReserve = 48 * kKiB;
constexpr Duration kLongestReserve = 800us;
constexpr size_t kPacketsInTarget = 5;
// A cut leaves a quarter of the target in the queue. Once in this time it leaves nothing.
constexpr Duration kTimeBetweenDeepCuts = 3s;
// See empty_queue().
constexpr int kPacketsInEmptyQueue = 12;
constexpr Duration kLongestEmptyQueue = 5ms;
// A flow that joins TCP in a shallow queue takes the least of that for the path's own time, and
// sees only the teeth of its saw. They must not pass for an empty queue.
constexpr Duration kDeepestShallowQueue = 10ms;
constexpr Duration kLongestEmptyShallowQueue = 2ms;

// On a longer path there may be queues too shallow to see, and routers that mark as they would
// drop.
constexpr Duration kLongestShortPath = 5ms;

// A queue that stands for so long, whatever we do, is another's.
constexpr uint16_t kRoundsOfStandingQueue = 12;
constexpr Duration kShortestStandingQueue = 20ms;
constexpr uint16_t kRoundsBeforeFirstDrain = 8;
constexpr uint8_t kMostDoublingsBetweenDrains = 4;
constexpr uint16_t kRoundsOfDrain = 3;
constexpr uint16_t kRoundsOfHeadStart = 48;
constexpr uint8_t kLossesInHeadStart = 4;
// A competitor that shows up again within this time meets the window that we last had against it.
constexpr Duration kMemoryOfCompetitor = 10s;

size_t scaled(size_t bytes, double factor) {
  return static_cast<size_t>(static_cast<double>(bytes) * factor);
}

double ratio(Duration part, Duration whole) {
  return static_cast<double>(part.count()) / static_cast<double>(whole.count());
}

float rate_of(size_t bytes, Duration time) {
  return static_cast<float>(bytes) / static_cast<float>(time.count());
}

}  // namespace

Duration CongestionControl::target(const Conditions& path) const {
  const RoundTrip& round_trip = path.round_trip;
  const Duration packets =
      round_trip.network() * kPacketsInTarget * path.segment / window(path.segment);
  return kLeastTarget + round_trip.base() / 8 +
         std::min(time_for(kReserve, best_rate_), kLongestReserve) + Duration(packets);
}

/// What other flows like ours may leave in the queue when all have cut their windows. Unlike the
/// target, it does not rise without end while we are squeezed.
Duration CongestionControl::empty_queue(const Conditions& path) const {
  const Duration packet = time_for(path.segment, best_rate_);
  const Duration most =
      path.round_trip.base() / 16 +
      std::max(shallow_queue_ ? kLongestEmptyShallowQueue : kLongestEmptyQueue, 3 * packet);
  return std::min(
      target(path) / 2 + std::min(kPacketsInEmptyQueue * packet, kLongestEmptyQueue / 4), most);
}

/// A loss with less than this in the queue was no overflow.
Duration CongestionControl::visible_queue(const Conditions& path) const {
  return (kLeastTarget + path.round_trip.base() / 8) / 3 + time_for(2 * path.segment, best_rate_);
}

void CongestionControl::on_ack(const Ack& ack, const Conditions& path) {
  losses_.count(ack.packets, 0);
  round_.most_in_flight = std::max(round_.most_in_flight, static_cast<uint32_t>(ack.in_flight));
  round_.packets += ack.packets;
  round_.marks += std::min(ack.marks, ack.packets);
  const size_t window = this->window(path.segment);
  // A window that is not in use is not put to the test, so it must not grow.
  const bool in_use = 2 * size_t{std::max(round_.most_in_flight, earlier_in_flight_)} > window;
  round_.bytes += ack.bytes;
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
  round_.lowest_queue = std::min(round_.lowest_queue, queue);
  round_.queued |= queue > target(path) / 8;
  shallow_queue_ &= queue <= kDeepestShallowQueue;
  const bool empty = queue < empty_queue(path);
  if (mode_ == Mode::draining) {
    if (empty && queue < queue_at_start_ / 4) mode_ = Mode::following_delay;
    return;
  }
  if (mode_ == Mode::competing) {
    if (head_start_ > 0) return limit_head_start(ack.sampled_flight, path);
    if (is_time_to_drain(path)) start_drain(path);
    return;
  }

  if (empty) futile_cuts_ = 0;
  if (futile_cuts_ > 0 && rounds_ >= kRoundsOfStandingQueue &&
      path.now - first_futile_cut_ >= kShortestStandingQueue)
    return compete(path);
  // The burst that ends a pause queues behind itself, whatever the window is.
  const bool after_pause =
      ack.sent < restarted_at_ + path.round_trip.base() || 3 * ack.sampled_flight < window_;
  if (queue <= target(path) || after_pause) {
    above_target_since_ = kNever;
    return;
  }
  above_target_since_ = std::min(above_target_since_, path.now);
  if (path.now - above_target_since_ < path.round_trip.base() / 4) return;
  count_futile_cut(path.now);
  cut_for_delay(path);
}

/// It stops counting as futile when the queue is seen to be empty.
void CongestionControl::count_futile_cut(Time now) {
  if (futile_cuts_ == 0) {
    first_futile_cut_ = now;
    rounds_ = 0;
  }
  futile_cuts_ += futile_cuts_ < UINT8_MAX;
}

/// The window with which the queue would be `wanted`, if all who share it cut alike.
size_t CongestionControl::window_for(Duration wanted, const Conditions& path) const {
  // The window also covers the time in the two hosts, of which a single sample says little.
  const RoundTrip& round_trip = path.round_trip;
  const Duration outside_queue = round_trip.base() + round_trip.in_hosts();
  const size_t used = std::min(window_, std::max(round_.most_in_flight, earlier_in_flight_));
  return scaled(used, ratio(outside_queue + wanted, outside_queue + round_trip.queue()));
}

void CongestionControl::cut_for_delay(const Conditions& path) {
  if (slow_start_) deep_cut_at_ = path.now;
  if (path.now - deep_cut_at_ < kTimeBetweenDeepCuts) {
    return cut_to(window_for(target(path) / 4, path), path);
  }
  // We must see the path without a queue now and then, or we would take that for a part of it.
  deep_cut_at_ = path.now;
  cut_to(window_for(0s, path) / 8 * 7, path);
}

bool CongestionControl::is_time_to_drain(const Conditions& path) const {
  const Duration queue = path.round_trip.queue();
  if (queue < 2 * empty_queue(path)) return false;
  if (rounds_ >= kRoundsBeforeFirstDrain << failed_drains_) return true;
  // A sudden fall may be the drain of another flow like ours. Each would take the other for TCP
  // for ever, unless they drain together.
  return rounds_ >= kRoundsBeforeFirstDrain && queue < earlier_lowest_queue_ * 9 / 10 &&
         path.now - cut_at_ > 4 * path.round_trip.network();
}

void CongestionControl::start_drain(const Conditions& path) {
  mode_ = Mode::draining;
  rounds_ = 0;
  competing_window_ = window_;
  queue_at_start_ = path.round_trip.queue();
  cut_to(window_for(0s, path), path);
}

void CongestionControl::compete(const Conditions& path) {
  mode_ = Mode::competing;
  rounds_ = futile_cuts_ = 0;
  failed_drains_ = 2;  // our futile cuts were as good as those
  cut_at_ = path.now;
  // What we have yielded was in vain.
  if (competing_window_ > 0 && path.now - competed_at_ < kMemoryOfCompetitor) {
    window_ = std::max(window_, competing_window_);
    return;
  }
  head_start_ = kLossesInHeadStart;
  slow_start_ = true;
  competing_window_ = window_;
  queue_at_start_ = path.round_trip.queue();
}

/// In a deep queue CUBIC takes a minute to level two windows. So against a new competitor we use
/// slow start, for some rounds and some losses, but take no more than half of the link.
void CongestionControl::limit_head_start(size_t in_flight, const Conditions& path) {
  const Duration whole = path.round_trip.network();
  if (head_start_ == kLossesInHeadStart) {
    // We may never have had the link to ourselves. The delay that our bytes add gives its rate.
    const Duration added = path.round_trip.queue() - queue_at_start_;
    if (added < whole / 5 || in_flight <= competing_window_) return;
    best_rate_ = std::max(best_rate_, rate_of(in_flight - competing_window_, added));
    --head_start_;
  }
  const size_t half = bytes_in(whole, best_rate_) / 2;
  window_ = static_cast<uint32_t>(
      std::clamp<size_t>(half, std::min(window_, competing_window_), window_));
}

void CongestionControl::on_marks(const Conditions& path) {
  const RoundTrip& round_trip = path.round_trip;
  if (round_trip.base() > kLongestShortPath || round_trip.queue() > 2 * target(path)) {
    if (mode_ != Mode::following_delay || futile_cuts_ > 1) return cut_as_tcp(path);
    count_futile_cut(path.now);
    return cut_to(scaled(window_, Cubic::kDecrease), path);
  }
  // A switch that marks so early keeps its queue short for everybody.
  mode_ = Mode::following_delay;
  futile_cuts_ = head_start_ = 0;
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
    increase = std::min(step << std::max(empty_rounds_ - 1, 0), window / 2);
  } else if (mode_ == Mode::competing && !slow_start_) {
    increase = cubic_.increase(window, path.segment, path.round_trip.network());
  }
  increase_ = static_cast<uint32_t>(increase);
  // It halves in some seconds, which is slow beside the squeeze of a competitor.
  if (head_start_ == 0)
    best_rate_ *= static_cast<float>(1 - std::min(ratio(path.round_trip.network(), 5s), 0.5));
}

void CongestionControl::end_round(const Conditions& path) {
  NETSHM_ASSERT(round_.packets > 0);
  const float share = static_cast<float>(round_.marks) / static_cast<float>(round_.packets);
  marked_share_ = std::max(marked_share_ + (share - marked_share_) / 8, 1.0F / 16);
  const Duration length = std::max(path.now - round_.start, path.round_trip.base());
  best_rate_ = std::max({best_rate_, rate_of(round_.bytes, length), kLeastRate});
  earlier_in_flight_ = round_.most_in_flight;
  earlier_lowest_queue_ = round_.lowest_queue == Duration::max() ? 0s : round_.lowest_queue;
  round_ = {.start = path.now};
  rounds_ += rounds_ < UINT16_MAX;
  if (mode_ == Mode::following_delay) return;
  competed_at_ = path.now;
  if (head_start_ > 0 && rounds_ >= kRoundsOfHeadStart) {
    head_start_ = rounds_ = 0;
    slow_start_ = false;
    cubic_.start_at_plateau(window_);
  } else if (mode_ == Mode::draining && rounds_ >= kRoundsOfDrain) {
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
  slow_start_ = head_start_ > 0 && --head_start_ > 0;
  competing_window_ = window_;
}

void CongestionControl::on_loss(const Loss& loss, const Conditions& path) {
  const RoundTrip& round_trip = path.round_trip;
  if (loss.in_receiver) {
    // One absence loses packets over a round trip or two. If it goes on, we are too fast for it.
    if (path.now - excused_at_ > 8 * round_trip.smoothed()) excused_at_ = path.now;
    if (loss.sent <= excused_at_) return;
  }
  losses_.count(0, loss.packets);
  if (loss.sent < cut_at_) {  // once in a round trip
    if (undo_.missing > 0) undo_.missing += loss.packets;
    return;
  }
  if (losses_.may_be_chance() && round_trip.base() <= kLongestShortPath &&
      round_trip.queue() < visible_queue(path))
    return;
  shallow_queue_ = round_trip.queue() <= kDeepestShallowQueue;
  if (mode_ == Mode::following_delay && futile_cuts_ >= 2) return compete(path);

  const bool drains = mode_ == Mode::draining;
  undo_ = {.since = cut_at_,
           .cubic = cubic_,
           .window = drains ? competing_window_ : window_,
           .missing = static_cast<uint32_t>(loss.packets),
           .mode = drains ? Mode::competing : mode_,
           .slow_start = slow_start_,
           .head_start = head_start_};
  cut_as_tcp(path);
}

void CongestionControl::on_spurious_loss(size_t packets, Time sent) {
  losses_.retract(packets);
  if (undo_.missing == 0 || sent < undo_.since) return;
  undo_.missing -= std::min<size_t>(undo_.missing, packets);
  if (undo_.missing > 0 || mode_ != Mode::competing) return;
  window_ = std::max(window_, undo_.window);
  cubic_ = undo_.cubic;
  mode_ = undo_.mode;
  slow_start_ = undo_.slow_start;
  head_start_ = undo_.head_start;
}

}  // namespace netshm::net
