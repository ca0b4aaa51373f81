#pragma once

#include <array>

#include "core/base/bytes.hpp"
#include "core/base/timed_choice.hpp"

namespace netshm::net {

/// Whether a burst of some size leaves sooner in datagrams or over TCP, on one device.
///
/// A short one is always cheaper in datagrams, and one that would take two calls over TCP. Between
/// those it depends on the offloads of the NIC, which a container's own interface does not show. So
/// we time the system calls of both kinds.
class SendCosts {
 public:
  static constexpr size_t kShortestOverTcp = 8 * kKiB;

  /// It says yes while TCP's cost is unknown.
  bool favours_tcp(size_t size) const {
    return is_timed(size) ? choices_[class_of(size)].favours_second(kShareOfReceiver)
                          : size >= kLongestInDatagrams;
  }
  /// For a sender that has both.
  bool chooses_tcp(size_t size) const {
    return is_timed(size) ? choices_[class_of(size)].chooses_second(kShareOfReceiver)
                          : favours_tcp(size);
  }
  void on_sent(bool over_tcp, size_t size, Duration time) {
    if (!is_timed(size)) return;
    TimedChoice& choice = choices_[class_of(size)];
    choice.on_timed(over_tcp, size, time);
    choice.next();
  }

 private:
  static constexpr size_t kLongestInDatagrams = 7 * kShortestOverTcp;
  // TCP's acknowledgement costs the receiver time too, which we cannot time.
  static constexpr float kShareOfReceiver = 1.25F;

  static bool is_timed(size_t size) {
    return size >= kShortestOverTcp && size < kLongestInDatagrams;
  }
  static size_t class_of(size_t size) { return size / kShortestOverTcp - 1; }

  std::array<TimedChoice, kLongestInDatagrams / kShortestOverTcp - 1> choices_{};
};

}  // namespace netshm::net
