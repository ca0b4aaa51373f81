// FI_NET_RAILS chooses the rails: the interfaces or RDMA ports that an endpoint uses together.
#pragma once

#include "peer_api/entry.hpp"
#include "prov_efa_like/discovery/interface_filter.hpp"

namespace netshm::net {

/// InterfaceFilter::place_of for an entry's domain and source address.
std::optional<size_t> place_of(const EntrySpec& spec, const InterfaceFilter& filter);

/// Of the rails of each address format, keeps only the first one's entry, which stands for them
/// all. Such entries go ahead of the interfaces that are not rails.
void merge_rails(std::vector<EntrySpec>& specs, const Query& query, const Settings& settings);

/// Picks the rails of the domain `name` from `all` interfaces and ports, with the domain's own
/// first. Their addresses have `address_size` bytes. Empty if the domain is not a rail.
std::vector<EntrySpec> rails_of(std::string_view name, size_t address_size,
                                std::vector<EntrySpec> all, const Settings& settings);

}  // namespace netshm::net
