#pragma once

#include <utility>

#include "core/clock.hpp"
#include "core/list.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

/// Divides what a device can buffer among those who send to it, so that many senders into one
/// receiver neither lose packets nor starve each other.
///
/// Equal shares of a small buffer would be too small to be efficient: each would cost its sender a
/// wake-up and both sides a system call. So senders that have a backlog take turns. A few are
/// seated, and have large windows. The others have none, and no timers running, until theirs comes.
/// One that has little to send needs no turn.
class ReceiverGrants {
 public:
  /// One sender.
  class Party {
   public:
    /// Its window has opened, and it must be told.
    virtual void on_turn() = 0;

   protected:
    ~Party() = default;

   private:
    friend class ReceiverGrants;
    Hook hook_;
    bool seated_ = false;
    size_t used_ = 0;
    Time active_at_;
  };

  explicit ReceiverGrants(size_t bytes);

  /// `bytes` have come from the party. Returns whether it must be told to wait.
  bool on_data(Party& party, size_t bytes, bool has_backlog, Time now) {
    if (!has_backlog && !party.hook_.is_linked()) return false;
    party.active_at_ = now;
    party.used_ += bytes;
    if (party.seated_ && has_backlog && party.used_ < kTurn) return false;
    return review(party, has_backlog, now);
  }
  /// The party has a backlog, and sends none of it until it is told to.
  void on_request(Party& party, Time now);
  void leave(Party& party);

  size_t window(const Party& party) const {
    if (!party.hook_.is_linked()) return passing_window_;
    return party.seated_ ? seated_window_ : 0;
  }
  bool would_wait(const Party& party) const {
    return waiting_count_ > 0 && !party.hook_.is_linked();
  }
  /// For a sender that is yet to come.
  size_t first_window() const { return passing_window_; }

  /// When rotate() is due.
  Time deadline() const { return deadline_; }
  /// Gives the seats of those who have fallen silent to those who wait.
  void rotate(Time now);

 private:
  static constexpr size_t kTurn = kMiB;

  bool review(Party& party, bool has_backlog, Time now);
  void divide();

  const size_t bytes_;
  const size_t seats_;
  List<Party, &Party::hook_> seated_, waiting_;
  size_t seated_count_ = 0;
  size_t waiting_count_ = 0;
  size_t seated_window_ = 0;
  size_t passing_window_ = 0;
  Time deadline_ = kNever;
};

}  // namespace netshm::net
