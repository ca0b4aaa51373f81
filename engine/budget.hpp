#pragma once

#include "engine/channel.hpp"

namespace netshm {

class Engine;

/// Bounds what peers can make an engine hold, by granting each credit for its requests.
///
/// Spent credit is granted again at half a window. With the unexpected bytes near their cap, the
/// grant says "headers only": senders then keep their payloads, and no message blocks a later one.
/// Only at the cap on headers, or when the application reads no completions or the peer takes no
/// replies, is credit withheld; the sender's queue then fills, and its calls get -FI_EAGAIN.
class Budget {
 public:
  Budget(Engine& engine, size_t byte_cap) : engine_(engine), byte_cap_(byte_cap) {}

  [[gnu::always_inline]] void charge(Channel& channel, int64_t cost) {
    Channel::Allowance& allowance = channel.allowance;
    allowance.spent += cost;
    if (allowance.spent * 2 >= allowance.window) [[unlikely]]
      audit(channel);
  }
  /// Notes that a message's payload had to be held.
  static void note_held(Channel& channel, size_t size);

  bool constrains_anyone() const { return !constrained_.empty(); }
  /// Lifts the constraints that are no longer needed.
  void relax();
  /// The channel is gone, or starts afresh.
  void reset(Channel& channel);

 private:
  void audit(Channel& channel);
  void review(Channel& channel);

  Engine& engine_;
  const size_t byte_cap_;
  size_t promised_ = 0;  // the sum of the large windows
  List<Channel, &Channel::allowance_hook> constrained_;
};

}  // namespace netshm
