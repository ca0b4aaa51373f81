// FI_NET_RAILS: which interfaces or ports an endpoint uses together.
#pragma once

#include "core/hints.hpp"
#include "prov_efa_like/discovery/interface_filter.hpp"

namespace netshm::net {

/// The place of the first item that chooses the entry; nothing if it is left out.
std::optional<size_t> place_of(const EntrySpec& spec, const InterfaceFilter& filter);

/// The rails of each address format become one entry, which is that of the first. It goes ahead of
/// the interfaces that are no rails.
void merge_rails(std::vector<EntrySpec>& specs, const Query& query, const Settings& settings);

/// The rails of the domain `name`, whose addresses are `address_size` long, with its own first.
/// None if it is no rail. `all` has every interface and port.
std::vector<EntrySpec> rails_of(std::string_view name, size_t address_size,
                                std::vector<EntrySpec> all, const Settings& settings);

}  // namespace netshm::net
