#pragma once

#include <cmath>

#include "tests/simulation/world.hpp"

namespace netshm::test {

/// Cross traffic: an endless TCP flow through the world's bottleneck, with the window of Linux's
/// CUBIC. It shares no code with ours. The world must not run on once it is destroyed.
class TcpFlow {
 public:
  explicit TcpFlow(World& world) : world_(world) {}

  void start() {
    running_ = true;
    send();
  }
  void stop() { running_ = false; }

  Bottleneck::Counts counts;

 private:
  static constexpr size_t kPacket = 1500;
  static constexpr double kBeta = 0.7;

  void send() {
    for (; running_ && static_cast<double>(in_flight_) < window_; ++in_flight_) {
      // Without some noise, flows lock into phases in which one of them never meets a full queue.
      world_.after(world_.dice.up_to(100us), [this] { enter_queue(); });
    }
  }

  void enter_queue() {
    const Time sent = world_.now();
    const auto passage = world_.bottleneck->admit(sent, kPacket, false, counts);
    if (passage) last_leaves_ = passage->leaves;
    // A loss shows when the packets around it are acknowledged.
    const Duration time = std::max(last_leaves_, sent) - sent + 2 * world_.weather.delay;
    world_.after(time, [this, sent, arrived = passage.has_value()] {
      --in_flight_;
      if (sent > cut_at_) arrived ? grow(world_.now() - sent) : cut();
      send();
    });
  }

  void grow(Duration round_trip) {
    if (plateau_ == 0) {
      ++window_;
      return;
    }
    const double time = std::chrono::duration<double>(world_.now() + round_trip - cut_at_).count();
    const double curve = plateau_ + 0.4 * std::pow(time - time_to_plateau_, 3);
    reno_ += 3 * (1 - kBeta) / (1 + kBeta) / window_;
    window_ += std::clamp((std::max(curve, reno_) - window_) / window_, 0.0, 0.5);
  }

  void cut() {
    plateau_ = window_ < plateau_ ? window_ * (1 + kBeta) / 2 : window_;
    reno_ = window_ = std::max(window_ * kBeta, 2.0);
    time_to_plateau_ = std::cbrt((plateau_ - window_) / 0.4);
    cut_at_ = world_.now();
  }

  World& world_;
  bool running_ = false;
  size_t in_flight_ = 0;  // these in packets
  double window_ = 10;
  double plateau_ = 0;
  double reno_ = 0;
  double time_to_plateau_ = 0;
  Time cut_at_;
  Time last_leaves_;
};

}  // namespace netshm::test
