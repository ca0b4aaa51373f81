#include "prov_efa_like/reliable/grants.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {

// Room for a sender to go on with two more bursts while the first is acknowledged.
constexpr size_t kEfficientWindow = 192 * kKiB;
constexpr size_t kLargestWindow = 4 * kMiB;
constexpr Duration kLongestPause = kLongestPathWithGrants + 100us;  // of one who holds a grant

ReceiverGrants::ReceiverGrants(size_t bytes)
    : bytes_(bytes), most_grants_(std::max<size_t>(bytes / kEfficientWindow, 1)) {
  divide();
}

void ReceiverGrants::divide() {
  NETSHM_ASSERT(granted_count_ <= most_grants_);
  const auto share = [this](size_t senders) {
    return std::clamp(bytes_ / std::max<size_t>(senders, 1), PacketHeader::kWindowUnit,
                      kLargestWindow);
  };
  granted_window_ = share(granted_count_);
  ungranted_window_ = share(granted_count_ + waiting_count_ + 1);
}

void ReceiverGrants::leave(Sender& sender) {
  if (!sender.hook_.is_linked()) return;
  sender.hook_.unlink();
  --(std::exchange(sender.granted_, false) ? granted_count_ : waiting_count_);
  if (waiting_count_ > 0) deadline_ = kAtOnce;
  divide();
}

bool ReceiverGrants::review(Sender& sender, bool wants_grant, Time now) {
  const bool waits = sender.hook_.is_linked() && !sender.granted_;
  if (waits && wants_grant) return false;  // these were on their way already
  leave(sender);
  if (wants_grant) {
    // Only one who has had to wait needs to hear of its grant.
    sender.used_ = 0;
    sender.granted_ = waiting_count_ == 0 && granted_count_ < most_grants_;
    (sender.granted_ ? granted_ : waiting_).push_back(sender);
    ++(sender.granted_ ? granted_count_ : waiting_count_);
    divide();
  }
  if (waiting_count_ > 0) rotate(now);
  return wants_grant && !sender.granted_;
}

void ReceiverGrants::on_request(Sender& sender, Time now) {
  if (sender.granted_) return sender.on_granted();
  if (sender.hook_.is_linked()) return;
  waiting_.push_back(sender);
  ++waiting_count_;
  divide();
  rotate(now);
}

void ReceiverGrants::rotate(Time now) {
  for (auto next = granted_.begin(); next != granted_.end() && waiting_count_ > 0;) {
    Sender& sender = *next++;
    if (now - sender.active_at_ >= kLongestPause) leave(sender);
  }
  while (waiting_count_ > 0 && granted_count_ < most_grants_) {
    Sender& sender = waiting_.front();
    waiting_.pop_front();
    --waiting_count_;
    granted_.push_back(sender);
    ++granted_count_;
    sender.granted_ = true;
    sender.used_ = 0;
    sender.active_at_ = now;
    divide();
    sender.on_granted();
  }
  deadline_ = waiting_count_ > 0 ? now + kLongestPause : kNever;
}

}  // namespace netshm::net
