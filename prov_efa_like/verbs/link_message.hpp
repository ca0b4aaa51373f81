// What the two ends of an RC link tell each other in sideband packets. See
// docs/internals/protocol.md.
#pragma once

#include <array>
#include <cstdint>

#include "core/base/limits.hpp"

namespace netshm::net::verbs {

/// One side of a link, as the other needs to know it.
struct LinkEnd {
  uint32_t queue_pair = 0;
  uint32_t sequence = 0;  // of its first packet; random, so that it also tells links apart
  uint32_t mtu = 0;       // an ibv_mtu
  uint32_t reads = 0;     // how many RDMA reads this side serves at once

  bool operator==(const LinkEnd&) const = default;
};

/// A range of a peer's memory.
struct RemoteRange {
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t key = 0;
  uint32_t transient = 0;  // registered for this transfer alone, so the reader must release it
};

using RemoteRanges = std::array<RemoteRange, limits::kIovecs>;

struct LinkMessage {
  enum class Kind : uint64_t { request, accept, refuse, close, locate, located, release, released };

  Kind kind;
  LinkEnd from;           // unset in release and released, which may outlive their link
  LinkEnd to;             // unset in those two, and in a request
  uint64_t ticket = 0;    // from locate on: the descriptor of an RTS
  RemoteRanges ranges{};  // in located: where the buffer is; empty if it cannot be read
};

static_assert(std::has_unique_object_representations_v<LinkMessage> && sizeof(LinkMessage) == 144);

}  // namespace netshm::net::verbs
