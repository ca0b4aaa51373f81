#include "prov_efa_like/reliable/congestion.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {
namespace {

constexpr int kPacketsInEmptyQueue = 12;
constexpr Duration kLongestEmptyQueue = 5ms;
// A flow that joins TCP in a shallow queue takes the queue's low point for the path's own time, and
// sees only the teeth of TCP's saw. Those teeth must not pass for an empty queue.
constexpr Duration kDeepestShallowQueue = 10ms;
constexpr Duration kLongestEmptyShallowQueue = 2ms;
// A longer path may have queues too shallow to see, and routers that mark where they would drop.
constexpr Duration kLongestShortPath = 5ms;
// A competitor that shows up again within this time meets the window that we last had against it.
constexpr Duration kMemoryOfCompetitor = 10s;

}  // namespace

/// A queue counts as empty below this: other flows like ours may leave so much when all have cut.
/// Unlike the target, it has a ceiling, so it does not keep rising while TCP squeezes us.
Duration CongestionControl::empty_queue(const Conditions& path) const {
  const Duration packet = time_for(path.segment, delivery_rate());
  const Duration ceiling =
      path.round_trip.base() / 16 +
      std::max(shallow_queue_ ? kLongestEmptyShallowQueue : kLongestEmptyQueue, 3 * packet);
  const Duration packets = std::min(kPacketsInEmptyQueue * packet, kLongestEmptyQueue / 4);
  return std::min(target_queue(window_, path) / 2 + packets, ceiling);
}

/// Rare losses on a short path with no visible queue are no overflow. Slowing down would not help.
bool CongestionControl::is_bad_link(const Conditions& path) const {
  const Duration base = path.round_trip.base();
  const Duration visible = (200us + base / 8) / 3 + time_for(2 * path.segment, delivery_rate());
  return losses_.may_be_chance() && base <= kLongestShortPath && path.round_trip.queue() < visible;
}

void CongestionControl::on_ack(const Acked& ack, const Conditions& path) {
  losses_.count(ack.packets, 0);
  window_.rounds.on_ack(ack);
  const bool in_use = window_.in_use(path.segment);
  if (ack.sent >= window_.cut_at) {
    if (in_use && mode_ != Mode::draining) window_.grow(ack.bytes, path.segment);
    if (ack.marks > 0) {
      on_marks(path);
    } else if (ack.sampled_flight > 0 && (in_use || mode_ == Mode::draining)) {
      on_sample(ack, path);
    }
  }
  if (ack.sent < window_.rounds.current().start) return;
  if (in_use) plan_increase(path);
  end_round(path);
}

void CongestionControl::on_sample(const Acked& ack, const Conditions& path) {
  const Duration queue = path.round_trip.queue();
  window_.rounds.on_queue(queue, target_queue(window_, path));
  shallow_queue_ &= queue <= kDeepestShallowQueue;
  const Duration empty = empty_queue(path);
  if (mode_ == Mode::following_delay) {
    if (window_.slow_start && slow_start_limit_.ends(window_, ack, path)) return;
    if (queue < empty) delay_.forget_futile_cuts();
    delay_.queue_stands(path.now) ? compete(path) : delay_.on_sample(ack, window_, path);
  } else if (mode_ == Mode::draining) {
    if (queue < empty && drain_.has_worked(queue)) enter(Mode::following_delay);
  } else if (head_start_.active()) {
    head_start_.limit(window_, competing_window_, ack.sampled_flight, path.round_trip);
  } else if (queue >= 2 * empty && drain_.is_due(rounds_in_mode_, window_, path)) {
    enter(Mode::draining);
    competing_window_ = static_cast<uint32_t>(window_.bytes());
    drain_.start(window_, path);
  }
}

void CongestionControl::on_marks(const Conditions& path) {
  const RoundTrip& round_trip = path.round_trip;
  if (round_trip.base() <= kLongestShortPath &&
      round_trip.queue() <= 2 * target_queue(window_, path)) {
    // A switch that marks so early keeps its queue short for TCP too, so we need not compete.
    enter(Mode::following_delay);
    delay_.forget_futile_cuts();
    head_start_ = {};
    dctcp_.cut(window_, path);
  } else if (mode_ == Mode::following_delay && delay_.futile_cuts() < 2) {
    delay_.cut_to(window_.times(Cubic::kDecrease), window_, path);
  } else {
    cut_as_tcp(path);
  }
}

