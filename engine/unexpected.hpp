#pragma once

#include "core/base/pool.hpp"
#include "engine/lazy_index.hpp"
#include "engine/peer.hpp"
#include "engine/transfer.hpp"

namespace netshm {

class MessageHolder;

/// A message that came before its receive.
struct Unexpected {
  Hook queue_hook;
  IndexNodes index_nodes;
  Hook session_hook;  // only while its sender waits or its bytes arrive
  MessageHolder* holder = nullptr;
  Peer* peer = nullptr;
  Receiver* receiver = nullptr;  // null once it no longer depends on its channel
  Inbound* arriving = nullptr;
  void* claim = nullptr;  // the context that claimed it, or a foreign owner's entry
  bool claimed = false;
  bool at_sender = false;  // it is an RTS, and `payload` is only its descriptor
  int error = 0;           // its sender failed before the bytes were here
  Frame frame{};
  RequestHeader request{};
  Buffer payload;
};

/// The memory of one context's unexpected messages. The CreditPool bounds it.
struct UnexpectedPool {
  size_t count() const { return messages.in_use(); }
  size_t bytes() const { return payloads.in_use(); }

  BufferPool payloads;
  Pool<Unexpected> messages;
  uint64_t arrivals = 0;  // all that there have been
};

}  // namespace netshm
