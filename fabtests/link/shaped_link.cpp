// A slow, long or disorderly link between two network namespaces, for kernels without netem.
//
//   shaped_link INTERFACE NETNS1 NETNS2
//
// It makes a tun device of that name in each namespace (given by path), says "ready", and relays
// packets until its input ends. Each line of input is a command, and gets one line in reply:
//
//   shape MBIT ROUND_TRIP_US QUEUE_BYTES [MARK_ABOVE_BYTES [LATE_PERCENT LATE_US]]
//       Both directions. A MARK_ABOVE_BYTES of 0 means no ECN.
//   count
//       What has gone from the first namespace to the second since the last count, as JSON.
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <deque>
#include <iostream>
#include <random>
#include <sstream>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/support/bottleneck.hpp"

namespace netshm::test {
namespace {

constexpr size_t kLongestPacket = 9216;
constexpr int kDeviceQueue = 16384;  // packets: the kernel must not drop what we have yet to read

using Packet = std::vector<uint8_t>;

int checked(long result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return static_cast<int>(result);
}

int make_tun(const std::string& name, const std::string& netns) {
  checked(setns(checked(open(netns.c_str(), O_RDONLY), netns), CLONE_NEWNET), "setns");
  const int tun = checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "/dev/net/tun");
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  checked(ioctl(tun, TUNSETIFF, &request), "TUNSETIFF");
  request.ifr_qlen = kDeviceQueue;
  checked(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFTXQLEN, &request), "SIOCSIFTXQLEN");
  return tun;
}

bool is_ipv4(const Packet& packet) { return packet[0] >> 4 == 4; }
uint8_t protocol_of(const Packet& packet) { return packet[is_ipv4(packet) ? 9 : 6]; }
bool allows_ecn(const Packet& packet) { return IPTOS_ECN(packet[1] >> (is_ipv4(packet) ? 0 : 4)); }

void mark(Packet& packet) {
  if (!is_ipv4(packet)) {
    packet[1] |= IPTOS_ECN_CE << 4;
    return;
  }
  // The header's checksum falls by what the field gains.
  uint32_t sum = (packet[10] << 8 | packet[11]) + 0xffff - (IPTOS_ECN_CE - IPTOS_ECN(packet[1]));
  sum = (sum & 0xffff) + (sum >> 16);
  packet[1] |= IPTOS_ECN_CE;
  packet[10] = sum >> 8;
  packet[11] = sum & 0xff;
}

struct Conditions {
  Bottleneck::Shape shape;
  Duration delay{};
  double late_share = 0;
  Duration lateness{};
};

class Direction {
 public:
  Direction(int from, int to) : from_(from), to_(to) {}

  void set(const Conditions& conditions) {
    conditions_ = conditions;
    bottleneck_ = Bottleneck(conditions.shape);
  }

  void take_in() {
    std::array<uint8_t, kLongestPacket> room;
    for (ssize_t size = 0; (size = read(from_, room.data(), room.size())) >= ssize_t{sizeof(ip)};) {
      Packet packet(room.begin(), room.begin() + size);
      const auto passage = bottleneck_.admit(Clock::now(), packet.size(), allows_ecn(packet),
                                             protocol_of(packet) == IPPROTO_UDP ? udp : tcp);
      if (!passage) continue;
      if (passage->marked) mark(packet);
      const bool late = std::bernoulli_distribution(conditions_.late_share)(random_);
      const Duration delay = conditions_.delay + (late ? conditions_.lateness : 0s);
      lanes_[late].push_back({passage->leaves + delay, std::move(packet)});
    }
  }

  /// Returns when the next packet is due.
  Time deliver() {
    for (;;) {
      auto& lane = lanes_[due(lanes_[1]) < due(lanes_[0])];
      if (due(lane) > Clock::now()) return due(lane);
      // It fails while the interface is down, and then the packet is lost.
      std::ignore = write(to_, lane.front().packet.data(), lane.front().packet.size());
      lane.pop_front();
    }
  }

