#pragma once

#include "engine/peer.hpp"
#include "engine/transfer.hpp"

namespace netshm {

class Matchmaker;

/// A message that came before its receive.
struct Unexpected {
  Hook age_hook;  // these three are the queue's
  Hook tag_hook;
  Hook source_hook;
  Hook channel_hook;  // only while its sender waits or its bytes arrive

  Matchmaker* owner = nullptr;
  Peer* peer = nullptr;
  Channel* channel = nullptr;  // null once it no longer depends on it
  Inbound* arriving = nullptr;
  void* claim = nullptr;  // the context that claimed it, or a foreign owner's entry
  bool claimed = false;
  int error = 0;  // its sender failed after it was claimed

  Frame frame{};
  Ticket ticket{};
  Buffer payload;  // of an offer, the descriptor
};

}  // namespace netshm
