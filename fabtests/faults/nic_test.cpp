// What an application needs to choose a NIC, and a core for the progress thread.
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/syscall.h>

#include <cstdarg>
#include <filesystem>
#include <fstream>
#include <map>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// No virtual interface has a PCI address, so ioctl() below gives these one.
std::map<std::string, std::string> pci_addresses;
// In Mb/s. A veth says 10,000.
std::map<std::string, uint32_t> speeds;

std::map<std::string, Info> entries_by_interface() {
  const Info all = find_entry({.hints = [](fi_info& hints) {
    free(std::exchange(hints.domain_attr->name, nullptr));
    hints.addr_format = FI_SOCKADDR_IN;
  }});
  std::map<std::string, Info> entries;
  for (const fi_info* entry = all.get(); entry; entry = entry->next) {
    if (!entry->nic) throw Failure("an entry has no nic");
    entries.emplace(entry->domain_attr->name, fi_dupinfo(entry));
  }
  return entries;
}

// Both ends are on this host, and only the first has an address.
void add_interface(const std::string& name, const std::string& address, bool carrier = true) {
  shell("ip link add name " + name + " mtu 4000 type veth peer name " + name +
        "p && ip address add " + address + " dev " + name + " && ip link set dev " + name + " up");
  if (!carrier) return;
  shell("ip link set dev " + name + "p up");
  doze_until("a carrier",
             [&] { return entries_by_interface()[name]->nic->link_attr->state == FI_LINK_UP; });
}

