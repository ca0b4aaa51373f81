#include "prov_efa_like/udp/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <bit>
#include <fstream>
#include <memory>
#include <set>
#include <tuple>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net {
namespace {

std::set<std::string> interfaces_with_default_route() {
  std::set<std::string> names;
  std::ifstream routes("/proc/thread-self/net/route");
  for (std::string name, destination, rest;
       routes >> name >> destination && getline(routes, rest);) {
    if (destination == "00000000") names.insert(name);
  }
  return names;
}

ifreq request_for(const char* name) {
  ifreq request{};
  std::string_view(name).copy(request.ifr_name, sizeof request.ifr_name - 1);
  return request;
}

Descriptor socket_for_ioctl() {
  return Descriptor::open(
      [] { return checked(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"); });
}

/// All zeros where the driver does not answer. Unlike /sys, this follows our network namespace.
template <class Answer>
Answer ask_ethtool(const Descriptor& socket, const char* name, uint32_t command) {
  Answer answer{.cmd = command};
  ifreq request = request_for(name);
  request.ifr_data = reinterpret_cast<char*>(&answer);
  return ioctl(socket.get(), SIOCETHTOOL, &request) == 0 ? answer : Answer{};
}

/// These are usually a container runtime's or a VPN's, and lead to no other host of the job.
bool is_virtual(const Descriptor& socket, const char* name) {
  const auto info = ask_ethtool<ethtool_drvinfo>(socket, name, ETHTOOL_GDRVINFO);
  const std::string_view driver = info.driver;
  return driver == "bridge" || driver == "dummy" || driver == "tun" || driver == "vxlan";
}

const char* network_type_of(const Descriptor& socket, const char* name) {
  ifreq request = request_for(name);
  if (ioctl(socket.get(), SIOCGIFHWADDR, &request) != 0) return "";
  switch (request.ifr_hwaddr.sa_family) {
    case ARPHRD_ETHER: return "Ethernet";
    case ARPHRD_INFINIBAND: return "InfiniBand";
    case ARPHRD_LOOPBACK: return "Loopback";
    default: return "IP";
  }
}

std::string subnet_of(const Address& address, const sockaddr* netmask) {
  const Bytes host = ip::host_of(address);
  const size_t offset = host.data() - address.bytes().data();
  std::array<std::byte, 16> network{};
  int bits = 0;
  for (size_t i = 0; i < host.size(); ++i) {
    const std::byte mask =
        netmask ? reinterpret_cast<const std::byte*>(netmask)[offset + i] : std::byte{0xff};
    network[i] = host[i] & mask;
    bits += std::popcount(static_cast<uint8_t>(mask));
  }
  return text("{}/{}", ip::host_text(ip::family_of(address), network), bits);
}

}  // namespace

bool Interface::has(const Address& other) const {
  if (ip::family_of(other) != ip::family_of(address)) return false;
  // All of 127/8 is loopback's.
  if (subnet == "127.0.0.0/8") return ip::host_of(other)[0] == std::byte{127};
  return std::ranges::equal(ip::host_of(other), ip::host_of(address));
}

NicFacts Interface::facts() const {
  const Descriptor socket = socket_for_ioctl();
  const auto driver = ask_ethtool<ethtool_drvinfo>(socket, name.c_str(), ETHTOOL_GDRVINFO);
  const auto link = ask_ethtool<ethtool_cmd>(socket, name.c_str(), ETHTOOL_GSET);
  const uint32_t megabits = ethtool_cmd_speed(&link);
  return {
      .name = name,
      .driver = driver.driver,
      .firmware = driver.fw_version,
      // An MPI gives ranks to every NIC that has a PCI address, and this one would lead nowhere.
      .pci = running ? parse_pci_address(driver.bus_info) : std::nullopt,
      .address = ip::host_text(ip::family_of(address), ip::host_of(address)),
      .mtu = mtu,
      .speed = megabits == static_cast<uint32_t>(SPEED_UNKNOWN) ? 0 : size_t{megabits} * 1'000'000,
      .up = running,
      .network_type = network_type_of(socket, name.c_str())};
}

std::vector<Interface> list_interfaces() {
  ifaddrs* all = nullptr;
  checked(getifaddrs(&all), "getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(all, freeifaddrs);
  const Descriptor socket = socket_for_ioctl();
  const std::set<std::string> routed = interfaces_with_default_route();

  using Rank = std::tuple<bool, bool, bool, bool, bool, bool>;
  std::vector<std::pair<Rank, Interface>> found;
  for (const ifaddrs* next = all; next; next = next->ifa_next) {
    const int family = next->ifa_addr ? next->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || !(next->ifa_flags & IFF_UP)) continue;
    const Address address = IpFormat(family).parse(next->ifa_addr, SIZE_MAX).value();
    const ip::SocketAddress raw(address);
    if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&raw.v6.sin6_addr)) continue;
    ifreq mtu = request_for(next->ifa_name);
    if (ioctl(socket.get(), SIOCGIFMTU, &mtu) != 0) continue;

    const unsigned flags = next->ifa_flags;
    const bool loopback = flags & IFF_LOOPBACK;
    const bool tunnel = flags & (IFF_POINTOPOINT | IFF_NOARP);
    const Rank rank{loopback,
                    !(flags & IFF_RUNNING),
                    tunnel,
                    !routed.contains(next->ifa_name),
                    is_virtual(socket, next->ifa_name),
                    family == AF_INET6};
    found.push_back({rank,
                     {next->ifa_name, address, subnet_of(address, next->ifa_netmask),
                      static_cast<size_t>(mtu.ifr_mtu), loopback, (flags & IFF_RUNNING) != 0}});
  }
  std::ranges::stable_sort(found, {}, &std::pair<Rank, Interface>::first);
  std::vector<Interface> interfaces;
  interfaces.reserve(found.size());
  for (auto& [rank, interface] : found) interfaces.push_back(std::move(interface));
  return interfaces;
}

Address source_towards(const Address& destination) {
  // Connecting a UDP socket only looks the route up; nothing is sent.
  const int family = ip::family_of(destination);
  const Descriptor socket =
      Descriptor::open([&] { return ::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  ip::SocketAddress address(ip::with_port(destination, 1));
  socklen_t size = sizeof address;
  if (connect(socket.get(), &address.any, destination.size()) != 0 ||
      getsockname(socket.get(), &address.any, &size) != 0) {
    return {};
  }
  return IpFormat(family).parse(&address, size).value_or(Address{});
}

}  // namespace netshm::net
