#include "prov_efa_like/provider.hpp"

#include "core/base/log.hpp"
#include "core/monitor/identity.hpp"
#include "core/monitor/monitor.hpp"
#include "prov_efa_like/discovery/rail_choice.hpp"
#include "prov_efa_like/nic_domain.hpp"
#include "prov_efa_like/udp/udp_domain.hpp"
#include "prov_efa_like/verbs/verbs_domain.hpp"

namespace netshm::net {
namespace {

// The MTU does not limit the inject size, because a message may span datagrams.
constexpr size_t kUsualNetInjectSize = 8192;

std::vector<EntrySpec> every_entry(const Query& query, const Settings& settings,
                                   const InterfaceFilter& filter, bool with_those_that_are_down) {
  std::vector<EntrySpec> all = verbs_entries(query, settings, filter);
  std::ranges::move(udp_entries(query, settings, with_those_that_are_down),
                    std::back_inserter(all));
  return all;
}

std::unique_ptr<NicDomain> open_domain(const fi_info& info, const Settings& settings) {
  if (auto domain = open_verbs_domain(info, settings)) return domain;
  return open_udp_domain(info, settings);
}

std::unique_ptr<NicDomain> open_rail(const EntrySpec& spec, const Settings& settings) {
  fi_domain_attr attributes{.name = const_cast<char*>(spec.domain.c_str())};
  const fi_info info{.addr_format = spec.address_format,
                     .src_addrlen = spec.source.size(),
                     .src_addr = const_cast<std::byte*>(spec.source.bytes().data()),
                     .domain_attr = &attributes};
  auto rail = open_domain(info, settings);
  rail->set_fabric(spec.fabric);
  return rail;
}

void add_rails(NicDomain& domain, const Settings& settings) {
  const std::string& name = domain.name();
  const InterfaceFilter filter("FI_NET_RAILS", settings.rails);
  // A rail that is down may come up later.
  std::vector<EntrySpec> all = every_entry({}, settings, filter, /*with_those_that_are_down=*/true);
  const auto own = std::ranges::find(all, name, &EntrySpec::domain);
  if (own != all.end() && !own->is_scoped) std::erase_if(all, std::mem_fn(&EntrySpec::is_scoped));
  for (const EntrySpec& spec : rails_of(name, domain.format().length(), std::move(all), settings)) {
    if (spec.domain == name) {
      domain.set_fabric(spec.fabric);
      continue;
    }
    try {
      domain.add_rail(open_rail(spec, settings));
    } catch (const Error& error) {
      log::warn("{} goes without the rail {}: {}", name, spec.domain, error.what());
    }
  }
}

class NicProvider final : public Provider {
 public:
  InjectRange inject_range(const Settings& settings) const override {
    return InjectRange::from(settings.net_inject_size, kUsualNetInjectSize);
  }
  std::unique_ptr<ProviderDomain> open(const fi_info& info,
                                       const Settings& settings) const override {
    auto domain = open_domain(info, settings);
    if (!settings.rails.empty()) add_rails(*domain, settings);
    return domain;
  }
};

/// Each container's veth has an address in fe80::/10. So those count only where no other is
/// routable, or where the hints name their interface.
void drop_needless_scoped(std::vector<EntrySpec>& specs, const Query& query) {
  if (std::ranges::none_of(specs, &EntrySpec::is_routable)) return;
  const char* named = or_empty(or_empty(query.hints).domain_attr).name;
  std::erase_if(specs, [&](const EntrySpec& spec) {
    return spec.is_scoped && !(named && spec.domain == named);
  });
}

/// MPICH spreads ranks over all entries that have a PCI address. Ranks on different fabrics could
/// not reach each other, so only the entries of the first fabric keep their PCI addresses.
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

/// For the advice of `netshm run --report`, which compares them with the NIC that the job took.
void tell_of_nics(const std::vector<EntrySpec>& specs) {
  constexpr size_t kMostTold = 16;
  struct Told {
    std::atomic<bool> already = false;
  };
  if (!monitor::is_open() || specs.empty() || per_process<Told>().already.exchange(true)) return;
  for (const EntrySpec& spec : std::span(specs).first(std::min(specs.size(), kMostTold))) {
    fid_nic* nic = spec.make_nic();
    // A container's bridge tells a high speed too, and leads nowhere.
    const bool is_card = nic->bus_attr->bus_type == FI_BUS_PCI && !spec.last_resort;
    monitor::tell("nic", monitor::Often::always, "name={} speed={} card={:d}",
                  as_field(spec.domain), nic->link_attr->speed, is_card);
    fi_close(&nic->fid);
  }
}

}  // namespace

const Provider& provider() {
  static constexpr NicProvider kProvider;
  return kProvider;
}

std::vector<EntrySpec> entries(const Query& query, const Settings& settings) {
  const InterfaceFilter filter("FI_NET_IFACE", settings.interfaces);
  std::vector<EntrySpec> all =
      every_entry(query, settings, filter, /*with_those_that_are_down=*/false);
  tell_of_nics(all);
  for (EntrySpec& spec : all) spec.extra_caps |= FI_REMOTE_COMM;
  std::erase_if(all, [&](const EntrySpec& spec) { return !place_of(spec, filter); });
  drop_needless_scoped(all, query);
  std::ranges::stable_sort(all, {}, [&](const EntrySpec& spec) {
    return std::pair(*place_of(spec, filter), spec.last_resort);
  });
  if (all.empty() && !settings.interfaces.empty()) {
    log::write(log::Level::refusal,
               "FI_NET_IFACE=\"{}\" leaves no interface that is up and suits the query",
               fmt::make_format_args(settings.interfaces));
  }
  merge_rails(all, query, settings);
  hide_buses_of_other_fabrics(all);
  return all;
}

}  // namespace netshm::net
