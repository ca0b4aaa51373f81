#include "prov_efa_like/verbs/verbs_domain.hpp"

#include "prov_efa_like/udp/interfaces.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/verbs/ud_format.hpp"
#include "prov_efa_like/verbs/verbs_device.hpp"

namespace netshm::net {
namespace verbs {
namespace {

class VerbsDomain final : public NicDomain {
 public:
  VerbsDomain(const Port& port, const fi_info& info, const Settings& settings)
      : NicDomain(info, settings), adapter_(port, settings) {}

  bool holds_a_device() const override { return true; }
  const AddressFormat& format() const override { return format_; }
  std::unique_ptr<PinnedRegion> add_region(MutableBytes memory) override {
    return adapter_.registrar().add_region(memory);
  }

 private:
  std::unique_ptr<Device> open_device(const Address& wish, const Settings& settings) override {
    const UdAddress wanted = wish.empty() ? adapter_.port.address : UdAddress::from(wish);
    if (wanted.gid != adapter_.port.address.gid || wanted.queue_pair != 0) {
      fail(FI_EADDRNOTAVAIL, "an endpoint on {} can choose its service, but not be {}",
           adapter_.port.domain, format_.to_text(wish));
    }
    const UnforkedMappings unforked;
    return std::make_unique<VerbsDevice>(adapter_, wanted.service, settings);
  }
  Address beside(const Address& /*wish*/) const override { return {}; }

  Adapter adapter_;
  const UdFormat format_;
};

/// The ports that an entry, or hints, leave to choose from.
std::vector<Port> ports_for(const fi_info& info, const Settings& settings) {
  if (info.addr_format != FI_FORMAT_UNSPEC && info.addr_format != FI_ADDR_IB_UD) return {};
  return list_ports(or_empty(info.domain_attr).name, settings);
}

/// Whether the port suits a source IP address. On RoCE the address must be on the port's interface.
/// On InfiniBand it may be on any interface but loopback.
bool goes_with(const Port& port, const Address& ip_address) {
  const auto leads_there = [&](const Interface& interface) {
    return interface.has(ip_address) &&
           (port.is_roce() ? interface.name == port.interface : !interface.loopback);
  };
  return ip::is_unspecified(ip_address) || std::ranges::any_of(list_interfaces(), leads_there);
}

std::vector<EntrySpec> entries_on(const std::vector<Port>& ports, Query query) {
  // With FI_SOURCE, node and service say where we will listen, so no endpoint there can be asked.
  std::vector<Address> places;
  if (query.flags & FI_SOURCE && (query.node || query.service) && !UdFormat::is_text(query.node)) {
    places = ip::resolve(AF_UNSPEC, std::exchange(query.node, nullptr),
                         std::exchange(query.service, nullptr));
  }
  const Ends ends = ends_of(query, UdFormat());
  std::vector<EntrySpec> specs;
  for (const Port& port : ports) {
    UdAddress source = port.address;
    bool suits = true;
    if (!places.empty()) {
      source.service = ntohs(ip::port_of(places.front()));
      suits = std::ranges::any_of(places, [&](const Address& ip) { return goes_with(port, ip); });
    } else if (!ends.source.empty()) {
      source = UdAddress::from(ends.source);
      suits = source.gid == port.address.gid;
    }
    if (!suits) {
      log::info("net on {} is left out: the source address is not this port's", port.domain);
      continue;
    }
    specs.push_back({.fabric = port.fabric,
                     .domain = port.domain,
                     .address_format = FI_ADDR_IB_UD,
                     .source = source.packed(),
                     .destination = UdFormat().for_application(ends.destination),
                     // A link-local GID reaches no further than its own Ethernet segment.
                     .last_resort = port.is_roce() && !is_routable(port.address.gid),
                     .pins_regions = true,
                     .make_nic = [facts = port.facts] { return describe_nic(facts); }});
  }
  return specs;
}

}  // namespace
}  // namespace verbs

std::vector<EntrySpec> verbs_entries(const Query& query, const Settings& settings,
                                     const InterfaceFilter& filter) {
  std::vector<verbs::Port> ports = verbs::ports_for(or_empty(query.hints), settings);
  // Filter first: resolving a destination may take a second, which is wasted if no port is left.
  std::erase_if(ports, [&](const verbs::Port& port) {
    return !filter.place_of(port.domain, port.address.gid) || !verbs::can_serve(port);
  });
  if (ports.empty()) return {};
  try {
    return verbs::entries_on(ports, query);
  } catch (const Error& error) {
    log::info("net over verbs is left out: {}", error.what());
    return {};
  }
}

std::unique_ptr<NicDomain> open_verbs_domain(const fi_info& info, const Settings& settings) {
  const std::vector<verbs::Port> ports = verbs::ports_for(info, settings);
  const auto port = std::ranges::find_if(ports, verbs::can_serve);
  if (port != ports.end()) return std::make_unique<verbs::VerbsDomain>(*port, info, settings);
  if (info.addr_format != FI_ADDR_IB_UD) return nullptr;
  const char* name = info.domain_attr->name;
  fail(FI_ENODEV, "fi_domain: no RDMA port \"{}\" is active and can be used", name ? name : "");
}

}  // namespace netshm::net