void CongestionControl::plan_increase(const Conditions& path) {
  size_t increase = 0;
  if (mode_ == Mode::following_delay) {
    increase = delay_.next_increase(window_, path.segment);
  } else if (mode_ == Mode::competing && !window_.slow_start) {
    increase = cubic_.increase(window(path.segment), path.segment, path.round_trip.network());
  }
  window_.plan_increase(increase);
  if (!head_start_.active()) window_.rounds.age_rate(path);
}

void CongestionControl::end_round(const Conditions& path) {
  NETSHM_ASSERT(window_.rounds.current().packets > 0);
  dctcp_.on_round(window_.rounds.current());
  window_.rounds.start_next(path);
  if (mode_ == Mode::following_delay) return delay_.on_round();
  rounds_in_mode_ += rounds_in_mode_ < UINT16_MAX;
  competed_at_ = path.now;
  if (head_start_.active() && rounds_in_mode_ >= HeadStart::kRounds) {
    enter(Mode::competing);
    head_start_ = {};
    window_.slow_start = false;
    cubic_.start_at_plateau(window_.bytes());
  } else if (mode_ == Mode::draining && rounds_in_mode_ >= QueueDrain::kRounds) {
    enter(Mode::competing);
    drain_.on_failure();
    window_.resize(competing_window_);
  }
}

void CongestionControl::enter(Mode mode) {
  mode_ = mode;
  rounds_in_mode_ = 0;
  delay_.forget_queue();
}

/// Our cuts have only made room for a competitor, so we take that room back.
void CongestionControl::compete(const Conditions& path) {
  enter(Mode::competing);
  delay_.forget_futile_cuts();
  drain_ = QueueDrain(2);  // the futile cuts have shown as much as two failed drains would
  window_.cut_at = path.now;
  if (competing_window_ > 0 && path.now - competed_at_ < kMemoryOfCompetitor)
    return window_.resize(std::max<size_t>(window_.bytes(), competing_window_));
  head_start_ = HeadStart(path.round_trip.queue());
  window_.slow_start = true;
  competing_window_ = static_cast<uint32_t>(window_.bytes());
}

void CongestionControl::cut_as_tcp(const Conditions& path) {
  if (mode_ == Mode::draining) window_.resize(competing_window_);
  if (mode_ == Mode::following_delay) drain_ = QueueDrain();
  if (mode_ != Mode::competing) enter(Mode::competing);
  cubic_.restart(window_.bytes());
  window_.cut_to(std::max(window_.times(Cubic::kDecrease), 8 * kKiB), path);
  head_start_.on_loss();
  window_.slow_start = head_start_.active();
  competing_window_ = static_cast<uint32_t>(window_.bytes());
}

void CongestionControl::on_loss(const Loss& loss, const Conditions& path) {
  if (loss.in_receiver) {
    // One absence loses packets for a round trip or two. If losses go on, we are too fast.
    if (path.now - excused_at_ > 8 * path.round_trip.smoothed()) excused_at_ = path.now;
    if (loss.sent <= excused_at_) return;
  }
  losses_.count(0, loss.packets);
  if (loss.sent < window_.cut_at) {  // that cut has answered this loss too
    if (undo_.missing > 0) undo_.missing += loss.packets;
    return;
  }
  if (is_bad_link(path)) return;
  shallow_queue_ = path.round_trip.queue() <= kDeepestShallowQueue;
  if (mode_ == Mode::following_delay && delay_.futile_cuts() >= 2) return compete(path);

  const bool drains = mode_ == Mode::draining;
  undo_ = {.since = window_.cut_at,
           .cubic = cubic_,
           .head_start = head_start_,
           .window = drains ? competing_window_ : static_cast<uint32_t>(window_.bytes()),
           .missing = static_cast<uint32_t>(loss.packets),
           .mode = drains ? Mode::competing : mode_,
           .slow_start = window_.slow_start};
  cut_as_tcp(path);
}

void CongestionControl::on_spurious_loss(size_t packets, Time sent) {
  losses_.retract(packets);
  if (undo_.missing == 0 || sent < undo_.since) return;
  undo_.missing -= std::min<size_t>(undo_.missing, packets);
  if (undo_.missing > 0 || mode_ != Mode::competing) return;
  window_.resize(std::max<size_t>(window_.bytes(), undo_.window));
  window_.slow_start = undo_.slow_start;
  cubic_ = undo_.cubic;
  head_start_ = undo_.head_start;
  mode_ = undo_.mode;
}

}  // namespace netshm::net
