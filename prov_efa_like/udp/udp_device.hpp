#pragma once

#include <sys/socket.h>

#include <memory>

#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/tcp/kernel_port.hpp"
#include "prov_efa_like/udp/egress.hpp"
#include "prov_efa_like/udp/spill_socket.hpp"

namespace netshm::net {

/// Sockets that only send, for their source ports. All endpoints of a domain share them, so the
/// number of descriptors depends neither on peers nor on paths.
class SparePorts {
 public:
  static constexpr size_t kMost = 3;

  /// There are none if the settings' range of ports is narrow: endpoints need them more.
  SparePorts(const Address& host, const Settings& settings, const Egress& egress = {});
  size_t count() const { return sockets_.size(); }
  int fd(size_t index) const { return sockets_[index].get(); }

 private:
  std::vector<Descriptor> sockets_;
};

/// When to ask the kernel for an arrival's time and ECN bits. That costs a twentieth of a short
/// message's way, so while all datagrams are short, and none is marked, a sample will do.
class DetailSampler {
 public:
  bool wanted() const { return short_run_ < kShortRun || short_run_ % kSamplePeriod == 0; }
  void on_send(size_t size) {
    if (size > kLongestShort) short_run_ = 0;
  }
  void on_arrival(const Arrival& arrival) {
    short_run_ = arrival.bytes.size() > kLongestShort || arrival.marked ? 0 : short_run_ + 1;
  }

 private:
  static constexpr size_t kLongestShort = 512;
  static constexpr uint32_t kShortRun = 256;  // the acks of a window that has left are short too
  static constexpr uint32_t kSamplePeriod = 16;

  uint32_t short_run_ = 0;  // arrivals
};

/// A UDP socket, and the TCP port of the same number. A burst is one system call and, with
/// segmentation offload, one pass through the kernel's stack; it arrives in one piece if the
/// receiver has receive offload.
class UdpDevice final : public Device {
 public:
  /// If `wildcard`, it goes by the address `wish`, but receives at that port of every address.
  UdpDevice(const Address& wish, size_t mtu, const Settings& settings, const SparePorts& spares,
            bool wildcard = false, Egress egress = {});

  bool same_host(const Address& one, const Address& other) const override;
  Address on_host_of(const Address& address, const Address& host) const override;
  int send(const Burst& burst) noexcept override;
  bool writable() override;
  int room_fd() const override { return room_.get(); }
  std::span<const Arrival> receive() override;
  std::optional<IcmpError> take_icmp_error() override;
  int fd() const override { return socket_.get(); }
  TcpPort* tcp_port() override { return tcp_.get(); }
  bool arm() override { return !may_have_icmp_errors_; }

 private:
  static constexpr size_t kBatch = 16;
  static constexpr size_t kLongestArrival = 64 * kKiB;

  /// Room for the time of arrival, the ECN bits, the size of offloaded segments and the address.
  struct alignas(cmsghdr) Control {
    std::array<std::byte, CMSG_SPACE(sizeof(timespec)) + 2 * CMSG_SPACE(sizeof(int)) +
                              CMSG_SPACE(sizeof(in6_pktinfo))>
        bytes;
  };

  /// The kernel copies with `rep movsb`. On some processors that is several times slower if the
  /// target's offset in its page is just above the source's, as malloc's 16 bytes would make it.
  struct alignas(4096) Buffer {
    std::array<std::byte, kLongestArrival> bytes;
  };

  std::byte* buffer(size_t index) const { return memory_[index].bytes.data(); }
  void open_ports(const Address& wish, const Settings& settings, bool wildcard);
  int fill_buffers();
  int send_once(int fd, const Burst& burst);
  int send_through(int fd, const Burst& burst);
  bool await_room(int fd) noexcept;
  int send_segmented(int fd, const msghdr& message);
  Arrival arrival_of(const mmsghdr& received, const timespec& now);

  Descriptor socket_;
  Descriptor room_;  // an epoll set of the sockets that are full, made when the first one is
  const SparePorts& spares_;
  const Egress egress_;
  const size_t overhead_;  // of the IP and UDP headers
  bool segments_ = false;
  bool may_have_icmp_errors_ = false;
  uint32_t short_arrivals_ = 0;  // in a row
  DetailSampler details_;
  LocalAddresses local_addresses_{address_};
  std::unique_ptr<KernelTcpPort> tcp_;
  std::array<SpillSocket, 1 + SparePorts::kMost> spills_;  // by path

  // A buffer for each arrival of a batch, then one to gather in. Untouched pages cost nothing.
  const std::unique_ptr<Buffer[]> memory_;
  std::array<iovec, kBatch> buffers_;
  std::array<Control, kBatch> controls_;
  std::array<sockaddr_in6, kBatch> sources_{};
  std::array<mmsghdr, kBatch> messages_{};
  std::array<Arrival, kBatch> arrivals_;
};

}  // namespace netshm::net
