#pragma once

#include "engine/receive_queue.hpp"

namespace netshm {

/// What `netshm dump` shows of a context: a line for each peer, send, receive and unexpected
/// message, and at most 1,000 of each.
std::string describe(const PeerTable& peers, const Pool<Outbound>& sends,
                     const ReceiveQueue& receives, const UnexpectedPool& unexpected);

}  // namespace netshm
