#include "fabtests/support/network.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "fabtests/support/waiting.hpp"

namespace fabtest {
namespace {

bool raise_loopback() {
  ifreq request{};
  strcpy(request.ifr_name, "lo");
  request.ifr_flags = IFF_UP;
  const int fd = socket(AF_INET, SOCK_DGRAM, 0);
  const bool raised = ioctl(fd, SIOCSIFFLAGS, &request) == 0;
  close(fd);
  return raised;
}

bool become_namespace_root() {
  const auto write = [](const char* path, const std::string& text) {
    return (std::ofstream(path) << text << std::flush).good();
  };
  const std::string user = "0 " + std::to_string(geteuid()) + " 1";
  const std::string group = "0 " + std::to_string(getegid()) + " 1";
  return unshare(CLONE_NEWUSER) == 0 && write("/proc/self/setgroups", "deny") &&
         write("/proc/self/uid_map", user) && write("/proc/self/gid_map", group);
}

int open_own_namespace() { return open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC); }

// Brings the process back to the namespace in which it was.
class Excursion {
 public:
  Excursion() = default;
  Excursion(const Excursion&) = delete;
  ~Excursion() {
    setns(home_, CLONE_NEWNET);
    close(home_);
  }

 private:
  int home_ = open_own_namespace();
};

void join_namespace(int fd) {
  if (setns(fd, CLONE_NEWNET) != 0) throw Failure("cannot enter a network namespace");
}

}  // namespace

bool enter_private_network() {
  if (unshare(CLONE_NEWNET) != 0 && (!become_namespace_root() || unshare(CLONE_NEWNET) != 0)) {
    return false;
  }
  return raise_loopback();
}

void shell(const std::string& command) {
  if (system(("set -e; PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) != 0) {
    throw Failure("command failed: " + command);
  }
}

uint64_t bytes_sent_on(const std::string& interface) {
  constexpr int kSentBytesColumn = 9;
  std::ifstream table("/proc/self/net/dev");
  for (std::string line; std::getline(table, line);) {
    std::istringstream row(line);
    std::string name;
    std::getline(row >> std::ws, name, ':');
    if (name != interface) continue;
    uint64_t value = 0;
    for (int column = 0; column < kSentBytesColumn; ++column) row >> value;
    return value;
  }
  throw Failure("no interface named " + interface);
}

Host::Host() {
  const Excursion excursion;
  if (unshare(CLONE_NEWNET) != 0 || !raise_loopback()) throw Failure("cannot create a host");
  namespace_ = open_own_namespace();
  path_ = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(namespace_);
}

Host::~Host() { close(namespace_); }

void Host::enter() const {
  join_namespace(namespace_);
  target().domain = interface;
}

void Host::shell(const std::string& command) const {
  const Excursion excursion;
  join_namespace(namespace_);
  fabtest::shell(command);
}

void Host::link(Host& other, int mtu) {
  const std::string raise = " dev eth0; ip link set eth0 up mtu " + std::to_string(mtu);
  shell("ip link add eth0 type veth peer name eth0 netns " + other.path());
  shell("ip address add 10.77.0.1/24" + raise);
  other.shell("ip address add 10.77.0.2/24" + raise);
  // The carrier is reported a moment after both ends are up; asking for it settles it.
  for (Host* host : {this, &other}) {
    host->interface = "eth0";
    host->shell("timeout 10 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do :; done'");
  }
}

void Host::lose_packets(int percent) const {
  shell(
      "ip link set " + interface + " gso_max_segs 1; nft 'add table inet loss; " +
      "add chain inet loss in { type filter hook input priority 0; }; flush chain inet loss in; " +
      "add rule inet loss in meta l4proto udp numgen random mod 1000 < " +
      std::to_string(percent * 10) + " drop'");
}

}  // namespace fabtest
