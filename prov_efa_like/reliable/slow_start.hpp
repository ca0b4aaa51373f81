#pragma once

#include "prov_efa_like/reliable/congestion_window.hpp"

namespace netshm::net {

/// Ends the first slow start before it overflows a shallow queue, like HyStart's packet trains.
/// Delay and loss would tell us a round trip late, when the window has doubled again. But packets
/// that wait in a queue together leave it at the link's rate, and so the first burst already shows
/// which window will fill the path.
class SlowStartLimit {
 public:
  /// For each sample of the queue in slow start. Returns whether it has cut the window.
  bool ends(CongestionWindow& window, const Acked& ack, const Conditions& path) {
    measure(ack, path.round_trip);
    // A path that holds less than the first burst shows its queue at once, and DelayControl cuts.
    if (full_window_ < Pacer::kFirstBurst || window.bytes() < full_window_) return false;
    // Going below the full window empties the queue. If we have joined other flows, we would
    // otherwise go on taking their queue for a part of the path, and squeeze them.
    window.cut_to(full_window_ / 4 * 3, path);
    return true;
  }

 private:
  /// A *train* is a run of packets that kept the link busy. The longest gives the best measure.
  void measure(const Acked& ack, const RoundTrip& path) {
    const Time left_queue = ack.sent + path.queue();
    if (ack.sent - std::exchange(last_sent_, ack.sent) > path.queue()) {
      train_ = {left_queue, left_queue};  // the link may have been idle before this packet
      return;
    }
    train_.bytes += ack.bytes;
    train_.longest_gap = std::max(train_.longest_gap, left_queue - train_.end);
    train_.end = left_queue;
    const Duration time = train_.end - train_.start;
    // If one gap is most of its time, the link has stalled, which says nothing of its rate.
    if (time <= longest_train_ || 3 * train_.longest_gap > 2 * time) return;
    longest_train_ = time;
    const Rate link = static_cast<double>(train_.bytes) / static_cast<double>(time / 1ns);
    full_window_ = bytes_in(path.base() + path.in_hosts(), link);
  }

  Time last_sent_;
  struct {
    Time start, end;
    size_t bytes = 0;
    Duration longest_gap{};
  } train_;
  Duration longest_train_ = 1ms;  // a shorter one would measure the hosts' jitter
  size_t full_window_ = 0;
};

}  // namespace netshm::net
