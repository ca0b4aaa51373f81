#pragma once

#include <optional>

#include "core/base/abi.hpp"

namespace netshm {

constexpr uint8_t kLargestDscp = 63;

/// The DSCP that a tclass of fi_endpoint(3) stands for, or nothing for an unknown tclass.
/// Labels get the nearest service class of RFC 4594.
constexpr std::optional<uint8_t> dscp_of(uint32_t traffic_class) {
  switch (traffic_class) {
    case FI_TC_BEST_EFFORT: return 0;
    case FI_TC_SCAVENGER: return 8;          // CS1
    case FI_TC_BULK_DATA: return 10;         // AF11
    case FI_TC_LOW_LATENCY: return 18;       // AF21
    case FI_TC_DEDICATED_ACCESS: return 46;  // EF
    case FI_TC_NETWORK_CTRL: return 48;      // CS6
    default: break;
  }
  const uint32_t dscp = traffic_class - FI_TC_DSCP;
  return dscp <= kLargestDscp ? std::optional<uint8_t>(dscp) : std::nullopt;
}

}  // namespace netshm
