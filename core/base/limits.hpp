// The limits that every entry advertises.
#pragma once

#include "core/base/bytes.hpp"

namespace netshm::limits {

constexpr size_t kIovecs = 4;
constexpr size_t kMessageSize = size_t{1} << 46;
constexpr size_t kInjectSize = 64 * kKiB;
constexpr size_t kAtomicSize = 64 * kKiB;
constexpr size_t kContexts = 64;  // of a scalable endpoint
// Sends pending to one peer, posted receives, and triggered operations: each is in the
// application's own memory.
constexpr size_t kOperations = 1 << 21;
constexpr size_t kQueueSize = 65536;     // injects pending to one peer
constexpr size_t kUnexpected = 1 << 22;  // messages that wait for a receive
constexpr size_t kAddresses = 1U << 30;  // in an address vector
constexpr size_t kObjects = 65536;       // endpoints, queues or counters in a domain
constexpr size_t kRegions = 1U << 24;    // in a domain
constexpr size_t kErrorData = 256;       // the text of an error completion
constexpr size_t kCpus = 8192;           // the most that Linux can be built for

/// What an entry shows of a limit on operations, unless the hints ask for more. Clients size their
/// own tables by it. A limit that the user has set is shown as it is.
constexpr size_t usual_size(size_t limit) { return limit == kOperations ? kQueueSize : limit; }

}  // namespace netshm::limits
