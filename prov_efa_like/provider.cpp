#include "prov_efa_like/provider.hpp"

#include "core/log.hpp"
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
    if (auto site = open_verbs_domain(info, settings)) return site;
    return open_udp_domain(info, settings);
  }
};

/// Those of the domains in the comma-separated `names`, in that order.
std::vector<EntrySpec> chosen(const std::vector<EntrySpec>& all, std::string_view names) {
  std::vector<EntrySpec> result;
  for (std::string_view rest = names; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    std::ranges::copy_if(all, std::back_inserter(result),
                         [&](const EntrySpec& spec) { return spec.domain == trimmed(name); });
  }
  if (result.empty())
    log::warn("FI_NET_IFACE=\"{}\" names no interface that is up and suits the query", names);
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
  std::vector<EntrySpec> all = verbs_entries(query, settings);
  std::ranges::move(udp_entries(query), std::back_inserter(all));
  for (EntrySpec& spec : all) spec.extra_caps |= FI_REMOTE_COMM;
  if (!settings.interfaces.empty()) all = chosen(all, settings.interfaces);
  hide_buses_of_other_fabrics(all);
  return all;
}

}  // namespace netshm::net
