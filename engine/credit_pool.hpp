#pragma once

#include "engine/responder.hpp"
#include "engine/unexpected.hpp"

namespace netshm {

/// The receiver's side of flow control. It bounds what peers can make a context hold.
///
/// Credit for eager bytes is a reservation: what is held and what is granted stay within the limit
/// together, however many peers come and go. A sender without such credit sends an RTS, so no
/// message blocks a later one. Each peer's window is a share of what is free, and is filled up when
/// half of it is spent. When idle peers hold so much that a busy one goes short, it is recalled.
///
/// A path may ask for a `bulk_window` on top. That is only for speed, so it comes out of the first
/// half of the capacity, and not while unexpected messages pile up.
///
/// Request credit is withheld only from a peer that has a backlog of unexpected messages here, when
/// the application reads no completions, or when the peer takes no responses. The sender's queue
/// then fills. A backlog is first held at a size that only slows a sender which is ahead of its
/// receiver. If the application takes none of it, and waits for some other message, that message
/// may be behind the backlog. So then the peer's *allowance* is doubled, again and again, up to
/// limits::kUnexpected.
class CreditPool {
 public:
  /// What one session's peer has been granted.
  class Account {
   public:
    Account(Responder& responder, const Peer& peer) : responder_(responder), peer_(peer) {}

   private:
    friend CreditPool;
    Credit unspent() const { return above_half_ + half_; }

    Credit above_half_;  // what may be spent before the next review
    Credit half_;        // of the window
    Credit reserved_;    // what was unspent at the last review
    int64_t overdraft_ = 0;
    int64_t allowance_ = 0;
    int64_t backlog_at_keepalive_ = INT64_MAX;  // since it has been withheld
    Responder& responder_;
    const Peer& peer_;
    Hook idle_hook_;
    Hook withheld_hook_;
  };

  CreditPool(const UnexpectedPool& held, const CompletionWriter& completions, size_t byte_limit)
      : held_(held), completions_(completions), byte_limit_(static_cast<int64_t>(byte_limit)) {}

  /// Makes the first grant.
  void open(Account& account) { review(account, Occasion::opening); }
  /// The channel is gone, or leads to another incarnation now.
  void close(Account& account);

  /// A request has arrived.
  [[gnu::always_inline]] void charge(Account& account, Credit cost) {
    bool due = (account.above_half_.requests -= cost.requests) <= 0;
    if (cost.bytes > 0) due |= (account.above_half_.bytes -= cost.bytes) <= 0;
    if (due) [[unlikely]]
      review(account, Occasion::spending);
  }
  /// The peer lacked the credit for an eager message, and waits for a credit frame.
  void on_shortage(Account& account) { review(account, Occasion::shortage); }
  /// A message has come by single copy, perhaps for lack of the credit to send it eager.
  void on_single_copy(Account& account);
  void on_refund(Account& account, Credit refund);

  /// Whether a payload may be held that no credit has paid for.
  bool has_room_for(size_t size) const { return footprint_of(size) <= unheld() - reserved_.bytes; }

  bool withholds() const { return !withheld_.empty(); }
  /// Grants what need no longer be withheld. To bound the time of a poll, it looks at only a few
  /// accounts in turn, unless it is asked for `all`.
  void resume(bool all);
  /// `is_awaited` is ReceiveQueue::is_awaited.
  void on_keepalive(bool is_awaited);

 private:
  enum class Occasion { opening, spending, shortage };

  int64_t unheld() const { return byte_limit_ - static_cast<int64_t>(held_.bytes()); }
  Credit capacity() const;
  int64_t bulk_credit_for(const Account& account) const;
  int64_t room_for_backlog(const Account& account) const;
  bool must_withhold(const Account& account) const;
  void warn_of_withholding(const Account& account);
  void reserve(Account& account, Credit unspent, Credit window);
  void review(Account& account, Occasion occasion);
  void recall_longest_idle();

  const UnexpectedPool& held_;
  const CompletionWriter& completions_;
  const int64_t byte_limit_;
  Credit reserved_;
  List<Account, &Account::idle_hook_> by_idleness_;  // those with credit to recall, longest first
  List<Account, &Account::withheld_hook_> withheld_;
  log::Limit backlog_warning_, full_warning_, crowding_warning_;
};

}  // namespace netshm
