#pragma once

#include <optional>

#include "engine/frame.hpp"
#include "engine/peer.hpp"

namespace netshm {

/// Lets the collectives decide what becomes of their messages that no receive waits for. It is
/// called with the context's lock and in the middle of other work, so it must defer all sending.
class CollectiveScreen {
 public:
  /// A message with this bit in its tag is never held, not even by a context that has no screen.
  static constexpr uint64_t kNotice = 1ULL << 63;

  virtual void on_notice(const Frame& frame, const Peer& sender) = 0;
  /// For any other message. Nothing, if it is to be held until its receive comes. Otherwise it is
  /// dropped, and a sender that waits for a response gets this error, or 0.
  virtual std::optional<int> refusal_of(const Frame& frame, const Peer& sender) = 0;
  /// Comes every 200 ms while an operation or a directed receive waits for a peer.
  virtual void on_keepalive() = 0;

 protected:
  ~CollectiveScreen() = default;
};

}  // namespace netshm
