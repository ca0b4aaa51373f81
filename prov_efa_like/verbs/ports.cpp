#include "prov_efa_like/verbs/ports.hpp"

#include <endian.h>
#include <net/if.h>
#include <unistd.h>

#include <bit>
#include <filesystem>
#include <fstream>

#include "prov_efa_like/udp/interfaces.hpp"

namespace netshm::net::verbs {
namespace {

constexpr uint8_t kHopLimit = 64;

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)) {}
  std::span<ibv_device*> all() const {
    return {list_.get(), list_ ? static_cast<size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  Owned<ibv_device*, ibv_free_device_list> list_;
};

/// In bits a second. Both codes are single bits.
size_t speed_of(const ibv_port_attr& link) {
  constexpr std::array<size_t, 5> kLanes = {1, 4, 8, 12, 2};
  constexpr std::array<size_t, 8> kLaneMegabits = {2'500,  5'000,  10'000, 10'000,
                                                   14'000, 25'000, 50'000, 100'000};
  const size_t width = std::countr_zero(link.active_width);
  const size_t speed = std::countr_zero(link.active_speed);
  if (width >= kLanes.size() || speed >= kLaneMegabits.size()) return 0;
  return kLanes[width] * kLaneMegabits[speed] * 1'000'000;
}

/// Lower is better.
int rank_of(const ibv_gid_entry& entry) {
  const auto gid = load<Gid>(&entry.gid);
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 3;
  if (!is_routable(gid)) return 2;
  return is_ipv4(gid) ? 0 : 1;
}

ibv_gid_entry choose_gid(ibv_context* context, const Port& port, const Settings& settings) {
  std::vector<ibv_gid_entry> table(size_t{port.limits.phys_port_cnt} * port.link.gid_tbl_len);
  const ssize_t count = ibv_query_gid_table(context, table.data(), table.size(), 0);
  verify(count < 0 ? static_cast<int>(count) : 0, "ibv_query_gid_table");
  table.resize(count);
  std::erase_if(table, [&](const ibv_gid_entry& entry) {
    return entry.port_num != port.number || entry.gid_index > UINT8_MAX ||
           entry.gid_index != settings.gid_index.value_or(entry.gid_index);
  });
  if (!table.empty()) return *std::ranges::min_element(table, {}, rank_of);
  if (!settings.gid_index) fail(FI_ENODATA, "it has no GID");
  fail(FI_EINVAL, "FI_NET_GID_INDEX={} names none of its GIDs", *settings.gid_index);
}

/// Ports that share this name are taken to reach each other.
std::string fabric_of(const Port& port) {
  if (!port.is_roce()) {
    return text("ib-{:016x}-{:04x}", be64toh(load<uint64_t>(port.address.gid.data())),
                port.address.partition & 0x7fff);
  }
  for (const Interface& interface : list_interfaces()) {
    if (gid_of_ip(interface.address) == port.address.gid) return "roce-" + interface.subnet;
  }
  return "roce-" + port.domain;
}

void locate(Port& port, const ibv_device& device) {
  const auto folder = std::filesystem::path(device.ibdev_path) / "device";
  if (int node = 0; std::ifstream(folder / "numa_node") >> node) port.numa_node = node;
  std::error_code ignored;
  port.driver = std::filesystem::read_symlink(folder / "driver", ignored).filename();
  port.pci = parse_pci_address(std::filesystem::canonical(folder, ignored).filename().c_str());
}

void add_port(std::vector<Port>& ports, ibv_context* context, Port port, const Settings& settings) {
  verify(ibv_query_port(context, port.number, &port.link), "ibv_query_port");
  if (port.link.state != IBV_PORT_ACTIVE) return;
  const ibv_gid_entry gid = choose_gid(context, port, settings);
  port.gid_index = static_cast<uint8_t>(gid.gid_index);
  port.address.gid = load<Gid>(&gid.gid);
  port.address.lid = port.is_roce() ? 0 : port.link.lid;
  if (__be16 key = 0; ibv_query_pkey(context, port.number, 0, &key) == 0) {
    port.address.partition = be16toh(key);
  }
  if (std::array<char, IF_NAMESIZE> name{}; if_indextoname(gid.ndev_ifindex, name.data())) {
    port.interface = name.data();
  }
  port.fabric = fabric_of(port);
  locate(port, *context->device);
  ports.push_back(std::move(port));
}

void add_device(std::vector<Port>& ports, ibv_device* device, const Settings& settings) {
  const Owned<ibv_context, ibv_close_device> context(ibv_open_device(device));
  Port port{.device = device->name};
  if (!context || ibv_query_device(context.get(), &port.limits) != 0) {
    return log::info("net on {} is left out: {}", port.device, error_name(errno));
  }
  while (port.number < port.limits.phys_port_cnt) {
    port.domain = ++port.number == 1 ? port.device : text("{}:{}", port.device, port.number);
    try {
      add_port(ports, context.get(), port, settings);
    } catch (const Error& error) {
      log::warn("net on {} is left out: {}", port.domain, error.what());
    }
  }
}

ibv_context* open_named(const std::string& name) {
  const UnforkedMappings unforked;
  const DeviceList devices;
  for (ibv_device* device : devices.all()) {
    if (name == device->name) return created(ibv_open_device(device), "ibv_open_device");
  }
  fail(FI_ENODEV, "the device {} is gone", name);
}

}  // namespace

