#pragma once

#include "tests/simulation/world.hpp"

namespace netshm::test {

/// Counts completions. It must outlive the nodes that report to it.
struct Outcomes {
  size_t sent = 0;
  size_t received = 0;
  size_t failed = 0;
  int error = 0;  // the last one
  std::string cause;

  NodeConfig watch(NodeConfig config = {}) {
    config.on_completion = [this](const Completion& entry, const Failure* failure) {
      ++(failure ? failed : entry.flags & FI_SEND ? sent : received);
      if (!failure) return;
      error = failure->error;
      cause = failure->text();
    };
    return config;
  }
};

/// Node 0 receives, and each other node keeps sending to it for as long as the world runs.
class Flood {
 public:
  /// Each sender keeps `posted` bytes of sends under way.
  Flood(size_t senders, size_t message_size, NodeConfig config = {}, const Weather& weather = {},
        size_t posted = kMiB)
      : world(1, senders + 1), bytes_(senders + 1), message_(message_size), room_(message_size) {
    world.weather = weather;
    for (size_t index = 0; index <= senders; ++index) {
      config.on_completion = [this, index](const Completion& entry, const Failure* failure) {
        failures += failure != nullptr;
        if (failure) return;
        if (index == 0) bytes_[entry.tag] += entry.size;
        world.after(0s, [this, index, tag = entry.tag] { renew(index, tag); });
      };
      world.start(index, config);
      for (size_t depth = 0; index > 0 && depth < std::max<size_t>(posted / message_size, 4);
           ++depth) {
        renew(0, index);
        renew(index, index);
      }
    }
  }
  ~Flood() {
    for (size_t index = 0; index < bytes_.size(); ++index) world.kill(index);
  }

  /// Runs on, and returns each sender's goodput in bytes per nanosecond.
  std::vector<double> measure(Duration time) {
    std::ranges::fill(bytes_, 0);
    world.at_bottleneck = {};
    world.run_for(time);
    std::vector<double> rates(bytes_.begin() + 1, bytes_.end());
    for (double& rate : rates) rate /= static_cast<double>(time / 1ns);
    return rates;
  }

  World world;
  size_t failures = 0;

 private:
  void renew(size_t index, uint64_t tag) {
    Node& node = *world.node(index);
    insist((index == 0 ? node.post(room_, tag, nullptr) : node.send(0, message_, index)) == 0,
           "node {} refused an operation", index);
    node.wake();
  }

  std::vector<size_t> bytes_;
  const Datagram message_;
  Datagram room_;
};

}  // namespace netshm::test
