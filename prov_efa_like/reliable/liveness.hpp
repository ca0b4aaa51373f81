#pragma once

#include "prov_efa_like/reliable/retry_pacer.hpp"
#include "prov_efa_like/reliable/round_trip.hpp"

namespace netshm::net {

/// When to probe a peer that we wait for, and when to give it up. Probes back off from one round
/// trip to 200 ms, and further if many peers are silent. Only time in which this process ran counts
/// towards the timeout.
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
  void restart(Wait wait, Time now) {
    waiting_since_ = now;
    silence_ = stall_ = Patience(now);
    answered_ = 0;
    pause_ = {};
    probe_at_ = now + delay(wait);
  }
  void stop() { probe_at_ = kNever; }
  /// Data has left. The wait for a long burst, or for a `late_ack`, starts with the last packet.
  /// But a trickle of messages into a dead path must not put the probe off for long.
  void on_sent(bool long_burst, bool late_ack, Time now) {
    late_ack_ = late_ack;
    if (probe_at_ == kNever) return restart(Wait::for_ack, now);
    const Time due = now + delay(Wait::for_ack);
    const bool starts_anew = long_burst || (late_ack && waited(now) < 8 * kLateAckDelay);
    probe_at_ = fruitless_ == 0 && starts_anew ? due : std::min(probe_at_, due);
  }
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

  /// The peer is said to be dead. Its probes are prompt for a while, to confirm or disprove that.
  void hurry(Time now) {
    hurried_until_ = now + kTimeOfHurry;
    if (probe_at_ != kNever) probe_at_ = std::min(probe_at_, now + kPauseInHurry);
  }

  Time probe_due() const { return probe_at_; }
  /// The probe is due. Unless the peer is given up, one must be sent.
  Health on_timer(Wait wait, RetryPacer& pacer, Time now) {
    const Duration period = std::max(backoff(UINT8_MAX), pause_) + kLatestTimer;
    const Duration silence = silence_.waited(now, period);
    const Duration stall = stall_.waited(now, period);
    if (unanswered_ == 0) count_up(answered_);
    if (timeout_ > 0s && silence >= timeout_ && unanswered_ >= kProbesBeforeDead)
      return Health::dead;
    if (timeout_ > 0s && stall >= timeout_ && answered_ >= kAnswersBeforeStuck)
      return Health::stuck;
    if (wait == Wait::for_ack) count_up(fruitless_);
    // Data must not wait much longer than the outage has lasted.
    const Duration bearable = wait == Wait::for_ack ? silence / 2 : Duration::max();
    pause_ = now < hurried_until_ ? std::min(delay(wait), kPauseInHurry)
                                  : pacer.pause(delay(wait), now, bearable);
    probe_at_ = now + pause_;
    count_up(unanswered_);
    return unanswered_ > 1 ? Health::unanswered : Health::fine;
  }
  /// Since we began to wait, or last made progress.
  Duration waited(Time now) const { return now - waiting_since_; }
  /// Of that, the time without a word from the peer, up to the last probe.
  Duration silence() const { return silence_.waited(); }
  unsigned unanswered() const { return unanswered_; }
  /// How long to wait after so many packets that got no answer.
  Duration backoff(unsigned attempts) const {
    const Duration longest =
        timeout_ > 0s ? std::min(kLongestBackoff, timeout_ / 16) : kLongestBackoff;
    const Duration first = round_trip_.probe_timeout();
    return std::max(first, std::min(first * (1 << std::min(attempts, 16U)), longest));
  }

 private:
  static constexpr Duration kLongestBackoff = 200ms;
  static constexpr Duration kLatestTimer =
      50ms;  // a running process looks at its timers no later than this
  static constexpr Duration kPauseInHurry = 100ms;
  static constexpr Duration kTimeOfHurry = 1500ms;  // a host may send one ICMP error in a second
  static constexpr unsigned kBackoffForSignOfLife = 8;
  // However short the timeout is, chance alone must not end a connection.
  static constexpr unsigned kProbesBeforeDead = 6;
  static constexpr unsigned kAnswersBeforeStuck = 12;
  static void count_up(uint8_t& count) { count += count < UINT8_MAX; }
  static constexpr Duration kFreshSignOfLife = 100ms;

  Duration delay(Wait wait) const {
    if (wait == Wait::for_sign_of_life) return backoff(kBackoffForSignOfLife + unanswered_);
    return backoff(fruitless_) + (late_ack_ ? kLateAckDelay : 0s);
  }

  const Duration timeout_;
  const RoundTrip& round_trip_;
  Time heard_at_;
  Time waiting_since_;
  Time probe_at_ = kNever;
  Time hurried_until_;
  Duration pause_{};  // since the last probe, as planned
  Patience silence_;
  Patience stall_;
  bool late_ack_ = false;
  uint8_t unanswered_ = 0;  // probes in a row
  uint8_t fruitless_ = 0;   // probes that were followed by no progress; it sets the backoff
  uint8_t answered_ = 0;    // probes that got a reply, since we began to wait
};

}  // namespace netshm::net
