#pragma once

#include <utility>

#include "core/base/clock.hpp"
#include "core/base/list.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

/// Divides what a device can buffer among those who send to it, so that many senders into one
/// receiver neither lose packets nor starve each other.
///
/// Equal shares of a small buffer would be too small to be efficient: each would cost its sender a
/// wake-up and both sides a system call. So only a few of the senders with a backlog hold a grant,
/// which is a large window for the next 1 MiB. The others wait in line, with a window of zero. A
/// sender that has little to send needs no grant.
class ReceiverGrants {
 public:
  class Sender {
   public:
    /// Its window has opened, and it must be told.
    virtual void on_granted() = 0;

   protected:
    ~Sender() = default;

   private:
    friend class ReceiverGrants;
    Hook hook_;  // linked while it holds a grant or waits for one
    Time active_at_;
    uint32_t used_ = 0;
    bool granted_ = false;
  };

  explicit ReceiverGrants(size_t bytes);

  /// `bytes` have come from the sender. Returns whether it must be told to wait.
  bool on_data(Sender& sender, size_t bytes, bool wants_grant, Time now) {
    if (!wants_grant && !sender.hook_.is_linked()) return false;
    sender.active_at_ = now;
    sender.used_ += static_cast<uint32_t>(bytes);
    if (sender.granted_ && wants_grant && sender.used_ < kGrant) return false;
    return review(sender, wants_grant, now);
  }
  /// The sender has a backlog, and sends none of it until it has a grant.
  void on_request(Sender& sender, Time now);
  void leave(Sender& sender);

  size_t window(const Sender& sender) const {
    if (!sender.hook_.is_linked()) return ungranted_window_;
    return sender.granted_ ? granted_window_ : 0;
  }
  bool would_wait(const Sender& sender) const {
    return waiting_count_ > 0 && !sender.hook_.is_linked();
  }
  /// For a sender that is yet to come.
  size_t first_window() const { return ungranted_window_; }

  /// When rotate() is due.
  Time deadline() const { return deadline_; }
  /// Passes the grants of those who have fallen silent to those who wait.
  void rotate(Time now);

 private:
  static constexpr size_t kGrant = kMiB;

  bool review(Sender& sender, bool wants_grant, Time now);
  void divide();

  const size_t bytes_;
  const size_t most_grants_;
  List<Sender, &Sender::hook_> granted_, waiting_;
  size_t granted_count_ = 0;
  size_t waiting_count_ = 0;
  size_t granted_window_ = 0;
  size_t ungranted_window_ = 0;
  Time deadline_ = kNever;
};

/// On a longer path a sender asks for no grants: each change of hands would idle it for a round
/// trip, and its bytes are in the network rather than in the receiver's buffer.
constexpr Duration kLongestPathWithGrants = 400us;

}  // namespace netshm::net
