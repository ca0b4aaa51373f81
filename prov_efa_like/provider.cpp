#include "prov_efa_like/provider.hpp"

#include <map>

#include "core/log.hpp"
#include "prov_efa_like/interface_filter.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_domain.hpp"
#include "prov_efa_like/verbs/verbs_domain.hpp"

namespace netshm::net {
namespace {

// Whatever the MTU: a message is bytes of a stream.
constexpr size_t kUsualNetInjectSize = 8192;

class NicProvider final : public Provider {
 public:
  InjectRange inject_range(const Settings& settings) const override {
    return InjectRange::from(settings.net_inject_size, kUsualNetInjectSize);
  }
  std::unique_ptr<ProviderDomain> open(const fi_info& info,
                                       const Settings& settings) const override {
    if (auto domain = open_verbs_domain(info, settings)) return domain;
    return open_udp_domain(info, settings);
  }
};

/// Those that the filter chooses, in its order.
std::vector<EntrySpec> chosen(const std::vector<EntrySpec>& all, const InterfaceFilter& filter) {
  std::multimap<size_t, const EntrySpec*> by_place;
  for (const EntrySpec& spec : all) {
    const bool has_gid = spec.address_format == FI_ADDR_IB_UD;  // a verbs address starts with it
    const Bytes host = has_gid ? spec.source.bytes().first(16) : ip::host_of(spec.source);
    if (const auto place = filter.place_of(spec.domain, ip_bytes(host))) {
      by_place.emplace(*place, &spec);
    }
  }
  std::vector<EntrySpec> result;
  result.reserve(by_place.size());
  for (const auto& [place, spec] : by_place) result.push_back(*spec);
  return result;
}

/// MPICH spreads ranks over all entries that have a PCI address, so those must reach each other.
void hide_buses_of_other_fabrics(std::vector<EntrySpec>& specs) {
  for (EntrySpec& spec : specs) {
    if (!spec.make_nic || spec.fabric == specs.front().fabric) continue;
    spec.make_nic = [make = spec.make_nic] {
      fid_nic* nic = make();
      *nic->bus_attr = {};
      return nic;
    };
  }
}

}  // namespace

const Provider& provider() {
  static constexpr NicProvider kProvider;
  return kProvider;
}

std::vector<EntrySpec> entries(const Query& query, const Settings& settings) {
  const InterfaceFilter filter("FI_NET_IFACE", settings.interfaces);
  std::vector<EntrySpec> all = verbs_entries(query, settings, filter);
  std::ranges::move(udp_entries(query, settings), std::back_inserter(all));
  for (EntrySpec& spec : all) spec.extra_caps |= FI_REMOTE_COMM;
  std::ranges::stable_partition(all, [](const EntrySpec& spec) { return !spec.last_resort; });
  all = chosen(all, filter);
  if (all.empty() && !settings.interfaces.empty()) {
    log::warn("FI_NET_IFACE=\"{}\" leaves no interface that is up and suits the query",
              settings.interfaces);
  }
  hide_buses_of_other_fabrics(all);
  return all;
}

}  // namespace netshm::net
