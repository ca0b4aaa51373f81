#include "prov_efa_like/reliable/liveness.hpp"

namespace netshm::net {
namespace {

constexpr Duration kLongestBackoff = 200ms;
constexpr Duration kLatestTimer = 50ms;  // a running process looks at its timers no later than this
constexpr unsigned kBackoffForSignOfLife = 8;
// However short the timeout is, chance alone must not end a connection.
constexpr unsigned kProbesBeforeDead = 6;
constexpr unsigned kAnswersBeforeStuck = 12;

void count_up(uint8_t& count) { count += count < UINT8_MAX; }

}  // namespace

Duration Liveness::backoff(unsigned attempts) const {
  const Duration longest =
      timeout_ > 0s ? std::min(kLongestBackoff, timeout_ / 16) : kLongestBackoff;
  const Duration first = round_trip_.probe_timeout();
  return std::max(first, std::min(first * (1 << std::min(attempts, 16U)), longest));
}

Duration Liveness::delay(Wait wait) const {
  return backoff(wait == Wait::for_ack ? fruitless_ : kBackoffForSignOfLife + unanswered_);
}

void Liveness::restart(Wait wait, Time now) {
  waiting_since_ = now;
  silence_ = stall_ = Patience(now);
  answered_ = 0;
  probe_at_ = now + delay(wait);
}

void Liveness::on_sent(bool long_burst, Time now) {
  if (probe_at_ == kNever) return restart(Wait::for_ack, now);
  const Time due = now + delay(Wait::for_ack);
  probe_at_ = fruitless_ == 0 && long_burst ? due : std::min(probe_at_, due);
}

Liveness::Health Liveness::on_timer(Wait wait, Time now) {
  const Duration period = backoff(UINT8_MAX) + kLatestTimer;
  const Duration silence = silence_.waited(now, period);
  const Duration stall = stall_.waited(now, period);
  if (unanswered_ == 0) count_up(answered_);
  if (timeout_ > 0s && silence >= timeout_ && unanswered_ >= kProbesBeforeDead) return Health::dead;
  if (timeout_ > 0s && stall >= timeout_ && answered_ >= kAnswersBeforeStuck) return Health::stuck;
  if (wait == Wait::for_ack) count_up(fruitless_);
  probe_at_ = now + delay(wait);
  count_up(unanswered_);
  return unanswered_ > 1 ? Health::unanswered : Health::fine;
}

}  // namespace netshm::net
