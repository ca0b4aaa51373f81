#include "engine/credit_pool.hpp"

namespace netshm {
namespace {

constexpr int64_t kFirstWindow = 64 * kKiB;
constexpr int64_t kLargestWindow = 256 * kMiB;
// A new peer gets at most 1/64 of the free credit, and a busy peer half of it.
constexpr int64_t kFirstShare = 64;
// Unexpected messages that take this share of their limit count as a backlog.
constexpr int64_t kBacklogShare = 16;
constexpr int64_t kMostDebt = 4 * kMiB;
// With so many unexpected messages in all, the peers that have a backlog wait. One that has none
// never does, and one with a small backlog only as the total nears twice this number.
constexpr int64_t kUsualBacklog = 131072;
constexpr int64_t kSmallBacklogShare = 64;
constexpr int kAccountsPerPoll = 8;

Credit at_least_zero(Credit credit) {
  return {std::max<int64_t>(credit.requests, 0), std::max<int64_t>(credit.bytes, 0)};
}

}  // namespace

/// How many more unexpected messages the peer may leave here. It may be negative.
int64_t CreditPool::room_for_backlog(const Account& account) const {
  const auto total = static_cast<int64_t>(held_.count());
  const int64_t own = account.peer_.unexpected;
  const int64_t allowed = std::max({kLeastRequestWindow / kHeaderCost, account.allowance_,
                                    (2 * kUsualBacklog - total) / kSmallBacklogShare});
  // A peer has at most as much as is left, so even at the limit it leaves room for others.
  return std::min(std::max(kUsualBacklog - total, allowed - own),
                  int64_t{limits::kUnexpected} - total - own);
}

bool CreditPool::must_withhold(const Account& account) const {
  return room_for_backlog(account) <= 0 || account.responder_.debt() > kMostDebt ||
         completions_.rx_crowded();
}

void CreditPool::warn_of_withholding(const Account& account) {
  if (completions_.rx_crowded()) {
    crowding_warning_.warn(
        "the limit on unread completions is reached: senders wait; read the completion queue more "
        "often");
  } else if (held_.count() + account.peer_.unexpected >= limits::kUnexpected) {
    full_warning_.warn(
        "the final limit on unexpected messages is reached: with {} of them, their sender waits; "
        "post receives sooner",
        held_.count());
  } else if (room_for_backlog(account) <= 0) {
    backlog_warning_.warn(
        "the limit on unexpected messages is reached: with {} of them, their sender waits; post "
        "receives sooner",
        held_.count());
  }
}

/// Only half of the byte limit is granted. The rest is for the payloads of peers without credit.
Credit CreditPool::capacity() const {
  return {kHeaderCost * (kUsualBacklog - int64_t(held_.count())),
          std::min(byte_limit_ / 2, unheld())};
}

int64_t CreditPool::bulk_credit_for(const Account& account) const {
  const auto wanted = static_cast<int64_t>(account.responder_.writer.channel.bulk_window);
  if (wanted == 0 || int64_t(held_.bytes()) >= byte_limit_ / kBacklogShare) return 0;
  const int64_t spare = capacity().bytes / 2 - reserved_.bytes + account.reserved_.bytes;
  return std::clamp<int64_t>(spare / 2, 0, wanted);
}

void CreditPool::on_single_copy(Account& account) {
  if (bulk_credit_for(account) > account.unspent().bytes) review(account, Occasion::spending);
}

/// Records that the peer has `unspent` credit, out of this window.
void CreditPool::reserve(Account& account, Credit unspent, Credit window) {
  reserved_ += at_least_zero(unspent) - account.reserved_;
  account.reserved_ = at_least_zero(unspent);
  account.half_ = {window.requests / 2, window.bytes / 2};
  account.above_half_ = unspent - account.half_;
  NETSHM_ASSERT(reserved_.requests >= 0 && reserved_.bytes >= 0);
}

/// Chooses the peer's window anew, and grants what fills it up.
void CreditPool::review(Account& account, Occasion occasion) {
  Channel& channel = account.responder_.writer.channel;
  const bool busy = occasion != Occasion::opening;
  const Credit left = account.unspent();
  account.overdraft_ -= std::min<int64_t>(left.bytes, 0);
  if (account.overdraft_ > kMostOverdraft || left.requests < -2 * kMostOverdraft) {
    return channel.abort(FI_EIO, "it broke the protocol: requests without credit");
  }

  const Credit capacity = this->capacity();
  const Credit free = capacity - reserved_ + account.reserved_;
  const auto path_window = static_cast<int64_t>(channel.credit_window);
  const int64_t wanted =
      busy ? std::clamp(path_window, kFirstWindow, kLargestWindow) : kFirstWindow;
  const int64_t share = busy ? 2 : kFirstShare;
  const bool withhold = must_withhold(account);
  if (account.peer_.unexpected < account.allowance_ / 4) account.allowance_ = 0;
  // Beyond the usual backlog nothing is free, and a busy peer gets half of its own room.
  const int64_t requests = capacity.requests > 0 || !busy
                               ? free.requests / share
                               : kHeaderCost * room_for_backlog(account) / 2;
  const Credit window{
      withhold ? 0 : std::clamp(requests, kLeastRequestWindow, wanted),
      std::clamp<int64_t>(free.bytes / share, 0, wanted) + bulk_credit_for(account)};

  const Credit grant =
      at_least_zero({withhold ? 0 : window.requests - left.requests, window.bytes - left.bytes});
  const bool news = grant != Credit{} || window.bytes / 2 != account.half_.bytes;
  reserve(account, left + grant, window);
  if (news || occasion == Occasion::shortage) account.responder_.grant(grant, window.bytes, false);

  account.idle_hook_.unlink();
  const auto crowded_out = [](int64_t got, int64_t pool) {
    return got < kFirstWindow && pool / 4 >= kFirstWindow;
  };
  if (busy && (crowded_out(window.bytes, capacity.bytes) ||
               (!withhold && crowded_out(window.requests, capacity.requests)))) {
    recall_longest_idle();
  }
  by_idleness_.push_back(account);

  if (!withhold) return account.withheld_hook_.unlink();
  if (!account.withheld_hook_.is_linked()) {
    withheld_.push_back(account);
    account.backlog_at_keepalive_ = INT64_MAX;
    warn_of_withholding(account);
  }
  account.responder_.writer.schedule();  // so that the context notices that it has work pending
}

void CreditPool::recall_longest_idle() {
  if (by_idleness_.empty()) return;
  Account& account = by_idleness_.front();
  by_idleness_.pop_front();
  reserve(account, account.unspent(), {kLeastRequestWindow, 0});
  account.responder_.grant({}, 0, true);
}

void CreditPool::on_refund(Account& account, Credit refund) {
  const Credit left = account.unspent();
  if (refund.requests > at_least_zero(left).requests || refund.bytes > at_least_zero(left).bytes) {
    throw Violation("a refund of more credit than there was");
  }
  reserve(account, left - refund, account.half_ + account.half_);
  // The refund may have crossed a new grant. The peer then waits for that window to be filled up.
  if (account.above_half_.requests <= 0 || account.above_half_.bytes < 0)
    review(account, Occasion::spending);
}

void CreditPool::resume(bool all) {
  decltype(withheld_) still;
  for (int looks = 0; !withheld_.empty() && (all || looks < kAccountsPerPoll); ++looks) {
    Account& account = withheld_.front();
    withheld_.pop_front();
    must_withhold(account) ? still.push_back(account) : review(account, Occasion::spending);
  }
  withheld_.splice(withheld_.end(), still);
}

void CreditPool::on_keepalive(bool is_awaited) {
  for (Account& account : withheld_) {
    const int64_t backlog = account.peer_.unexpected;
    const bool is_stuck = std::exchange(account.backlog_at_keepalive_, backlog) <= backlog;
    if (!is_awaited || !is_stuck || room_for_backlog(account) > 0) continue;
    account.allowance_ = 2 * backlog;
  }
}

void CreditPool::close(Account& account) {
  reserve(account, {}, {});
  account.overdraft_ = 0;
  account.idle_hook_.unlink();
  account.withheld_hook_.unlink();
}

}  // namespace netshm
