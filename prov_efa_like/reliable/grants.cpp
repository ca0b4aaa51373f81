#include "prov_efa_like/reliable/grants.hpp"

namespace netshm::net {

// Room for a sender to go on with two more bursts while the first is acknowledged.
constexpr size_t kEfficientWindow = 192 * kKiB;
constexpr Duration kLongestPauseInTurn = 500us;

ReceiverGrants::ReceiverGrants(size_t bytes)
    : bytes_(bytes), seats_(std::max<size_t>(bytes / kEfficientWindow, 1)) {
  divide();
}

void ReceiverGrants::divide() {
  const auto share = [this](size_t parties) {
    return std::clamp(bytes_ / std::max<size_t>(parties, 1), PacketHeader::kWindowUnit,
                      kStreamWindow);
  };
  seated_window_ = share(seated_count_);
  passing_window_ = share(seated_count_ + waiting_count_ + 1);
}

void ReceiverGrants::leave(Party& party) {
  if (!party.hook_.is_linked()) return;
  party.hook_.unlink();
  --(std::exchange(party.seated_, false) ? seated_count_ : waiting_count_);
  if (waiting_count_ > 0) deadline_ = kAtOnce;
  divide();
}

bool ReceiverGrants::review(Party& party, bool has_backlog, Time now) {
  const bool waits = party.hook_.is_linked() && !party.seated_;
  if (waits && has_backlog) return false;  // these were on their way already
  leave(party);
  if (has_backlog) {
    // Only one who has had to wait needs to hear of its seat.
    party.used_ = 0;
    party.seated_ = waiting_count_ == 0 && seated_count_ < seats_;
    (party.seated_ ? seated_ : waiting_).push_back(party);
    ++(party.seated_ ? seated_count_ : waiting_count_);
    divide();
  }
  if (waiting_count_ > 0) rotate(now);
  return has_backlog && !party.seated_;
}

void ReceiverGrants::on_request(Party& party, Time now) {
  if (party.seated_) return party.on_turn();
  if (party.hook_.is_linked()) return;
  waiting_.push_back(party);
  ++waiting_count_;
  divide();
  rotate(now);
}

void ReceiverGrants::rotate(Time now) {
  for (auto next = seated_.begin(); next != seated_.end() && waiting_count_ > 0;) {
    Party& party = *next++;
    if (now - party.active_at_ >= kLongestPauseInTurn) leave(party);
  }
  while (waiting_count_ > 0 && seated_count_ < seats_) {
    Party& party = waiting_.front();
    waiting_.pop_front();
    --waiting_count_;
    seated_.push_back(party);
    ++seated_count_;
    party.seated_ = true;
    party.used_ = 0;
    party.active_at_ = now;
    divide();
    party.on_turn();
  }
  deadline_ = waiting_count_ > 0 ? now + kLongestPauseInTurn : kNever;
}

}  // namespace netshm::net
