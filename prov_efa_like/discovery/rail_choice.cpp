#include "prov_efa_like/discovery/rail_choice.hpp"

#include <set>

#include "core/settings/settings.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net {
namespace {

/// Moves the rails to the front, and returns the end of them.
auto put_rails_first(std::vector<EntrySpec>& specs, const Settings& settings, bool keep_order) {
  const InterfaceFilter filter("FI_NET_RAILS", settings.rails);
  const auto rank = [&](const EntrySpec& spec) {
    // A list of exclusions chooses all the rest, but loopback leads to no other host.
    if (spec.domain == "lo" && !filter.has_choices()) return SIZE_MAX;
    const auto place = place_of(spec, filter);
    return !place ? SIZE_MAX : keep_order ? 0 : *place;
  };
  std::ranges::stable_sort(specs, {}, rank);
  return std::ranges::find(specs, SIZE_MAX, rank);
}

}  // namespace

std::optional<size_t> place_of(const EntrySpec& spec, const InterfaceFilter& filter) {
  const bool has_gid = spec.address_format == FI_ADDR_IB_UD;  // in the first 16 bytes
  const Bytes host = has_gid ? spec.source.bytes().first(16) : ip::host_of(spec.source);
  return filter.place_of(spec.domain, ip_bytes(host));
}

void merge_rails(std::vector<EntrySpec>& specs, const Query& query, const Settings& settings) {
  if (settings.rails.empty()) return;
  const auto rails_end = put_rails_first(specs, settings, !settings.interfaces.empty());
  if (rails_end == specs.begin()) {
    log::warn("FI_NET_RAILS=\"{}\" names no interface that is up and suits the query",
              settings.rails);
  }
  // Hints that name a domain or a fabric may ask for any rail, and get the others with it.
  const fi_info& hints = or_empty(query.hints);
  if (or_empty(hints.domain_attr).name || or_empty(hints.fabric_attr).name) return;
  std::set<uint32_t> seen;
  const auto repeats = [&](const EntrySpec& rail) {
    return !seen.insert(rail.address_format).second;
  };
  specs.erase(std::remove_if(specs.begin(), rails_end, repeats), rails_end);
}

std::vector<EntrySpec> rails_of(std::string_view name, size_t address_size,
                                std::vector<EntrySpec> all, const Settings& settings) {
  std::erase_if(all, [&](const EntrySpec& spec) { return spec.source.size() != address_size; });
  all.erase(put_rails_first(all, settings, false), all.end());
  const auto own = std::ranges::find(all, name, &EntrySpec::domain);
  if (own == all.end()) return {};
  std::vector<EntrySpec> rails{*own};
  for (const EntrySpec& spec : all) {
    if (std::ranges::count(rails, spec.domain, &EntrySpec::domain) > 0) continue;
    if (rails.size() < kMostRails) {
      rails.push_back(spec);
    } else {
      log::warn("FI_NET_RAILS: {} is left out, as there are at most {} rails", spec.domain,
                kMostRails);
    }
  }
  return rails;
}

}  // namespace netshm::net
