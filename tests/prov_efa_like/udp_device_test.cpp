// What the UDP device tells the network and learns from it, beside the bytes.
#include "prov_efa_like/udp/udp_device.hpp"

#include <gtest/gtest.h>
#include <netinet/ip.h>

#include <thread>

#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net {
namespace {

class UdpOnLoopback : public testing::TestWithParam<int> {
 protected:
  /// Sends a long datagram with these ECN bits, and reads it after `pause`.
  Arrival arrival_of(int ecn, Duration pause) {
    const Descriptor socket = udp::open(loopback_, settings_);
    udp::set_option(socket, v4_ ? IPPROTO_IP : IPPROTO_IPV6, v4_ ? IP_TOS : IPV6_TCLASS, ecn);
    const std::array<std::byte, 1000> bytes{};
    const ip::SocketAddress to(device_.address());
    sendto(socket.get(), bytes.data(), bytes.size(), 0, &to.any, device_.address().size());
    EXPECT_TRUE(await_readable(device_.fd(), Clock::now() + 10s));
    std::this_thread::sleep_for(pause);
    const auto arrivals = device_.receive();
    return arrivals.empty() ? Arrival{} : arrivals.front();
  }

  const bool v4_ = GetParam() == AF_INET;
  const Settings settings_{};
  const Address loopback_ = IpFormat(GetParam()).resolve(v4_ ? "127.0.0.1" : "::1", "0");
  const SparePorts spares_{loopback_, settings_};
  UdpDevice device_{loopback_, 1500, settings_, spares_};
};

TEST_P(UdpOnLoopback, AMarkIsSeen) {
  EXPECT_FALSE(arrival_of(IPTOS_ECN_ECT0, 0s).marked);
  EXPECT_TRUE(arrival_of(IPTOS_ECN_CE, 0s).marked);
}

TEST_P(UdpOnLoopback, TheWaitInTheSocketIsKnown) {
  // The kernel starts to stamp packets a moment after the first socket asks for that.
  Duration waited{};
  for (int tries = 0; tries < 500 && waited < 5ms; ++tries) waited = arrival_of(0, 5ms).waited;
  EXPECT_GE(waited / 1ms, 5);
}

INSTANTIATE_TEST_SUITE_P(Families, UdpOnLoopback, testing::Values(AF_INET, AF_INET6));

}  // namespace
}  // namespace netshm::net
