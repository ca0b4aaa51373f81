// fi_getinfo(3): turning what a provider has to offer into an fi_info that satisfies the hints.
#pragma once

#include <memory>

#include "peer_api/entry.hpp"

namespace netshm {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

/// Null, with a log line that names the field, if the hints rule the entry out.
Info match(const EntrySpec& spec, const Query& query, std::string_view entry_name);

/// What an endpoint made from `info` can do: the capabilities that it names, and those implied.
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

/// kFreeOrders hold on every endpoint. To keep kRmaOrders, an operation may have to wait.
constexpr uint64_t kFreeOrders = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr uint64_t kRmaOrders = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR |
                                FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW |
                                FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                                FI_ORDER_RMA_WAW;

}  // namespace netshm
