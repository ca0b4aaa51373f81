#include "prov_efa_like/verbs/ports.hpp"

#include <endian.h>
#include <net/if.h>
#include <unistd.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "prov_efa_like/udp/interfaces.hpp"

namespace netshm::net::verbs {
namespace {

std::atomic<bool> we_enabled_fork_safety = false;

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

/// In bits a second. The link's width and its speed are each coded as a single bit.
size_t speed_of(const ibv_port_attr& link) {
  constexpr std::array<size_t, 5> kLanes = {1, 4, 8, 12, 2};
  constexpr std::array<size_t, 8> kLaneMegabits = {2'500,  5'000,  10'000, 10'000,
                                                   14'000, 25'000, 50'000, 100'000};
  const size_t width = std::countr_zero(link.active_width);
  const size_t speed = std::countr_zero(link.active_speed);
  if (width >= kLanes.size() || speed >= kLaneMegabits.size()) return 0;
  return kLanes[width] * kLaneMegabits[speed] * 1'000'000;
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

void describe(Port& port, const ibv_device& device) {
  const auto folder = std::filesystem::path(device.ibdev_path) / "device";
  if (int node = 0; std::ifstream(folder / "numa_node") >> node) port.numa_node = node;
  std::error_code ignored;
  port.facts = {
      .name = port.device,
      .device_id = text("{:#06x}", port.limits.vendor_part_id),
      .device_version = text("{}", port.limits.hw_ver),
      .vendor_id = text("{:#06x}", port.limits.vendor_id),
      .driver = std::filesystem::read_symlink(folder / "driver", ignored).filename(),
      .firmware = port.limits.fw_ver,
      .pci = parse_pci_address(std::filesystem::canonical(folder, ignored).filename().c_str()),
      .address = gid_text(port.address.gid),
      .mtu = port.mtu(),
      .speed = speed_of(port.link),
      .network_type = port.is_roce() ? "Ethernet" : "InfiniBand"};
}

void add_port(std::vector<Port>& ports, ibv_context* context, Port port, const Settings& settings) {
  const PortTables tables(context, port.number);
  port.link = tables.link();
  if (port.link.state != IBV_PORT_ACTIVE) return;
  port.gid = tables.choose_gid(settings);
  port.address.gid = load<Gid>(&port.gid.gid);
  port.address.lid = port.is_roce() ? 0 : port.link.lid;
  const Partition partition = tables.choose_partition(settings);
  port.address.partition = partition.key;
  port.partition_index = partition.index;
  if (std::array<char, IF_NAMESIZE> name{}; if_indextoname(port.gid.ndev_ifindex, name.data())) {
    port.interface = name.data();
  }
  port.fabric = fabric_of(port);
  describe(port, *context->device);
  ports.push_back(std::move(port));
}

void add_device(std::vector<Port>& ports, ibv_device* device, const Settings& settings) {
  const OpenDevice context(ibv_open_device(device));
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

/// Before Linux 5.12 a fork may leave registered pages to the child, and drivers keep their rings
/// in such pages.
void protect_from_fork() {
  if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return;
  we_enabled_fork_safety = true;
  if (ibv_fork_init() == 0) return;
  fail(FI_ENODATA, "a fork would corrupt its queues: it needs Linux 5.12, or RDMAV_FORK_SAFE=1");
}

/// Throws if the port cannot make a UD queue pair. Some RoCE devices cannot, and do not say so.
void try_ud_pair(const Port& port) {
  const OpenDevice context = open_device_of(port);
  const ProtectionDomain domain(created(ibv_alloc_pd(context.get()), "ibv_alloc_pd"));
  const Completions queue(
      created(ibv_create_cq(context.get(), 2, nullptr, nullptr, 0), "ibv_create_cq"),
      ibv_destroy_cq);
  const QueuePair pair(domain.get(), queue, queue, {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_UD});
  created(pair.get(), "creating a UD queue pair");
}

}  // namespace

std::vector<Port> list_ports(const char* domain, const Settings& settings) {
  std::vector<Port> ports;
  // Starting libibverbs takes time and may print, so we avoid it on a host without RDMA devices.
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

bool can_serve(const Port& port) {
  struct Proven {
    std::mutex mutex;
    std::set<std::string> devices;
  };
  Proven& proven = per_process<Proven>();
  const std::lock_guard guard(proven.mutex);
  if (proven.devices.contains(port.device)) return true;
  try {
    protect_from_fork();
    try_ud_pair(port);
  } catch (const Error& error) {
    log::warn("net on {} is left out: {}{}", port.domain, error.what(),
              error.code() == ENOMEM ? "; RLIMIT_MEMLOCK (ulimit -l) may be too low" : "");
    return false;
  }
  proven.devices.insert(port.device);
  return true;
}

bool may_register_buffers() {
  // After ibv_fork_init a child lacks every registered page. Only the user may opt into that.
  if (!we_enabled_fork_safety) return true;
  log::info("RDMA read is off: it needs Linux 5.12, or RDMAV_FORK_SAFE=1");
  return false;
}

OpenDevice open_device_of(const Port& port) {
  const UnforkedMappings unforked;
  const DeviceList devices;
  for (ibv_device* device : devices.all()) {
    if (port.device == device->name)
      return OpenDevice(created(ibv_open_device(device), "ibv_open_device"));
  }
  fail(FI_ENODEV, "the device {} is gone", port.device);
}

}  // namespace netshm::net::verbs
