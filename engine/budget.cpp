#include "engine/budget.hpp"

#include "engine/engine.hpp"

namespace netshm {
namespace {

// Busy channels get this, for as long as all such windows stay within half of the cap.
constexpr int64_t kLargeWindow = 512 * kKiB;
constexpr int64_t kMostDebt = 4 * kMiB;
// No correct sender is this far beyond its credit, or this late to hold its payloads back.
constexpr int64_t kTolerance = 4 * kLargeWindow;

}  // namespace

void Budget::note_held(Channel& channel, size_t size) {
  Channel::Allowance& allowance = channel.allowance;
  if (!allowance.headers_only || size <= kTinyPayload) return;
  allowance.defiant_bytes += size;
  if (allowance.defiant_bytes > kTolerance) throw Violation("payloads in place of headers");
}

void Budget::audit(Channel& channel) {
  if (channel.allowance.spent > kTolerance) {
    return channel.abort(FI_EIO, "it broke the protocol: requests without credit");
  }
  review(channel);
}

void Budget::review(Channel& channel) {
  Channel::Allowance& allowance = channel.allowance;
  const bool withhold = engine_.matchmaker.held_messages() >= limits::kUnexpected ||
                        allowance.debt > kMostDebt || engine_.reporter.rx_crowded();
  if (!withhold && allowance.spent * 2 >= allowance.window) {
    allowance.unsent_grant += std::exchange(allowance.spent, 0);
    allowance.untold = true;
    if (allowance.window < kLargeWindow && promised_ + kLargeWindow <= byte_cap_ / 2) {
      allowance.unsent_grant += kLargeWindow - std::exchange(allowance.window, kLargeWindow);
      promised_ += kLargeWindow;
    }
  }

  // A sender's last message may overdraw its window.
  const size_t held = engine_.matchmaker.held_bytes();
  const bool full = held > 0 && held + promised_ + kInitialCredit + kLongestPayload > byte_cap_;
  if (full != allowance.headers_only) {
    allowance.headers_only = full;
    allowance.defiant_bytes = 0;
    allowance.untold = true;
  }

  if (allowance.untold) engine_.sender.schedule(channel);
  if (!withhold && !full) {
    channel.allowance_hook.unlink();
  } else if (!channel.allowance_hook.is_linked()) {
    constrained_.push_back(channel);
    engine_.stir();
  }
}

void Budget::relax() {
  for (auto next = constrained_.begin(); next != constrained_.end();) review(*next++);
}

void Budget::reset(Channel& channel) {
  if (channel.allowance.window == kLargeWindow) promised_ -= kLargeWindow;
  channel.allowance = {};
  channel.allowance_hook.unlink();
}

}  // namespace netshm
