// One member's part of a collective, as a list of steps. The algorithms write it, and know nothing
// of the engine; an Operation carries it out.
#pragma once

#include <vector>

#include "collectives/layout.hpp"
#include "core/base/buffer.hpp"

namespace netshm::collectives {

struct Step {
  enum class Action : uint8_t { send, receive, copy, combine, await_receives, await_all };

  Action action;
  Rank peer = 0;
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  size_t size = 0;
  bool pending = false;  // a send or a receive that has started and not ended
};

/// Steps start in order. Sends and receives then proceed on their own, and those between two
/// members match in the order in which they started. clear() keeps the capacity for the next plan.
class Schedule {
 public:
  explicit Schedule(BufferPool& pool) : pool_(pool) {}

  void send(Rank peer, const std::byte* from, size_t size) {
    steps_.push_back({Step::Action::send, peer, nullptr, from, size});
  }
  void receive(Rank peer, std::byte* to, size_t size) {
    steps_.push_back({Step::Action::receive, peer, to, nullptr, size});
  }
  void copy(std::byte* to, const std::byte* from, size_t size) {
    if (size > 0 && to != from) steps_.push_back({Step::Action::copy, 0, to, from, size});
  }
  /// to = to op from
  void combine(std::byte* to, const std::byte* from, size_t size) {
    if (size > 0) steps_.push_back({Step::Action::combine, 0, to, from, size});
  }
  void await_receives() { steps_.push_back({Step::Action::await_receives}); }
  void await_all() { steps_.push_back({Step::Action::await_all}); }

  /// Memory that lasts as long as the steps.
  std::byte* scratch(size_t size) {
    return size == 0 ? nullptr : scratch_.emplace_back(pool_.take(size)).data();
  }

  std::span<Step> steps() { return steps_; }
  void clear() {
    steps_.clear();
    scratch_.clear();
  }

 private:
  BufferPool& pool_;
  std::vector<Step> steps_;
  std::vector<Buffer> scratch_;
};

}  // namespace netshm::collectives