NicFacts Port::facts() const {
  return {.name = device,
          .device_id = text("{:#06x}", limits.vendor_part_id),
          .device_version = text("{}", limits.hw_ver),
          .vendor_id = text("{:#06x}", limits.vendor_id),
          .driver = driver,
          .firmware = limits.fw_ver,
          .pci = pci,
          .address = gid_text(address.gid),
          .mtu = mtu(),
          .speed = speed_of(link),
          .network_type = is_roce() ? "Ethernet" : "InfiniBand"};
}

ibv_ah_attr Port::route_to(const UdAddress& peer) const {
  ibv_ah_attr route{.dlid = peer.lid, .port_num = number};
  // Within an InfiniBand subnet the LID is enough.
  const bool same_subnet = std::equal(peer.gid.begin(), peer.gid.begin() + 8, address.gid.begin());
  if (is_roce() || !same_subnet || link.flags & IBV_QPF_GRH_REQUIRED) {
    route.is_global = 1;
    route.grh = {.dgid = load<ibv_gid>(&peer.gid), .sgid_index = gid_index, .hop_limit = kHopLimit};
  }
  return route;
}

std::vector<Port> list_ports(const char* domain, const Settings& settings) {
  std::vector<Port> ports;
  // Starting libibverbs takes time, and may print, so it is left alone where it has nothing to
  // open.
  if (access("/dev/infiniband", F_OK) != 0) return ports;
  const DeviceList devices;
  for (ibv_device* device : devices.all()) {
    if (domain && !std::string_view(domain).starts_with(device->name)) continue;
    // iWARP, usNIC and EFA have no RC and UD queue pairs of this kind.
    if (device->transport_type == IBV_TRANSPORT_IB) add_device(ports, device, settings);
  }
  std::erase_if(ports, [&](const Port& port) { return domain && port.domain != domain; });
  std::ranges::sort(ports, {}, [](const Port& port) {
    return std::tuple(port.is_roce(), !is_routable(port.address.gid), port.domain);
  });
  return ports;
}

Adapter::Adapter(Port its_port)
    : port(std::move(its_port)),
      context_(open_named(port.device)),
      commands_(context_->cmd_fd),
      events_(context_->async_fd) {}

bool Adapter::port_is_active() const {
  ibv_port_attr link{};
  return ibv_query_port(context(), port.number, &link) == 0 && link.state == IBV_PORT_ACTIVE;
}

}  // namespace netshm::net::verbs
