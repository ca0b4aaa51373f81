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

/// Their names, each with the address family of such a route.
std::set<std::pair<std::string, int>> interfaces_with_default_route() {
  std::set<std::pair<std::string, int>> found;
  std::ifstream routes("/proc/thread-self/net/route");
  for (std::string name, destination, rest;
       routes >> name >> destination && getline(routes, rest);) {
    if (destination == "00000000") found.emplace(name, AF_INET);
  }
  // Each line begins with a prefix of 32 digits and its length, and ends in the interface's name.
  std::ifstream routes6("/proc/thread-self/net/ipv6_route");
  for (std::string prefix, bits, rest; routes6 >> prefix >> bits && getline(routes6, rest);) {
    if (bits == "00") found.emplace(rest.substr(rest.rfind(' ') + 1), AF_INET6);
  }
  return found;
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

bool is_on_a_bus(const ethtool_drvinfo& info) {
  return parse_pci_address(info.bus_info).has_value();
}

/// These are usually a container runtime's or a VPN's, and lead to no other host of the job. So is
/// a veth, unless the host has no hardware, as in a container.
bool is_virtual(const Descriptor& socket, const char* name, bool host_has_hardware) {
  constexpr std::array<std::string_view, 6> kDrivers{"bridge", "dummy",       "tun",
                                                     "vxlan",  "openvswitch", "geneve"};
  const auto info = ask_ethtool<ethtool_drvinfo>(socket, name, ETHTOOL_GDRVINFO);
  const std::string_view driver = info.driver;
  return std::ranges::count(kDrivers, driver) > 0 ||
         (driver == "veth" && host_has_hardware && !is_on_a_bus(info));
}

bool has_hardware(const Descriptor& socket, const ifaddrs* all) {
  for (; all; all = all->ifa_next) {
    if (all->ifa_flags & IFF_RUNNING &&
        is_on_a_bus(ask_ethtool<ethtool_drvinfo>(socket, all->ifa_name, ETHTOOL_GDRVINFO)))
      return true;
  }
  return false;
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

/// In bits a second, or 0 if the driver does not know.
size_t speed_of(const Descriptor& socket, const char* name) {
  const auto link = ask_ethtool<ethtool_cmd>(socket, name, ETHTOOL_GSET);
  const uint32_t megabits = ethtool_cmd_speed(&link);
  return megabits == static_cast<uint32_t>(SPEED_UNKNOWN) ? 0 : size_t{megabits} * 1'000'000;
}

unsigned prefix_bits_of(const Address& address, const sockaddr* netmask) {
  const Bytes host = ip::host_of(address);
  if (!netmask) return 8 * host.size();
  const auto* mask =
      reinterpret_cast<const uint8_t*>(netmask) + (host.data() - address.bytes().data());
  unsigned bits = 0;
  for (size_t i = 0; i < host.size(); ++i) bits += std::popcount(mask[i]);
  return bits;
}

std::array<std::byte, 16> network_of(const Address& address, unsigned prefix_bits) {
  std::array<std::byte, 16> network{};
  const Bytes host = ip::host_of(address);
  for (unsigned bit = 0; bit < prefix_bits; ++bit)
    network[bit / 8] |= host[bit / 8] & std::byte{0x80} >> bit % 8;
  return network;
}

/// All links have the prefix fe80::/64, and are not interchangeable, so their names have a zone.
std::string subnet_of(const Interface& interface) {
  const Address& address = interface.address;
  return text("{}{}/{}",
              ip::host_text(ip::family_of(address), network_of(address, interface.prefix_bits)),
              ip::needs_scope(address) ? "%" + interface.name : "", interface.prefix_bits);
}

/// How likely an address is to reach the other hosts of a job, from the most likely down.
enum class Reach { routable, link_local, doubtful, tunnel, scoped, nowhere, loopback };

Reach reach_of(const Interface& interface, unsigned flags, bool seems_virtual) {
  if (interface.loopback) return Reach::loopback;
  if (!interface.running) return Reach::nowhere;
  const bool is_alone = interface.prefix_bits == 8 * ip::host_of(interface.address).size();
  const bool is_tunnel = flags & (IFF_POINTOPOINT | IFF_NOARP);
  const bool is_doubtful = (is_alone || seems_virtual) && !interface.has_default_route;
  if (ip::is_link_local(interface.address)) {
    if (is_doubtful || is_tunnel) return Reach::nowhere;
    // The port of a bridge may have an address in fe80::/10 that is of no use.
    return ip::needs_scope(interface.address) ? Reach::scoped : Reach::link_local;
  }
  return is_tunnel ? Reach::tunnel : is_doubtful ? Reach::doubtful : Reach::routable;
}

/// The lower, the better. A virtual machine's NIC often tells no speed, and counts as a usual one
/// if it has the default route.
auto rank_of(const Interface& interface, Reach reach, size_t speed) {
  constexpr size_t kUsualSpeed = 10'000'000'000;
  if (speed == 0 && interface.has_default_route) speed = kUsualSpeed;
  return std::tuple(reach, -static_cast<int64_t>(speed), !interface.has_default_route,
                    ip::family_of(interface.address) == AF_INET6);
}

}  // namespace

bool Interface::is_beside(const Address& other) const {
  return ip::family_of(other) == ip::family_of(address) &&
         network_of(other, prefix_bits) == network_of(address, prefix_bits);
}

bool Interface::has(const Address& other) const {
  if (ip::family_of(other) != ip::family_of(address)) return false;
  // All of 127/8 is loopback's.
  if (subnet == "127.0.0.0/8") return ip::host_of(other)[0] == std::byte{127};
  return std::ranges::equal(ip::host_of(other), ip::host_of(address));
}

NicFacts Interface::facts() const {
  const Descriptor socket = socket_for_ioctl();
  const auto driver = ask_ethtool<ethtool_drvinfo>(socket, name.c_str(), ETHTOOL_GDRVINFO);
  return {
      .name = name,
      .driver = driver.driver,
      .firmware = driver.fw_version,
      // An MPI gives ranks to every NIC that has a PCI address, and this one would lead nowhere.
      .pci = running ? parse_pci_address(driver.bus_info) : std::nullopt,
      .address = ip::host_text(ip::family_of(address), ip::host_of(address)),
      .mtu = mtu,
      .speed = speed_of(socket, name.c_str()),
      .up = running,
      .network_type = network_type_of(socket, name.c_str())};
}

std::vector<Interface> list_interfaces(bool with_those_that_are_down) {
  ifaddrs* all = nullptr;
  checked(getifaddrs(&all), "getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(all, freeifaddrs);
  const Descriptor socket = socket_for_ioctl();
  const auto routed = interfaces_with_default_route();
  const bool host_has_hardware = has_hardware(socket, all);

  using Rank = decltype(rank_of({}, {}, 0));
  std::set<std::string> with_wider_address;
  std::vector<std::pair<Rank, Interface>> found;
  for (const ifaddrs* next = all; next; next = next->ifa_next) {
    const int family = next->ifa_addr ? next->ifa_addr->sa_family : AF_UNSPEC;
    const unsigned flags = next->ifa_flags;
    if ((family != AF_INET && family != AF_INET6) || !(flags & IFF_UP || with_those_that_are_down))
      continue;
    ifreq mtu = request_for(next->ifa_name);
    ifreq index = mtu;
    if (ioctl(socket.get(), SIOCGIFMTU, &mtu) != 0 ||
        ioctl(socket.get(), SIOCGIFINDEX, &index) != 0)
      continue;
    const Address address = IpFormat(family).parse(next->ifa_addr, SIZE_MAX).value();
    const auto is_routed = [&](int by) { return routed.contains({next->ifa_name, by}); };
    Interface interface {
      .name = next->ifa_name, .address = address, .mtu = static_cast<size_t>(mtu.ifr_mtu),
      .loopback = (flags & IFF_LOOPBACK) != 0, .running = (flags & IFF_RUNNING) != 0,
      .has_default_route = is_routed(AF_INET) || is_routed(AF_INET6),
      .routes_its_family = is_routed(family), .index = static_cast<unsigned>(index.ifr_ifindex),
      .prefix_bits = prefix_bits_of(address, next->ifa_netmask)
    };
    interface.subnet = subnet_of(interface);
    if (!ip::is_link_local(address)) with_wider_address.insert(interface.name);
    const Reach reach =
        reach_of(interface, flags, is_virtual(socket, next->ifa_name, host_has_hardware));
    const Rank rank = rank_of(interface, reach, speed_of(socket, next->ifa_name));
    found.emplace_back(rank, std::move(interface));
  }
  std::erase_if(found, [&](const auto& each) {
    const Interface& interface = each.second;
    return ip::needs_scope(interface.address) &&
           (!interface.running || with_wider_address.contains(interface.name));
  });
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
