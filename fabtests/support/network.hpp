// Network namespaces, which stand for hosts. None has a route to the outside.
#pragma once

#include <cstdint>
#include <string>

namespace fabtest {

// Moves this process into a namespace that has `lo` alone, as root of a user namespace if need be.
bool enter_private_network();

// Runs a shell command in this process's namespace, and throws if it fails.
void shell(const std::string& command);

// The bytes sent so far on an interface of this process's namespace.
uint64_t bytes_sent_on(const std::string& interface);

class Host {
 public:
  Host();
  ~Host();
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  // Moves this process to the host, and makes the host's interface the domain under test.
  void enter() const;
  void shell(const std::string& command) const;

  // Joins two hosts by a veth pair, "eth0" at both ends: this one is 10.77.0.1, the other .2.
  void link(Host& other, int mtu = 1500);

  // Drops that share of the UDP packets that arrive here, one by one. Needs nftables.
  void lose_packets(int percent) const;

  // The name by which `ip link set ... netns` knows the host.
  const std::string& path() const { return path_; }

  std::string interface = "lo";

 private:
  int namespace_ = -1;
  std::string path_;
};

}  // namespace fabtest
