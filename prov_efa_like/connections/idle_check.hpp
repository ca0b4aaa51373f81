#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/clock.hpp"

namespace netshm::net {

/// Finds out whether a peer lives that nothing waits for, in steps that Channel::check_idle drives.
///
/// A host sends too few ICMP errors for many dead clients, but refuses each TCP call. That refusal
/// may be a firewall's, so it counts only beside a long silence: a second for a client, and the
/// peer timeout for any other. A client whose host is silent too is given up after that timeout.
class IdleCheck {
 public:
  enum class Step { none, probe, probe_and_dial, refused, timed_out };

  /// A `timeout` of zero means never.
  Step next(bool is_client, Time heard_at, Duration timeout, Time now) {
    const Duration patience = is_client ? kPatienceWithClient : timeout;
    if (heard_at >= began_at_) *this = {};
    if (patience == 0s || now - heard_at < patience || now < next_at_) return Step::none;
    if (rounds_ == 0) began_at_ = now;
    const Duration waited = now - began_at_;
    if (rounds_ >= kLeastRounds) {
      if (is_refused_ && waited >= patience / 4 * 3) return Step::refused;
      if (is_client && timeout > 0s && probed_for_ >= timeout) return Step::timed_out;
    }
    rounds_ += rounds_ < kLeastRounds;
    probed_for_ = waited;
    next_at_ = now + std::max(patience / 4, waited / 2);
    return rounds_ > 1 && !is_refused_ ? Step::probe_and_dial : Step::probe;
  }

  void on_tcp_refused() { is_refused_ = true; }

 private:
  static constexpr Duration kPatienceWithClient = 1s;
  static constexpr uint8_t kLeastRounds = 3;  // of two probes each, so that loss alone ends nothing

  Time began_at_;
  Time next_at_;
  Duration probed_for_{};  // from the first round to the last
  uint8_t rounds_ = 0;
  bool is_refused_ = false;
};

}  // namespace netshm::net
