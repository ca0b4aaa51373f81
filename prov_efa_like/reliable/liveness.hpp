#pragma once

#include "prov_efa_like/reliable/round_trip.hpp"

namespace netshm::net {

/// When to probe a peer that we wait for, and when to give it up. Probes back off from one round
/// trip to 200 ms. Only time in which this process ran counts towards the timeout.
class Liveness {
 public:
  enum class Health {
    fine,
    unanswered,  // a probe got no reply
    dead,        // nothing has come for the timeout
    stuck,       // it replies, but has taken no data for the timeout
  };
  /// What we wait for. Only an ack is urgent: the peer's progress thread may take some
  /// milliseconds to give any other sign of life, and a grant may be many senders away.
  enum class Wait { for_ack, for_sign_of_life };

  /// A timeout of zero means never.
  Liveness(Duration timeout, const RoundTrip& round_trip)
      : timeout_(timeout), round_trip_(round_trip) {}

  void establish(Time now) {
    stop();
    fruitless_ = 0;
    on_heard(now);
  }
  void on_heard(Time now) {
    heard_at_ = now;
    silence_ = Patience(now);
    unanswered_ = 0;
  }
  Time heard_at() const { return heard_at_; }
  bool heard_lately(Time now) const { return now - heard_at_ < kFreshSignOfLife; }

  /// Starts to wait, unless we wait already.
  void await(Wait wait, Time now) {
    if (probe_at_ == kNever) restart(wait, now);
  }
  void restart(Wait wait, Time now);
  void stop() { probe_at_ = kNever; }
  /// Data has left. The wait for a long burst starts with its last packet.
  void on_sent(bool long_burst, Time now);
  /// We have left this way, so its failures say nothing about the next try.
  void give_up() {
    stop();
    fruitless_ = unanswered_ = 0;
  }
  void on_progress() { fruitless_ = 0; }
  /// The peer is there, so a repair need not wait out the backoff that its absence earned, but only
  /// that of so many failed repairs.
  void on_loss(unsigned failed_repairs) {
    fruitless_ = std::min<unsigned>(fruitless_, failed_repairs);
  }

  Time probe_due() const { return probe_at_; }
  /// The probe is due. Unless the peer is given up, one must be sent.
  Health on_timer(Wait wait, Time now);
  /// Since we began to wait, or last made progress.
  Duration waited(Time now) const { return now - waiting_since_; }
  unsigned unanswered() const { return unanswered_; }
  /// How long to wait after so many packets that got no answer.
  Duration backoff(unsigned attempts) const;

 private:
  static constexpr Duration kFreshSignOfLife = 100ms;

  Duration delay(Wait wait) const;

  const Duration timeout_;
  const RoundTrip& round_trip_;
  Time heard_at_;
  Time waiting_since_;
  Time probe_at_ = kNever;
  Patience silence_;
  Patience stall_;
  uint8_t unanswered_ = 0;  // probes in a row
  uint8_t fruitless_ = 0;   // probes that were followed by no progress; it sets the backoff
  uint8_t answered_ = 0;    // of those, since we began to wait
};

}  // namespace netshm::net