  Bottleneck::Counts udp, tcp;

 private:
  struct UnderWay {
    Time due;
    Packet packet;
  };
  using Lane = std::deque<UnderWay>;  // the bottleneck's rate and queue bound it

  static Time due(const Lane& lane) { return lane.empty() ? kNever : lane.front().due; }

  const int from_;
  const int to_;
  Conditions conditions_;
  Bottleneck bottleneck_{conditions_.shape};
  std::array<Lane, 2> lanes_;  // on time, and late
  std::minstd_rand random_{1};
};

Conditions read_conditions(std::istream& words) {
  Conditions conditions;
  size_t round_trip_us = 0;
  size_t mark_above = 0;
  size_t late_us = 0;
  double late_percent = 0;
  if (!(words >> conditions.shape.mbit >> round_trip_us >> conditions.shape.queue) ||
      conditions.shape.mbit <= 0) {
    throw std::invalid_argument("shape needs a rate, a round trip and a queue");
  }
  words >> mark_above >> late_percent >> late_us;
  if (mark_above > 0) conditions.shape.mark_above = mark_above;
  conditions.delay = round_trip_us * 500ns;
  conditions.late_share = std::clamp(late_percent / 100, 0.0, 1.0);
  conditions.lateness = late_us * 1us;
  return conditions;
}

void print(const char* name, const Bottleneck::Counts& counts) {
  std::cout << '"' << name << R"(": {"packets": )" << counts.packets << R"(, "bytes": )"
            << counts.bytes << R"(, "drops": )" << counts.drops << R"(, "marks": )" << counts.marks
            << R"(, "queue_us": )" << counts.mean_delay() / 1us << '}';
}

void obey(const std::string& line, Direction& forward, Direction& back) {
  std::istringstream words(line);
  std::string command;
  words >> command;
  if (command == "shape") {
    const Conditions conditions = read_conditions(words);
    forward.set(conditions);
    back.set(conditions);
    std::cout << "ok";
  } else if (command == "count") {
    std::cout << '{';
    print("udp", std::exchange(forward.udp, {}));
    std::cout << ", ";
    print("tcp", std::exchange(forward.tcp, {}));
    std::cout << '}';
  } else {
    throw std::invalid_argument("there is no command \"" + command + '"');
  }
  std::cout << std::endl;
}

void relay(int first, int second) {
  // Ranks that spin would otherwise delay us by whole time slices. It needs privilege.
  const sched_param priority{1};
  sched_setscheduler(0, SCHED_FIFO, &priority);
  prctl(PR_SET_TIMERSLACK, 1000);
  // To wake for each packet of a fast link would take a core.
  constexpr Duration kShortestSleep = 60us;

  Direction forward(first, second);
  Direction back(second, first);
  std::array<pollfd, 3> watched = {{{first, POLLIN}, {second, POLLIN}, {STDIN_FILENO, POLLIN}}};
  std::cout << "ready" << std::endl;
  for (std::string line;;) {
    const Time due = std::min(forward.deliver(), back.deliver());
    const Duration sleep = std::clamp<Duration>(due - Clock::now(), kShortestSleep, 500ms);
    const timespec timeout{0, sleep / 1ns};
    if (ppoll(watched.data(), watched.size(), &timeout, nullptr) <= 0) continue;
    if (watched[0].revents) forward.take_in();
    if (watched[1].revents) back.take_in();
    if ((watched[0].revents | watched[1].revents) & POLLERR) return;  // a device was deleted
    if (!watched[2].revents) continue;
    if (!std::getline(std::cin, line)) return;
    obey(line, forward, back);
  }
}

}  // namespace
}  // namespace netshm::test

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: shaped_link INTERFACE NETNS1 NETNS2");
  const int first = netshm::test::make_tun(argv[1], argv[2]);
  netshm::test::relay(first, netshm::test::make_tun(argv[1], argv[3]));
} catch (const std::exception& error) {
  std::cerr << "shaped_link: " << error.what() << '\n';
  return 1;
}
