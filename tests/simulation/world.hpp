// A network of real contexts and transports on simulated devices, in virtual time. Nothing here
// reads a clock or the system's randomness, so one seed always gives the same run.
#pragma once

#include <deque>
#include <map>

#include "prov_efa_like/connections/transport.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "tests/simulation/tcp_network.hpp"
#include "tests/simulation/thread.hpp"
#include "tests/support/bench.hpp"
#include "tests/support/bottleneck.hpp"
#include "tests/support/dice.hpp"

namespace netshm::test {

using Datagram = std::vector<std::byte>;
constexpr unsigned kPaths = 4;

/// What the network does to datagrams. It may be changed at any time.
struct Weather {
  unsigned loss = 0;  // these in percent
  unsigned duplicates = 0;
  unsigned stragglers = 0;
  unsigned busy = 0;  // sends that the device turns down
  bool full = false;  // devices take nothing, and say when that is over: see Node::report_room()
  Duration delay = 5us;
  Duration jitter{};
  Duration straggling = 5ms;  // at most; also how late a duplicate is
  size_t narrowest_hop = SIZE_MAX;
  bool icmp_errors = true;                // whether a closed port or a narrow hop says so
  std::array<Duration, kPaths> detour{};  // kDeadPath loses all
};
constexpr Duration kDeadPath = Duration::max();

/// What a node's application does between the calls that a test makes for it.
enum class Habit {
  spins,     // it polls as soon as a datagram comes, or the transport has a deadline
  sleeps,    // it polls, arms the context, and sleeps until its descriptor or that deadline
  computes,  // it never polls, so all is left to the progress thread
};

/// A device beside a node's first, which is on network 0. All networks reach each other.
struct ExtraRail {
  unsigned network = 1;
  double link_mbit = 80'000;
  size_t mtu = 1500;
  Duration delay{};  // beside the weather's, of what it sends
};

struct NodeConfig {
  ContextConfig ctx;
  Secret key;
  Duration peer_timeout = 5s;
  size_t mtu = 1500;
  size_t socket_buffer = 8 * kMiB;  // as the kernel counts, with its overhead
  double link_mbit = 80'000;
  double process_mbit = 16'000;  // that it can receive, so a receiver is the usual bottleneck
  Rig::Handler on_completion;
  bool encrypt = false;
  Address address;  // a private one, in the place of World::address_of()
  std::vector<ExtraRail> rails;
  bool wildcard = false;        // it answers to any address
  bool stamps_arrivals = true;  // as UDP does, and verbs does not
  Token token = Token::none;    // without one it is public
  std::string user_key;
  std::optional<bool> tcp = false;  // as FI_NET_TCP
  size_t tcp_links = 256;
};

/// Who a datagram is from and for.
struct Envelope {
  size_t from;
  size_t to;
  Address source;
  Address destination;
};

using Events = std::multimap<Time, std::function<void()>>;  // equal times keep their order

class World;
class SimulatedDevice;

/// What must outlive a node's context.
struct NodeHardware {
  SimulatedThread thread_;
  std::unique_ptr<net::NicTransport> nic_;
};

/// One life of an endpoint, with the real rules of progress. Destroying it is a crash: its peers
/// are told nothing.
class Node : NodeHardware, public Rig {
 public:
  Node(World& world, Bench& bench, size_t index, const NodeConfig& config);
  ~Node();

  net::NicTransport& nic() const { return *nic_; }
  /// Its process does not run until then.
  void stall_until(Time time) { busy_until_ = std::max(busy_until_, time); }
  /// To be called after giving it work.
  void wake();
  void change_habit(Habit habit);
  /// Weather::full is over, which wakes the progress thread if it watches for that.
  void report_room();

 private:
  friend World;
  void wake_at(Time time);
  bool readable() const;
  SimulatedDevice* device_on(unsigned network) const;
  Time next_run() const;
  void run();
  void run_application();
  void check_liveness() const;

  World& world_;
  const bool is_stranger_;
  std::vector<SimulatedDevice*> devices_;
  Habit habit_ = Habit::spins;
  std::optional<Events::iterator> wake_;
  Time busy_until_;
  Time next_poll_;  // the application's
};

class World {
 public:
  /// Node `i` has the fi_addr_t `i`. None is started yet.
  World(uint64_t seed, size_t size);

  Node& start(size_t index, const NodeConfig& config = {});
  /// Another job's endpoint takes the node's port, until the next start. It has a token of its own,
  /// and of the nodes only their hosts and ports.
  Node& start_stranger(size_t index, NodeConfig config);
  /// A token for the node's configuration. From now on the address vector has it too.
  Token give_token(size_t index);
  void kill(size_t index) { nodes_[index].reset(); }
  /// Null while it is down.
  Node* node(size_t index) const { return stranger(index) ? nullptr : nodes_[index].get(); }
  Node* stranger(size_t index) const {
    return nodes_[index] && nodes_[index]->is_stranger_ ? nodes_[index].get() : nullptr;
  }
  static Address address_of(size_t index, unsigned network = 0);
  static size_t node_of(const Address& address);
  static unsigned network_of(const Address& address);
  std::string name_of(size_t index) const { return format_.to_text(address_of(index)); }

  size_t size() const { return nodes_.size(); }
  Time now() const { return now_; }
  void after(Duration delay, std::function<void()> action);
  /// Returns false if `patience` ran out first.
  bool run_until(const std::function<bool()>& done, Duration patience);
  void run_for(Duration time) {
    run_until([] { return false; }, time);
  }

  /// Puts a datagram straight into a node's socket.
  void deliver(size_t to, Datagram datagram, bool marked = false, const Address& source = {},
               unsigned network = 0);
  /// Sees each datagram that is sent, may change it, and returns whether it travels.
  std::function<bool(size_t from, size_t to, Datagram&)> tap;
  /// Comes after the tap, and may change the source.
  std::function<Passage(Envelope&)> middlebox;
  /// A digest of when and where every datagram went, to tell two runs apart.
  uint64_t trace() const { return trace_; }

 private:
  friend Node;
  friend SimulatedDevice;
  struct Port {
    size_t node;
    unsigned network;
  };
  SimulatedDevice* device_at(Port port) const;
  void carry(Port from, Address source, const Address& to, unsigned path, Time leaves,
             Datagram datagram);
  void propagate(Port from, const Address& source, Port to, unsigned path,
                 Bottleneck::Passage passage, Datagram datagram);
  void send_icmp_error(Port to, unsigned path, int error, const Datagram& datagram);

  const net::IpFormat format_{AF_INET};
  Time now_ = Time(1h);
  uint64_t trace_ = 0;
  Events events_;

 public:
  Dice dice;
  Weather weather;
  TcpNetwork tcp;
  size_t refused_sends = 0;  // by Weather::busy or `full`
  size_t device_checks = 0;  // a transport makes one for each connection whose timer it visits
  /// The port through which all datagrams for node 0 go, if there is one.
  std::optional<Bottleneck> bottleneck;
  Bottleneck::Counts at_bottleneck;
  Bench bench{format_};

 private:
  Bench strangers_bench_{format_};
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace netshm::test
