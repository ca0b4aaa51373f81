// Arrangements and conversations that many fault tests share.
//
// A suite's name says where it runs: Shm* on `net;shm` and `shm`, Net* on `net`, Mixed* on
// `net;shm`, and any other on all three.
#pragma once

#include <list>

#include "fabtests/faults/process.hpp"
#include "fabtests/support/fabtest.hpp"

namespace fabtest {

// Too large to be sent before its receive is posted.
inline constexpr size_t kRendezvous = 4 * kMiB;

// The promised time for reporting a death.
inline constexpr std::chrono::milliseconds kDeathNotice = 1s;

// For the ranks that start while it lives.
struct ShortPeerTimeout {
  std::chrono::milliseconds time = scaled(1s);
  Setting setting{"FI_NET_PEER_TIMEOUT", (std::to_string(time.count()) + "ms").c_str()};
};

// A rank that connects, runs `body`, and closes once every living rank has done so.
RankBody as_node(const NodeBody& body, const Config& config = {});

// The same, after `prepare` has run in the new process.
RankBody as_node(const RankBody& prepare, const NodeBody& body);

// Cases that mostly wait, run all at once. Each has a process and a loopback interface of its own.
class SideBySide {
 public:
  void start(const std::string& name, const std::function<void()>& body);
  void join();

 private:
  std::list<Job> jobs_;
};

// Keeps a rank making progress until the test kills it.
[[noreturn]] void live_until_killed();

// For an endpoint that gets the same address each time.
Config at_port(const char* port);

struct TwoHosts {
  explicit TwoHosts(int mtu = 1500) { first.link(second, mtu); }
  void run(const NodeBody& on_first, const NodeBody& on_second) const;

  Host first;
  Host second;
};

// Drops the UDP and TCP packets that arrive at this process's host and fit an nftables `match`.
void drop_arrivals(const std::string& match = "");
void stop_dropping();

// The shell commands that give a host an nftables rule for what arrives, and take it away.
std::string firewall(const std::string& rule);
inline constexpr const char* kRemoveFirewall = "nft delete table inet fault";

// A shell command after which a host sends no ICMP.
inline constexpr const char* kMuteIcmp =
    "nft 'add table ip mute; add chain ip mute out { type filter hook output priority 0; };"
    "add rule ip mute out ip protocol icmp drop'";

// Collective for a pair.
Bytes name_of_other(Node& node);

// Collective for a pair: one small message each way, which settles the path.
void greet(Node& node);

// Collective for a pair: messages of sizes that take every protocol, then RMA, all checked.
void exchange_every_size(Node& node);

// Sends an empty message to a peer that may not be up yet, or whose last life we may still believe
// in.
void send_until_it_arrives(Endpoint& from, fi_addr_t to, uint64_t tag);

// The calls that take flags, with FI_COMPLETION added. The context is the address of the bytes.
void post_flagged_send(Endpoint& from, fi_addr_t to, const Bytes& bytes, uint64_t tag,
                       uint64_t flags);
// Its completion says that the message has arrived, and its failure has its context.
void post_acknowledged_send(Endpoint& from, fi_addr_t to, const Bytes& bytes, uint64_t tag = 0);
void post_write(Endpoint& from, fi_addr_t to, const Bytes& bytes, Remote remote,
                uint64_t flags = FI_DELIVERY_COMPLETE);
void post_read(Endpoint& from, fi_addr_t to, Bytes& bytes, Remote remote);

// Adds 1 to a remote FI_UINT64, whose old value goes to the 8 `bytes`.
void post_increment(Endpoint& from, fi_addr_t to, Bytes& bytes, Remote remote);

void expect_resident_below(size_t bytes);
void expect_only_shm(const Endpoint& endpoint);
void expect_only_net(const Endpoint& endpoint);

// An error whose text names the address.
testing::AssertionResult blames(const Completion& completion, const Av& av, const Bytes& name);

std::string numbered(const char* event, uint64_t number);

}  // namespace fabtest
