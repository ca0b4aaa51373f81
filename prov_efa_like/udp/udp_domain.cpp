#include "prov_efa_like/udp/udp_domain.hpp"

#include <map>
#include <mutex>

#include "core/base/log.hpp"
#include "prov_efa_like/udp/interfaces.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_device.hpp"

namespace netshm::net {
namespace {

class UdpDomain final : public NicDomain {
 public:
  UdpDomain(const Interface& interface, const std::vector<Interface>& all, const fi_info& info,
            const Settings& settings)
      : NicDomain(info, settings),
        interface_(interface),
        egress_(interface, all, !settings.rails.empty()),
        format_(ip::family_of(interface.address)) {}

  const AddressFormat& format() const override { return format_; }

 private:
  std::unique_ptr<Device> open_device(const Address& wish, const Settings& settings) override {
    // Peers must be able to reach the name, so a wildcard goes by the interface's address.
    const bool wildcard = !wish.empty() && ip::is_unspecified(wish);
    const Address name = wish.empty() ? interface_.address
                         : wildcard   ? ip::with_port(interface_.address, ip::port_of(wish))
                                      : wish;
    return std::make_unique<UdpDevice>(name, interface_.mtu, settings, spares(settings), wildcard,
                                       egress_);
  }
  Address beside(const Address& wish) const override {
    return wish.empty() ? wish : ip::with_port(wish, 0);
  }
  Address with_port_of(const Address& other) const override {
    return ip::with_port(interface_.address, ip::port_of(other));
  }

  bool names_a_port(const Address& wish) const override {
    return !wish.empty() && ip::port_of(wish) != 0;
  }

  const SparePorts& spares(const Settings& settings) {
    const std::lock_guard guard(mutex_);
    return spares_by_dscp_.try_emplace(settings.dscp, interface_.address, settings, egress_)
        .first->second;
  }

  const Interface interface_;
  const Egress egress_;
  const IpFormat format_;
  std::mutex mutex_;
  std::map<uint8_t, SparePorts> spares_by_dscp_;
};

bool allows_family(uint32_t format, int family) {
  return format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR || format == abi::kSockaddrIp ||
         format == IpFormat(family).code();
}

/// The query's node and service as numbers, for each family that the hints allow. A question for
/// one family alone would go on to the name server if /etc/hosts has only the other.
std::map<int, std::string> places_by_family(const Query& query) {
  const bool v4 = allows_family(query.address_format(), AF_INET);
  const bool v6 = allows_family(query.address_format(), AF_INET6);
  if (!v4 && !v6) fail(FI_ENODATA, "the hints' addr_format is another");
  std::map<int, std::string> places;
  if (!query.node && !query.service) {
    if (v4) places[AF_INET];
    if (v6) places[AF_INET6];
    return places;
  }
  const int wanted = v4 && v6 ? AF_UNSPEC : v4 ? AF_INET : AF_INET6;
  for (const Address& address :
       ip::resolve(wanted, query.node, query.service, query.flags & FI_NUMERICHOST)) {
    places[ip::family_of(address)] = IpFormat(ip::family_of(address)).to_text(address);
  }
  return places;
}

/// What the query names in each family in which that can be resolved.
std::map<int, Ends> ends_by_family(Query query) {
  std::map<int, std::string> places;
  try {
    places = places_by_family(query);
  } catch (const Error& error) {
    log::info("net over UDP is left out: {}", error.what());
  }
  std::map<int, Ends> all;
  for (const auto& [family, place] : places) {
    query.node = place.empty() ? nullptr : place.c_str();
    query.service = nullptr;
    try {
      all[family] = ends_of(query, IpFormat(family));
    } catch (const Error& error) {
      log::info("net over IPv{} is left out: {}", family == AF_INET ? 4 : 6, error.what());
    }
  }
  return all;
}

}  // namespace

std::vector<EntrySpec> udp_entries(const Query& query, const Settings& settings,
                                   bool with_those_that_are_down) {
  // A service alone is a wildcard too, unless the user has chosen interfaces in another way.
  const bool service_alone = query.flags & FI_SOURCE && query.service && !query.node;
  const bool chose_interfaces =
      !settings.interfaces.empty() ||
      (query.hints && query.hints->domain_attr && query.hints->domain_attr->name) ||
      (query.hints && query.hints->fabric_attr && query.hints->fabric_attr->name);
  const std::map<int, Ends> all_ends = ends_by_family(query);
  std::vector<EntrySpec> routed;
  std::vector<EntrySpec> others;
  for (const Interface& interface : list_interfaces(with_those_that_are_down)) {
    const int family = ip::family_of(interface.address);
    const auto found = all_ends.find(family);
    if (found == all_ends.end()) continue;
    auto [source, destination] = found->second;
    const bool wildcard =
        !source.empty() && ip::is_unspecified(source) && !(service_alone && chose_interfaces);
    if (source.empty() || ip::is_unspecified(source)) {
      source = ip::with_port(interface.address, source.empty() ? 0 : ip::port_of(source));
    } else if (!interface.has(source)) {
      log::info("net on {} is left out: the source address is not this interface's",
                interface.name);
      continue;
    }
    // A service without a node is on this host.
    if (!destination.empty() && ip::is_unspecified(destination)) {
      destination = ip::with_port(interface.address, ip::port_of(destination));
    }
    const Address best = destination.empty() ? Address{} : source_towards(destination);
    (!best.empty() && interface.has(best) ? routed : others)
        .push_back({.fabric = interface.subnet,
                    .domain = interface.name,
                    .address_format = IpFormat(family).code(),
                    .source = IpFormat(family).for_application(source),
                    .destination = IpFormat(family).for_application(destination),
                    .wildcard_source = wildcard ? ip::with_wildcard_host(source) : Address{},
                    .is_scoped = ip::needs_scope(interface.address),
                    .is_routable = interface.running && !interface.loopback &&
                                   !ip::is_link_local(interface.address),
                    .make_nic = [interface] { return describe_nic(interface.facts()); }});
  }
  routed.insert(routed.end(), others.begin(), others.end());
  return routed;
}

std::unique_ptr<NicDomain> open_udp_domain(const fi_info& info, const Settings& settings) {
  const char* name = info.domain_attr->name;
  // Of an interface's several addresses, a wildcard goes by the one in the entry's subnet.
  const std::string_view fabric =
      info.fabric_attr && info.fabric_attr->name ? info.fabric_attr->name : "";
  const std::string_view subnet = fabric.substr(0, fabric.find('+'));
  std::optional<Interface> chosen;
  const std::vector<Interface> all =
      list_interfaces(/*with_those_that_are_down=*/!settings.rails.empty());
  for (const Interface& interface : all) {
    const int family = ip::family_of(interface.address);
    if ((name && interface.name != name) || !allows_family(info.addr_format, family)) continue;
    const auto source =
        info.src_addr ? IpFormat(family).parse(info.src_addr, info.src_addrlen) : std::nullopt;
    if (source && interface.has(*source))
      return std::make_unique<UdpDomain>(interface, all, info, settings);
    if (info.src_addr && !source) continue;
    if (!chosen || (chosen->subnet != subnet && interface.subnet == subnet)) chosen = interface;
  }
  if (!chosen)
    fail(FI_ENODEV, "fi_domain: no interface \"{}\" has such an address", name ? name : "");
  return std::make_unique<UdpDomain>(*chosen, all, info, settings);
}

}  // namespace netshm::net