TEST(NetNic, IsDescribed) {
  const Host host;
  run_alone([&] {
    host.enter();
    add_interface("a", "10.1.0.1/24");
    add_interface("b", "10.2.0.1/24", /*carrier=*/false);
    auto entries = entries_by_interface();
    const fid_nic& nic = *entries["a"]->nic;
    EXPECT_STREQ(nic.device_attr->name, "a");
    EXPECT_STREQ(nic.device_attr->driver, "veth");
    EXPECT_STREQ(nic.link_attr->address, "10.1.0.1");
    EXPECT_STREQ(nic.link_attr->network_type, "Ethernet");
    EXPECT_EQ(nic.link_attr->mtu, 4000U);
    EXPECT_EQ(nic.link_attr->speed, 10'000'000'000U);
    EXPECT_EQ(nic.bus_attr->bus_type, FI_BUS_UNSPEC);
    EXPECT_EQ(entries["b"]->nic->link_attr->state, FI_LINK_DOWN);
    EXPECT_EQ(entries["lo"]->nic->link_attr->speed, 0U);
    EXPECT_NE(strstr(fi_tostr(entries["a"].get(), FI_TYPE_INFO), "nic: a, Ethernet"), nullptr);
  });
}

TEST(NetNic, HasAPciAddressOnlyIfItReachesTheFirst) {
  const Host host;
  run_alone([&] {
    host.enter();
    add_interface("first", "10.1.0.1/24");
    add_interface("beside", "10.1.0.2/24");
    add_interface("apart", "10.2.0.1/24");
    add_interface("unplugged", "10.1.0.3/24", /*carrier=*/false);
    pci_addresses = {{"first", "0000:3b:00.0"},
                     {"beside", "0001:af:02.1"},
                     {"apart", "0000:5e:00.0"},
                     {"unplugged", "0000:3b:00.1"}};
    auto entries = entries_by_interface();
    EXPECT_EQ(entries["first"]->nic->bus_attr->bus_type, FI_BUS_PCI);
    const fi_pci_attr pci = entries["beside"]->nic->bus_attr->attr.pci;
    EXPECT_EQ(std::tuple(pci.domain_id, pci.bus_id, pci.device_id, pci.function_id),
              std::tuple(1, 0xaf, 2, 1));
    EXPECT_EQ(entries["apart"]->nic->bus_attr->bus_type, FI_BUS_UNSPEC);
    EXPECT_EQ(entries["unplugged"]->nic->bus_attr->bus_type, FI_BUS_UNSPEC);
  });
}

std::string first_fabric() {
  const auto any = [](fi_info& hints) { free(std::exchange(hints.domain_attr->name, nullptr)); };
  return find_entry({.hints = any})->fabric_attr->name;
}

TEST(NetNic, TheFastestThatLeadsSomewhereComesFirst) {
  const Host host;
  run_alone([&] {
    host.enter();
    add_interface("management", "10.1.0.1/24");
    add_interface("alone", "10.3.0.1/32");
    add_interface("data", "10.2.0.1/24");
    shell("ip route add default via 10.1.0.254");
    EXPECT_EQ(first_fabric(), "10.1.0.0/24");
    speeds = {{"management", 1000}, {"alone", 100'000}};
    EXPECT_EQ(first_fabric(), "10.2.0.0/24");
    speeds = {{"management", SPEED_UNKNOWN}, {"data", 1000}};
    EXPECT_EQ(first_fabric(), "10.1.0.0/24");
  });
}

TEST(NetNic, OneThatIsProbablyLocalDoesNotWinBySpeed) {
  const Host host;
  run_alone([&] {
    host.enter();
    add_interface("cluster", "10.1.0.1/24");
    add_interface("other", "10.2.0.1/24");
    shell("ip route add default via 10.1.0.254");
    speeds = {{"cluster", 1000}, {"other", SPEED_UNKNOWN}};
    EXPECT_EQ(first_fabric(), "10.1.0.0/24");
    speeds.erase("other");
    pci_addresses = {{"cluster", "0000:3b:00.0"}};  // beside which the other is a mere veth
    EXPECT_EQ(first_fabric(), "10.1.0.0/24");
  });
}

TEST(NetNic, ALinkLocalNetworkComesBeforeAContainerBridge) {
  const Host host;
  run_alone([&] {
    host.enter();
    add_interface("cluster", "169.254.4.1/16");
    shell(
        "ip link add docker0 type bridge; ip link set clusterp master docker0;"
        "ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up");
    doze_until("a carrier", [] {
      return entries_by_interface()["docker0"]->nic->link_attr->state == FI_LINK_UP;
    });
    EXPECT_EQ(first_fabric(), "169.254.0.0/16");
  });
}

TEST(NetNic, ARoutableAddressComesBeforeALinkLocalOne) {
  const Host host;
  run_alone([&] {
    host.enter();
    add_interface("bmc", "169.254.3.1/16");
    add_interface("data", "169.254.4.1/16");
    shell("ip address add fd00:1::1/64 dev data nodad");
    EXPECT_EQ(first_fabric(), "fd00:1::/64");
  });
}

cpu_set_t cpus_of(pid_t thread) {
  cpu_set_t cpus{};
  EXPECT_EQ(sched_getaffinity(thread, sizeof cpus, &cpus), 0);
  return cpus;
}

cpu_set_t cpus_of_progress_thread() {
  pid_t found = 0;
  doze_until("the progress thread", [&] {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      std::ifstream(task.path() / "comm") >> name;
      if (name == "netshm-progress") found = std::stoi(task.path().filename());
    }
    return found != 0;
  });
  return cpus_of(found);
}

TEST(ProgressAffinity, PinsTheThreadAndNotTheApplication) {
  run_alone([] {
    const cpu_set_t before = cpus_of(0);
    if (CPU_COUNT(&before) < 2) throw Skip("cannot run: it needs two CPUs");
    const int cpu = sched_getcpu();
    const Setting pinned("FI_NET_PROGRESS_AFFINITY",
                         (" " + std::to_string(cpu) + ", 8000-8001 ").c_str());
    const Endpoint endpoint;
    const cpu_set_t ours = cpus_of(0);
    const cpu_set_t its = cpus_of_progress_thread();
    EXPECT_TRUE(CPU_EQUAL(&ours, &before));
    EXPECT_EQ(CPU_COUNT(&its), 1);
    EXPECT_TRUE(CPU_ISSET(cpu, &its));
  });
}

TEST(ProgressAffinity, WithNoCpuOfOursIsReportedAndIgnored) {
  const Setting absent("FI_NET_PROGRESS_AFFINITY", "8191");
  run_alone([] {
    const std::string log = log_of("warn", [] { const Endpoint endpoint; });
    EXPECT_NE(log.find("FI_NET_PROGRESS_AFFINITY"), std::string::npos) << log;
  });
}

}  // namespace
}  // namespace fabtest

extern "C" [[gnu::visibility("default")]] int ioctl(int fd, unsigned long command, ...) noexcept {
  va_list arguments;
  va_start(arguments, command);
  auto* request = va_arg(arguments, ifreq*);
  va_end(arguments);
  const auto result = static_cast<int>(syscall(SYS_ioctl, fd, command, request));
  if (result != 0 || command != SIOCETHTOOL) return result;
  auto* info = reinterpret_cast<ethtool_drvinfo*>(request->ifr_data);
  const auto found = fabtest::pci_addresses.find(request->ifr_name);
  if (info->cmd == ETHTOOL_GDRVINFO && found != fabtest::pci_addresses.end())
    found->second.copy(info->bus_info, sizeof info->bus_info - 1);
  const auto speed = fabtest::speeds.find(request->ifr_name);
  if (info->cmd == ETHTOOL_GSET && speed != fabtest::speeds.end())
    ethtool_cmd_speed_set(reinterpret_cast<ethtool_cmd*>(info), speed->second);
  return result;
}
