#include "engine/drain.hpp"

#include "core/os/signal_handler.hpp"

namespace netshm {
namespace {

constexpr Duration kPatienceForOtherBytes = 1s;
constexpr Duration kPatienceInSignalHandler = 1s;
// Measuring the backlog visits every operation.
constexpr Duration kMeasuringPeriod = 50ms;
// A longer gap between two looks is time in which this process did not run.
constexpr Duration kLongestDrainStep = 200ms;

template <class Visit>
void for_each_sender(PeerTable& peers, Visit&& visit) {
  peers.for_each([&](Peer& peer) {
    for (PeerMember& each : peer.sessions) visit(static_cast<Session&>(each).sender);
  });
}

}  // namespace

Drain::Drain(PeerTable& peers, Duration peer_timeout) : peers_(peers), peer_timeout_(peer_timeout) {
  for_each_sender(peers_, [](Sender& sender) { sender.begin_drain(); });
}

bool Drain::has_promises() const {
  bool any = false;
  for_each_sender(peers_, [&](const Sender& sender) { any = any || sender.has_promises(); });
  return any;
}

bool Drain::is_over(bool flushed) const {
  return given_up_ || ((flushed || !waits_for_other_bytes_) && !has_promises());
}

Duration Drain::after_poll(bool worked, Time deadline) {
  const Time now = Clock::now();
  if (worked) worked_at_ = now;
  waits_for_other_bytes_ = since_start_.waited(now, kLongestDrainStep) < kPatienceForOtherBytes;
  if (now >= deadline) {
    give_up(FI_EINTR, "a signal handler could wait for it no longer");
  } else if (has_stalled(now)) {
    give_up(FI_ETIMEDOUT, "it has taken nothing for FI_NET_PEER_TIMEOUT");
  }
  return drain_pause(now - worked_at_);
}

/// Only the promises count as progress, so that other traffic cannot hold up a close for ever.
bool Drain::has_stalled(Time now) {
  if (peer_timeout_ == 0s || now - measured_at_ < kMeasuringPeriod) return false;
  measured_at_ = now;
  uint64_t backlog = 0;
  for_each_sender(peers_, [&](const Sender& sender) { backlog += sender.promised_backlog(); });
  if (std::exchange(backlog_, backlog) != backlog) since_progress_ = Patience(now);
  return since_progress_.waited(now, kLongestDrainStep) >= peer_timeout_;
}

void Drain::give_up(int error, const char* cause) {
  given_up_ = true;
  for_each_sender(peers_, [&](Sender& sender) {
    if (sender.has_promises())
      sender.shared().note_loss(peers_.failure_of(sender.peer(), error, cause));
  });
}

Time Hurry::deadline() {
  // Most closes and exits are over before it is worth walking the stack.
  if (Clock::now() - start_ >= 10ms && !std::exchange(has_looked_, true))
    in_handler_ = in_signal_handler();
  return in_handler_ ? start_ + kPatienceInSignalHandler : kNever;
}

}  // namespace netshm
