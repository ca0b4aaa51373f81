#pragma once

#include <algorithm>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/base/clock.hpp"

namespace netshm::net {

/// Picks one of the device's paths for a connection: source ports, which ECMP hashes onto different
/// routes. Keeping to one at a time keeps packets in order. A dead path is left for the first that
/// answers a probe. A slow one is found by racing a probe on it against one on another path.
/// Replies and acknowledgements take the path that they were asked on.
class PathChooser {
 public:
  explicit PathChooser(unsigned paths) : paths_(static_cast<uint8_t>(paths)) {}

  uint8_t current() const { return current_; }
  void adopt(unsigned path) { current_ = static_cast<uint8_t>(path % paths_); }

  /// The path for a probe, after `silence` without an answer.
  uint8_t for_probe(Duration silence, Duration probe_timeout) {
    if (silence >= std::max(kSilenceOfDeadPath, 4 * probe_timeout)) return search();
    searching_ = false;
    return current_;
  }
  /// The next path to try. The first that answers is adopted.
  uint8_t search() {
    searching_ = true;
    return ++rotation_ % paths_;
  }

  /// The path to race against now, if it is time for that. Bytes `received` so far count too: a
  /// side that mostly receives sends little, but its credit frames set the pace of the other.
  std::optional<uint8_t> rival(size_t acked_packets, uint64_t received, Duration round_trip,
                               Time now) {
    packets_ += acked_packets;
    const bool busy = packets_ >= kPacketsBetweenRaces || received - received_ >= kMiB;
    if (paths_ == 1 || !busy) return {};
    if (now < race_start_ + std::max(kTimeBetweenRaces, 8 * round_trip) * (1 << wins_)) return {};
    packets_ = 0;
    received_ = received;
    race_start_ = now;
    racing_ = true;
    rival_time_ = {};
    return rival_ = (current_ + 1 + ++rotation_ % (paths_ - 1)) % paths_;
  }

  /// Returns whether the reply speaks for the path that data takes from now on.
  bool on_reply(uint8_t path, Time sent, Time now) {
    if (searching_) adopt(path);
    searching_ = false;
    if (racing_ && sent == race_start_) {
      if (path == rival_) {
        rival_time_ = now - sent;
      } else {
        racing_ = false;
        const bool lost = rival_time_ > Duration{} && now - sent > rival_time_ * 3 / 2 + kNoise;
        if (lost) current_ = rival_;
        wins_ = lost ? 0 : std::min<uint8_t>(wins_ + 1, kMostWins);
      }
      return false;
    }
    return path == current_;
  }

 private:
  static constexpr Duration kSilenceOfDeadPath = 10ms;  // a progress thread answers sooner
  static constexpr Duration kTimeBetweenRaces = 20ms;
  static constexpr uint8_t kMostWins = 3;  // each doubles that time
  static constexpr size_t kPacketsBetweenRaces = 256;
  static constexpr Duration kNoise = 20us;

  const uint8_t paths_;
  uint8_t current_ = 0;
  uint8_t rotation_ = 0;
  uint8_t rival_ = 0;
  uint8_t wins_ = 0;  // of the current path, in a row
  bool searching_ = false;
  bool racing_ = false;
  size_t packets_ = 0;
  uint64_t received_ = 0;  // at the last race
  Time race_start_;
  Duration rival_time_{};
};

}  // namespace netshm::net
