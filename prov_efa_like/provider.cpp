#include "prov_efa_like/provider.hpp"

#include "core/log.hpp"
#include "prov_efa_like/udp/udp_site.hpp"
#include "prov_efa_like/verbs/verbs_site.hpp"

namespace netshm::net {
namespace {

// Whatever the MTU: a message is bytes of a stream.
constexpr size_t kUsualNetInjectSize = 8192;

class NicProvider final : public Provider {
 public:
  InjectRange inject_range(const Settings& settings) const override {
    return InjectRange::from(settings.net_inject_size, kUsualNetInjectSize);
  }
  std::unique_ptr<Site> open(const fi_info& info, const Settings& settings) const override {
    if (auto site = open_verbs_site(info, settings)) return site;
    return open_udp_site(info, settings);
  }
};

/// Those of the domains in the comma-separated `names`, in that order.
std::vector<Offer> chosen(const std::vector<Offer>& all, std::string_view names) {
  std::vector<Offer> result;
  for (std::string_view rest = names; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    std::ranges::copy_if(all, std::back_inserter(result),
                         [&](const Offer& offer) { return offer.domain == trimmed(name); });
  }
  if (result.empty())
    log::warn("FI_NET_IFACE=\"{}\" names no interface that is up and suits the query", names);
  return result;
}

/// MPICH spreads ranks over all entries that have a PCI address, so those must reach each other.
void hide_buses_of_other_fabrics(std::vector<Offer>& offers) {
  for (Offer& offer : offers) {
    if (!offer.make_nic || offer.fabric == offers.front().fabric) continue;
    offer.make_nic = [make = offer.make_nic] {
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

std::vector<Offer> offers(const Query& query, const Settings& settings) {
  std::vector<Offer> all = verbs_offers(query, settings);
  std::ranges::move(udp_offers(query), std::back_inserter(all));
  for (Offer& offer : all) offer.extra_caps |= FI_REMOTE_COMM;
  if (!settings.interfaces.empty()) all = chosen(all, settings.interfaces);
  hide_buses_of_other_fabrics(all);
  return all;
}

}  // namespace netshm::net
