// The limits that every entry advertises.
#pragma once

#include "core/base/bytes.hpp"

namespace netshm::limits {

constexpr size_t kIovecs = 4;
constexpr size_t kMessageSize = size_t{1} << 46;
constexpr size_t kInjectSize = 64 * kKiB;
constexpr size_t kAtomicSize = 64 * kKiB;
constexpr size_t kContexts = 64;         // of a scalable endpoint
constexpr size_t kQueueSize = 65536;     // sends pending to one peer; posted receives
constexpr size_t kUnexpected = 131072;   // messages that wait for a receive
constexpr size_t kAddresses = 1U << 30;  // in an address vector
constexpr size_t kObjects = 65536;       // endpoints, queues or counters in a domain
constexpr size_t kRegions = 1U << 24;    // in a domain
constexpr size_t kErrorData = 256;       // the text of an error completion
constexpr size_t kCpus = 8192;           // the most that Linux can be built for

}  // namespace netshm::limits
