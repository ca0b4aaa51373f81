#include "prov_efa_like/verbs/port_tables.hpp"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>

#include "core/base/abi.hpp"
#include "prov_efa_like/verbs/ud_address.hpp"

namespace netshm::net::verbs {
namespace {

// A route names its source GID in one byte.
constexpr int kMostGids = 256;

/// The order in which we prefer GIDs: lower is better.
int rank_of(const ibv_gid_entry& entry) {
  const auto gid = load<Gid>(&entry.gid);
  const bool version_2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
  if (!is_routable(gid)) return version_2 ? 3 : 4;
  if (!version_2) return 2;
  return is_ipv4(gid) ? 0 : 1;
}

/// The kernel makes a RoCE GID of each IP address, and a link-local one of the MAC address.
std::optional<Gid> gid_made_of(const sockaddr* address) {
  const int family = address ? address->sa_family : AF_UNSPEC;
  if (family == AF_INET || family == AF_INET6)
    return gid_of_ip(IpFormat(family).parse(address, SIZE_MAX).value());
  if (family != AF_PACKET) return {};
  const auto& mac = reinterpret_cast<const sockaddr_ll*>(address)->sll_addr;
  const uint8_t first = mac[0] ^ 2;
  return Gid{0xfe,  0x80,   0,      0,    0,    0,      0,      0,
             first, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
}

/// The GIDs that this network namespace's addresses give, each with the index of its interface.
std::set<std::pair<Gid, unsigned>> gids_of_interfaces() {
  ifaddrs* all = nullptr;
  checked(getifaddrs(&all), "getifaddrs");
  const Owned<ifaddrs, freeifaddrs> owner(all);
  std::set<std::pair<Gid, unsigned>> gids;
  for (const ifaddrs* next = all; next; next = next->ifa_next) {
    if (const auto gid = gid_made_of(next->ifa_addr))
      gids.emplace(*gid, if_nametoindex(next->ifa_name));
  }
  return gids;
}

}  // namespace

PortTables::PortTables(ibv_context* context, uint8_t port) : context_(context), port_(port) {
  verify(ibv_query_port(context, port, &link_), "ibv_query_port");
}

/// We query single entries, as the kernel cannot return the table of a device with many ports.
std::optional<ibv_gid_entry> PortTables::gid_at(uint32_t index) const {
  ibv_gid_entry entry{};
  if (ibv_query_gid_ex(context_, port_, index, &entry, 0) != 0) return {};
  return entry;
}

/// Containers that share a RoCE device see each other's GIDs, so this leaves the others' out.
std::vector<ibv_gid_entry> PortTables::own_gids() const {
  std::vector<ibv_gid_entry> gids;
  for (int index = 0; index < std::min(link_.gid_tbl_len, kMostGids); ++index) {
    if (const auto entry = gid_at(index)) gids.push_back(*entry);
    if (!is_roce() && !gids.empty()) return gids;  // on InfiniBand the first will do
  }
  const auto ours = gids_of_interfaces();
  std::erase_if(gids, [&](const ibv_gid_entry& entry) {
    return !ours.contains({load<Gid>(&entry.gid), entry.ndev_ifindex});
  });
  return gids;
}

ibv_gid_entry PortTables::choose_gid(const Settings& settings) const {
  if (settings.gid_index) {
    if (const auto entry = gid_at(*settings.gid_index)) return *entry;
    fail(FI_EINVAL, "FI_NET_GID_INDEX={} names none of its GIDs", *settings.gid_index);
  }
  const std::vector<ibv_gid_entry> gids = own_gids();
  if (gids.empty()) fail(FI_ENODATA, "none of its GIDs is an address of this network namespace");
  return *std::ranges::min_element(gids, {}, rank_of);
}

std::optional<uint8_t> PortTables::find_gid(const ibv_gid_entry& chosen) const {
  const auto is_it = [&](const ibv_gid_entry& entry) {
    return load<Gid>(&entry.gid) == load<Gid>(&chosen.gid) && entry.gid_type == chosen.gid_type;
  };
  const auto in_place = gid_at(chosen.gid_index);
  if (in_place && is_it(*in_place) && in_place->ndev_ifindex == chosen.ndev_ifindex)
    return chosen.gid_index;
  for (const ibv_gid_entry& entry : own_gids()) {
    if (is_it(entry)) return entry.gid_index;
  }
  return {};
}

/// Prefers full membership, because two limited members of a partition cannot talk to each other.
std::optional<Partition> PortTables::find_partition(std::optional<uint16_t> key) const {
  if (is_roce()) return Partition{0, 0xffff};  // Ethernet has only the default partition
  std::optional<Partition> limited;
  for (uint16_t index = 0; index < link_.pkey_tbl_len; ++index) {
    __be16 entry = 0;
    if (ibv_query_pkey(context_, port_, index, &entry) != 0) continue;
    const Partition partition{index, be16toh(entry)};
    const uint16_t number = partition.key & ~Partition::kFullMember;
    if (number == 0 || (key && number != (*key & ~Partition::kFullMember))) continue;
    if (partition.key & Partition::kFullMember) return partition;
    if (!limited) limited = partition;
  }
  return limited;
}

Partition PortTables::choose_partition(const Settings& settings) const {
  if (const auto partition = find_partition(settings.partition)) return *partition;
  if (!settings.partition) fail(FI_ENODATA, "it is in no partition");
  fail(FI_EINVAL, "FI_NET_PKEY={:#x} names none of its partitions", *settings.partition);
}

}  // namespace netshm::net::verbs
