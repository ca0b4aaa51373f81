// fi_getinfo(3): turning what a provider has to offer into an fi_info that satisfies the hints.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/base/abi.hpp"
#include "core/base/limits.hpp"
#include "core/tables/address.hpp"

namespace netshm {

/// The arguments of fi_getinfo.
struct Query {
  uint32_t version;
  const char* node;
  const char* service;
  uint64_t flags;
  const fi_info* hints;  // may be null, as may each of its parts

  size_t inject_size() const { return hints && hints->tx_attr ? hints->tx_attr->inject_size : 0; }
  uint32_t address_format() const {
    return hints ? hints->addr_format : uint32_t{FI_FORMAT_UNSPEC};
  }
};

/// The addresses that a query names, by node and service or in its hints. Either may be empty.
struct Ends {
  Address source;
  Address destination;
};
/// Throws if one is not in `format`.
Ends ends_of(const Query& query, const AddressFormat& format);

/// What tells one entry from the others.
struct EntrySpec {
  std::string fabric;
  std::string domain;
  uint32_t address_format = FI_FORMAT_UNSPEC;
  Address source;
  Address destination;
  Address wildcard_source;    // if there is one, the entry shows it in the place of `source`
  bool last_resort = false;   // it is listed after the others, unless the user chooses it
  bool pins_regions = false;  // so it takes FI_MR_ALLOCATED wherever that is offered
  uint64_t extra_caps = 0;    // beside those that every entry has
  size_t inject_size = 0;
  size_t tx_size = limits::kQueueSize;
  size_t rx_size = limits::kQueueSize;
  uint32_t protocol_version = 0;
  uint32_t stands_in_for = FI_PROTO_UNSPEC;  // another provider's protocol, echoed if hints name it
  std::function<fid_nic*()> make_nic;
};

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

/// Null, with a log line that names the field, if the hints rule the entry out.
Info match(const EntrySpec& spec, const Query& query, std::string_view entry_name);

/// What an endpoint made from `info` can do, with all that its capabilities leave open.
uint64_t caps_of(const fi_info& info);
uint64_t caps_of(uint64_t caps);

/// A copy that fi_freeinfo can free.
char* c_string(std::string_view text);

constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// What an endpoint's default flags may hold.
constexpr uint64_t kDefaultTxFlags =
    FI_COMPLETION | FI_INJECT | kCompletionLevels | FI_COMMIT_COMPLETE;
/// Applications give a sender's flags to receives too, where they mean nothing.
constexpr uint64_t kDefaultRxFlags = FI_MULTI_RECV | kDefaultTxFlags;

/// Orders that hold on every endpoint, and those for which operations may have to wait.
constexpr uint64_t kFreeOrders = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr uint64_t kRmaOrders = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR |
                                FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW |
                                FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                                FI_ORDER_RMA_WAW;

}  // namespace netshm
