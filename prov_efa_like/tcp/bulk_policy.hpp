// Whether a subflow's long bursts should take TCP.
//
// TCP gains where the hosts are the limit: on a path that is short, fast and clean. Elsewhere
// datagrams fill the link too, keep its queue short, and repair a loss sooner. So a subflow earns a
// link by sending bulk on such a path, and gives it up when the kernel finds the path otherwise.
#pragma once

#include "prov_efa_like/device/tcp_port.hpp"
#include "prov_efa_like/reliable/path_state.hpp"

namespace netshm::net {

class BulkPolicy {
 public:
  /// So many bytes have left in datagrams, though TCP would have been cheaper. Returns whether it
  /// is time to ask for a link.
  bool on_datagrams(size_t bytes, const PathState& path, Time now) {
    const RoundTrip& time = path.round_trip;
    const bool suits = time.base() <= kLongestPath &&
                       path.congestion_window() >= bytes_in(time.network(), kSlowestLink);
    const bool has_lost = std::exchange(lost_at_, path.lost_at()) != path.lost_at();
    const bool has_rested = now - std::exchange(earned_at_, now) > kLongestRest;
    if (has_lost || has_rested) earned_ = 0;
    // Just after a cut of the window a fast link looks slow too, so the majority decides.
    earned_ = suits ? earned_ + bytes : earned_ - std::min(earned_, bytes);
    if (now < retry_at_ || earned_ < (path.is_clean(now) ? kPrice : kPriceAfterLoss)) return false;
    earned_ = 0;
    return true;
  }

  /// We have asked for a link, and do not ask again at once if none comes.
  void on_request(Time now) { retry_at_ = now + kFirstPause; }
  /// Bulk begins to take a link, which may have been used before.
  void start(const TcpSocket::Condition& latest) {
    seen_ = latest;
    allowance_ = kFirstAllowance;
    slow_reviews_ = 0;
  }
  /// Whether it is time for suits(). That takes a system call.
  bool review_is_due(Time now) {
    if (now < review_at_) return false;
    review_at_ = now + kReviewPeriod;
    return true;
  }
  bool suits(const TcpSocket::Condition& latest) {
    const uint32_t segments = latest.segments - seen_.segments;
    const auto losses = static_cast<int32_t>(latest.losses - seen_.losses);
    seen_ = latest;
    allowance_ = std::min(allowance_ + segments, kLargestAllowance) - losses * kSegmentsPerLoss;
    if (allowance_ == kLargestAllowance) failures_ = 0;
    const bool slow = latest.round_trip > kLongestQueue && latest.rate < kSlowestLink;
    slow_reviews_ = slow ? slow_reviews_ + 1 : 0;
    return allowance_ >= 0 && slow_reviews_ < kSlowReviewsInARow;
  }
  /// TCP has not connected, has stalled, or does not suit. Each time, the next try comes later.
  void on_failure(Time now) {
    retry_at_ = now + kFirstPause * (1 << 2 * failures_);
    failures_ += failures_ < kMostFailures;
    earned_ = 0;
  }

 private:
  static constexpr Duration kLongestPath = 500us;
  static constexpr Rate kSlowestLink = 0.5;  // 4 Gbit/s
  static constexpr size_t kPrice = 512 * kKiB;
  static constexpr size_t kPriceAfterLoss = 8 * kMiB;
  static constexpr Duration kLongestRest = 1s;

  static constexpr Duration kReviewPeriod = 2ms;
  static constexpr Duration kLongestQueue = 500us;
  static constexpr uint8_t kSlowReviewsInARow = 8;
  // Each segment earns one, and a loss costs this much.
  static constexpr int64_t kSegmentsPerLoss = 8192;
  static constexpr int64_t kFirstAllowance = kSegmentsPerLoss;
  static constexpr int64_t kLargestAllowance = 64 * kSegmentsPerLoss;
  static constexpr Duration kFirstPause = 250ms;
  static constexpr uint8_t kMostFailures = 4;  // for a pause of 64 s

  size_t earned_ = 0;
  Time earned_at_;
  Time lost_at_;
  Time retry_at_;
  Time review_at_;
  TcpSocket::Condition seen_;
  int64_t allowance_ = kFirstAllowance;
  uint8_t slow_reviews_ = 0;
  uint8_t failures_ = 0;
};

}  // namespace netshm::net
