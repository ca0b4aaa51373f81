#pragma once

#include "tests/simulation/world.hpp"

namespace netshm::test {

/// What TCP has to do in a random run, and what befalls it. None of that is a disaster: one of the
/// two protocols always passes.
class TcpPlot {
 public:
  TcpPlot(World& world, uint64_t seed) : world_(world), dice_(world.dice) {
    if (seed % 5 < 2)
      role_ = dice_.pick(
          {Role::bulk, Role::bulk, Role::outages, Role::outages, Role::alone, Role::forced});
  }

  void configure(NodeConfig& config) {
    if (role_ == Role::none) return;
    config.tcp = role_ == Role::forced && dice_.one_in(2) ? std::optional(true) : std::nullopt;
  }
  Passage for_datagram(const Envelope& envelope) const {
    const bool deaf = role_ == Role::alone || world_.now() < deaf_until_.at(envelope.to);
    return deaf ? fate_ : Passage::forwarded;
  }
  Passage for_tcp() const { return world_.now() < blocked_until_ ? fate_ : Passage::forwarded; }

  /// While the weather is still fine, the first two nodes send enough to earn a link.
  void warm_up() {
    if (role_ != Role::bulk) return;
    const Datagram message(300 * kKiB);
    Datagram room(message.size());
    for (size_t turn = 0; turn < 6; ++turn) {
      warming_up_ = 2;
      world_.node(turn % 2)->post(room, kWarmUpTag, nullptr);
      world_.node(1 - turn % 2)->send(turn % 2, message, kWarmUpTag);
      world_.node(1 - turn % 2)->wake();
      insist(world_.run_until([this] { return warming_up_ == 0; }, 1s), "the warm-up is stuck");
    }
  }
  /// Whether this completion is the warm-up's.
  bool takes_completion() { return warming_up_ > 0 && warming_up_-- > 0; }

  /// For a run whose operations start within `span`.
  void plan(size_t nodes, bool rails_fail, Duration span, Duration longest_outage) {
    if (role_ == Role::none) return;
    world_.tcp.buffer = dice_.pick<size_t>({3000, 100 * kKiB, 4 * kMiB, 4 * kMiB});
    if (world_.weather.delay > 1ms || world_.weather.loss > 0) world_.tcp.buffer = 4 * kMiB;
    world_.tcp.cuts_reads = dice_.one_in(2);
    // A rejected datagram leaves TCP some 200 ms to connect.
    const bool is_prompt = world_.weather.loss == 0 && world_.weather.delay < 1ms && !rails_fail;
    if ((is_prompt || role_ == Role::bulk) && dice_.one_in(3)) fate_ = Passage::rejected;
    for (size_t count = dice_.below(6); count > 0; --count) {
      world_.after(dice_.up_to(span) + dice_.up_to(dice_.pick<Duration>({100us, 700ms})), [this] {
        world_.tcp.reset_all(dice_.one_in(2));
        was_reset_ = world_.tcp.connections > 0;
      });
    }
    for (size_t count = dice_.below(4); count > 0; --count) {
      world_.after(dice_.up_to(span), [=, this] {
        const Time end = world_.now() + dice_.up_to(dice_.pick<Duration>({1s, longest_outage}));
        if (role_ == Role::outages) deaf_until_.at(dice_.below(nodes)) = end;
        if (role_ == Role::bulk) blocked_until_ = end;
      });
    }
  }

  bool has_reset_a_link() const { return was_reset_; }

 private:
  enum class Role { none, bulk, outages, alone, forced };
  static constexpr uint64_t kWarmUpTag = 1ULL << 60;

  World& world_;
  Dice& dice_;
  Role role_ = Role::none;
  Passage fate_ = Passage::dropped;
  std::array<Time, 3> deaf_until_{};  // to datagrams
  Time blocked_until_;                // TCP
  size_t warming_up_ = 0;             // completions to come
  bool was_reset_ = false;
};

}  // namespace netshm::test
