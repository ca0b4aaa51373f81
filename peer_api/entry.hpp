// A provider's part of fi_getinfo(3): it answers a Query with an EntrySpec for each entry that it
// offers. ofi/hints.hpp then holds each EntrySpec against the application's hints.
#pragma once

#include <functional>
#include <string>

#include "core/base/c_boundary.hpp"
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

  size_t inject_size() const { return or_empty(or_empty(hints).tx_attr).inject_size; }
  uint32_t address_format() const { return or_empty(hints).addr_format; }
};

/// The addresses that a query names, by node and service or in its hints. Either may be empty.
struct Ends {
  Address source;
  Address destination;
};

/// Throws if an address is not in `format`.
inline Ends ends_of(const Query& query, const AddressFormat& format) {
  const auto given = [&](const void* raw, size_t size, const char* field) {
    if (!raw) return Address{};
    if (const auto address = format.parse(raw, size)) return *address;
    fail(FI_ENODATA, "the hints' {} is in another format", field);
  };
  const fi_info& hints = or_empty(query.hints);
  const bool named = query.node || query.service;
  const bool names_source = named && query.flags & FI_SOURCE;
  const Address resolved = named ? format.resolve(query.node, query.service) : Address{};
  return {
      names_source ? resolved : given(hints.src_addr, hints.src_addrlen, "src_addr"),
      named && !names_source ? resolved : given(hints.dest_addr, hints.dest_addrlen, "dest_addr")};
}

/// What a provider offers in one entry. All that is the same for every entry is in ofi/hints.cpp.
struct EntrySpec {
  std::string fabric;
  std::string domain;
  uint32_t address_format = FI_FORMAT_UNSPEC;
  Address source;
  Address destination;
  Address wildcard_source;    // if set, the entry shows this in the place of `source`
  bool last_resort = false;   // listed after the others, unless the user chooses it
  bool is_scoped = false;     // its address is one that every interface has, in fe80::/10
  bool is_routable = false;   // its IP address is wider than a link, and it has a carrier
  bool pins_regions = false;  // the entry takes FI_MR_ALLOCATED if the hints offer it
  uint64_t extra_caps = 0;    // beside those that every entry has
  size_t inject_size = 0;
  size_t tx_size = limits::kOperations;
  size_t rx_size = limits::kOperations;
  uint32_t protocol_version = 0;
  uint32_t stands_in_for = FI_PROTO_UNSPEC;  // another provider's protocol, echoed if hints name it
  std::function<fid_nic*()> make_nic;
};

}  // namespace netshm
