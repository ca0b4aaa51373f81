// A stand-in for libibverbs, with the faults of real fabrics that Soft-RoCE does not have. It is
// part of the test program, whose symbols the provider finds before the library's. All its NICs are
// in one process, and a packet arrives within the call that posts it.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace fabtest::stand_in {

struct GidEntry {
  std::string address;     // in IPv6's notation
  unsigned interface = 1;  // loopback
};

// All ports of a NIC are alike.
struct Nic {
  uint16_t lid = 0;  // 0 on RoCE
  int mac = 0;
  std::map<uint32_t, GidEntry> gids;
  std::vector<uint16_t> partitions{0xffff};
  uint8_t ports = 1;
  bool active = true;
  bool has_ud = true;
};

struct Fabric {
  std::map<std::string, Nic> nics;
  size_t path_mtu = 4096;  // longer packets vanish
  bool passes_rc = true;
  bool holds_reads = false;  // they wait in their queue pair until release_reads()
  ibv_fork_status fork_status = IBV_FORK_UNNEEDED;
  bool has_registered = false;  // from then on ibv_fork_init fails

  // Runs at the start of each call that enters the kernel on real hardware, with no lock held. It
  // may block. A result other than 0 fails the call with that errno.
  std::function<int(const std::string& call)> on_slow_call;

  // Chooses the datagrams that are lost. It runs with the lock held.
  std::function<bool(std::span<const char> datagram)> loses;

  // What has happened.
  std::vector<ibv_ah_attr> routes;  // of address handles and RC queue pairs
  std::vector<const void*> registered;
  std::multimap<const void*, size_t> pinned;  // those of them that still are
  size_t held_reads = 0;
  size_t timed_out_reads = 0;  // each takes half a second on real hardware
  size_t forkable_rings = 0;   // queue pairs that a fork would tear
};

// Holds the stand-in's lock for as long as it lives, which is usually one expression.
class Locked {
 public:
  Locked();
  Fabric* operator->() const;

 private:
  std::unique_lock<std::recursive_mutex> guard_;
};
inline Locked fabric() { return {}; }

void raise_event(const std::string& nic, ibv_event_type event);
void release_reads();

// The process is about to put other pages at these addresses. As with a real NIC, the registrations
// that touch them keep the old ones.
void detach_pages(std::span<const uint8_t> memory);
// How many of these bytes a peer could read, if it had been told the keys.
size_t remotely_readable(std::span<const uint8_t> memory);

}  // namespace fabtest::stand_in
