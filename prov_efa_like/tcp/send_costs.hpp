#pragma once

#include <array>

#include "core/base/bytes.hpp"
#include "core/base/clock.hpp"

namespace netshm::net {

/// Whether a burst of some size leaves sooner in datagrams or over TCP, on one device.
///
/// A short one is always cheaper in datagrams, and one that would take two calls over TCP. Between
/// those it depends on the offloads of the NIC, which a container's own interface does not show. So
/// we time the system calls of both kinds, and now and then try the dearer one again.
class SendCosts {
 public:
  static constexpr size_t kShortestOverTcp = 8 * kKiB;

  /// It says yes while TCP's cost is unknown.
  bool favours_tcp(size_t size) const {
    if (size < kShortestOverTcp || size >= kLongestInDatagrams) return size >= kShortestOverTcp;
    const Class& known = class_of(size);
    return known.tcp == 0 || known.tcp * kShareOfReceiver < known.datagrams;
  }
  /// For a sender that has both.
  bool chooses_tcp(size_t size) const {
    if (size < kShortestOverTcp || size >= kLongestInDatagrams) return size >= kShortestOverTcp;
    const uint32_t sends = class_of(size).sends;
    // A few in a row, since the first finds the caches cold.
    const bool tries_other = sends % (sends < kSendsToLearn ? 4 * kTrial : kTrialPeriod) < kTrial;
    return favours_tcp(size) != tries_other;
  }
  void on_sent(bool over_tcp, size_t size, Duration time) {
    if (size < kShortestOverTcp || size >= kLongestInDatagrams) return;
    Class& known = classes_[size / kShortestOverTcp - 1];
    ++known.sends;
    float& cost = over_tcp ? known.tcp : known.datagrams;
    const float sample = static_cast<float>(time.count()) / static_cast<float>(size);
    // An interrupt or a page fault makes a sample too high, but nothing makes it too low.
    cost = cost == 0       ? sample
           : sample < cost ? (cost + sample) / 2
                           : std::min(sample, cost * 1.05F);
  }

 private:
  static constexpr size_t kLongestInDatagrams = 7 * kShortestOverTcp;
  // TCP's acknowledgement costs the receiver time too, which we cannot time.
  static constexpr float kShareOfReceiver = 1.25F;
  static constexpr uint32_t kTrial = 4;
  static constexpr uint32_t kSendsToLearn = 128;
  static constexpr uint32_t kTrialPeriod = 512;

  struct Class {
    float datagrams = 0;  // nanoseconds for a byte, or 0 if unknown
    float tcp = 0;
    uint32_t sends = 0;
  };

  const Class& class_of(size_t size) const { return classes_[size / kShortestOverTcp - 1]; }

  std::array<Class, kLongestInDatagrams / kShortestOverTcp - 1> classes_{};
};

}  // namespace netshm::net
