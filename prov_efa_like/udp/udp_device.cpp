#include "prov_efa_like/udp/udp_device.hpp"

#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/log.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net {
namespace {

constexpr size_t kLongestIpPacket = 65535;
constexpr size_t kMostSegments = 64;
// Up to here, gathering in user space is cheaper than the kernel's reading a msghdr.
constexpr size_t kShortDatagram = 1024;

/// The data path calls the kernel directly. libc's wrappers are cancellation points, which costs
/// two atomic operations a call, and could end a thread that holds the engine's lock. Returns 0 or
/// an errno.
template <class... Args>
int send_by(long call, Args... arguments) {
  return syscall(call, arguments...) < 0 ? errno : 0;
}

bool set_option(const Descriptor& socket, int level, int name, int value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

Descriptor bound_socket(const Address& address, const Settings& settings) {
  const int family = ip::family_of(address);
  Descriptor socket(
      checked(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  // We find the path's MTU ourselves: with fragments, one loss would cost a whole datagram.
  if (family == AF_INET) {
    set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
  } else {
    set_option(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
  }
  set_option(socket, SOL_SOCKET, SO_SNDBUF, static_cast<int>(settings.socket_buffer));
  const ip::SocketAddress where(address);
  if (bind(socket.get(), &where.any, address.size()) != 0) {
    const int error = errno;
    fail(error, "cannot bind {}: {}", IpFormat(family).to_text(address), error_name(error));
  }
  return socket;
}

}  // namespace

SparePorts::SparePorts(const Address& host, const Settings& settings) {
  for (Descriptor& socket : sockets_) {
    socket = bound_socket(ip::with_port(host, 0), settings);
    set_option(socket, SOL_SOCKET, SO_RCVBUF, 0);  // nobody reads it
  }
}

UdpDevice::UdpDevice(const Address& wish, size_t mtu, const Settings& settings,
                     const SparePorts& spares)
    : socket_(bound_socket(wish, settings)),
      spares_(spares),
      overhead_(ip::family_of(wish) == AF_INET ? 28 : 48),
      segments_(settings.offload && set_option(socket_, SOL_UDP, UDP_SEGMENT, 0)),
      memory_(std::make_unique_for_overwrite<std::byte[]>(kBatch * kLongestArrival)) {
  const bool v4 = ip::family_of(wish) == AF_INET;
  set_option(socket_, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, 1);
  if (settings.offload) set_option(socket_, SOL_UDP, UDP_GRO, 1);
  set_option(socket_, SOL_SOCKET, SO_RCVBUF, static_cast<int>(settings.socket_buffer));
  int granted = 0;
  socklen_t size = sizeof granted;
  checked(getsockopt(fd(), SOL_SOCKET, SO_RCVBUF, &granted, &size), "getsockopt");
  ip::SocketAddress bound;
  size = sizeof bound;
  checked(getsockname(fd(), &bound.any, &size), "getsockname");
  address_ = ip::with_port(wish, bound.v4.sin_port);

  traits_.sizes = {std::min(mtu, kLongestIpPacket) - overhead_};
  for (const size_t common : {9000, 1500, 1280, 576}) {
    if (common < mtu && (v4 || common >= 1280)) traits_.sizes.push_back(common - overhead_);
  }
  traits_.burst_bytes = kLongestIpPacket - overhead_;
  traits_.burst_datagrams = kMostSegments;
  traits_.receive_window = static_cast<size_t>(granted) / 2;  // the rest is the kernel's overhead
  traits_.paths = 1 + SparePorts::kCount;
  for (size_t i = 0; i < kBatch; ++i) {
    buffers_[i] = {&memory_[i * kLongestArrival], kLongestArrival};
    messages_[i].msg_hdr.msg_iov = &buffers_[i];
    messages_[i].msg_hdr.msg_iovlen = 1;
  }
}

bool UdpDevice::same_host(const Address& one, const Address& other) const {
  return std::ranges::equal(ip::host_of(one), ip::host_of(other));
}

int UdpDevice::send_segmented(int fd, msghdr message, size_t segment) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(uint16_t))> control{};
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {CMSG_LEN(sizeof(uint16_t)), SOL_UDP, UDP_SEGMENT};
  store(CMSG_DATA(header), static_cast<uint16_t>(segment));
  if (send_by(SYS_sendmsg, fd, &message, 0) == 0) return 0;
  if (errno == EIO || errno == ENOPROTOOPT || errno == EOPNOTSUPP) {
    log::info("the driver refuses UDP segmentation offload, so datagrams go one by one");
    segments_ = false;
  }
  return errno;
}

int UdpDevice::send_once(int fd, const Burst& burst) {
  ip::SocketAddress to(burst.to);
  const auto to_size = static_cast<socklen_t>(burst.to.size());
  auto* parts = const_cast<iovec*>(burst.parts.data());
  const msghdr whole{&to, to_size, parts, burst.parts.size()};
  if (burst.ends.size() == 1) {
    std::array<std::byte, kShortDatagram> gathered;
    size_t size = 0;
    for (const iovec& part : burst.parts) {
      if (part.iov_len > gathered.size() - size) return send_by(SYS_sendmsg, fd, &whole, 0);
      copy_bytes(&gathered[size], bytes_at(part.iov_base, part.iov_len));
      size += part.iov_len;
    }
    return send_by(SYS_sendto, fd, gathered.data(), size, 0, &to.any, to_size);
  }
  if (segments_) {
    // Older kernels say EINVAL for a segment that is too long, which plain sends then make clear.
    const int error = send_segmented(fd, whole, burst.segment);
    if (segments_ && error != EINVAL) return error;
  }
  std::array<mmsghdr, kMostSegments> each;
  for (size_t i = 0, first = 0; i < burst.ends.size(); first = burst.ends[i++]) {
    each[i] = {{&to, to_size, parts + first, burst.ends[i] - first}};
  }
  // If only some leave, the rest count as lost.
  return send_by(SYS_sendmmsg, fd, each.data(), burst.ends.size(), 0);
}

int UdpDevice::send(const Burst& burst) noexcept {
  const int fd = burst.path == 0 ? socket_.get() : spares_.fd(burst.path - 1);
  int error = send_once(fd, burst);
  if (error != 0 && error != EAGAIN) {
    // The error may be the bounce of an earlier datagram, to anyone.
    may_have_bounces_ = true;
    error = send_once(fd, burst);
  }
  return error == ENOBUFS || error == ENOMEM ? EAGAIN : error;
}

/// Returns how many buffers were filled, or -1.
int UdpDevice::fill_buffers() {
  // A packet tells its own length and sender, so the cheapest call will do. A backlog of short
  // datagrams is worth a batch; long ones are better taken singly, while they are in the cache.
  if (short_arrivals_ >= 2)
    return static_cast<int>(syscall(SYS_recvmmsg, fd(), messages_.data(), kBatch, 0, nullptr));
  const ssize_t size =
      syscall(SYS_recvfrom, fd(), memory_.get(), kLongestArrival, 0, nullptr, nullptr);
  messages_[0].msg_len = static_cast<unsigned>(size);
  return size < 0 ? -1 : 1;
}

std::span<const Bytes> UdpDevice::receive() {
  int count = fill_buffers();
  if (count < 0 && errno != EAGAIN) {
    may_have_bounces_ = true;  // a bounce is reported ahead of the datagrams that came before it
    count = fill_buffers();
  }
  count = std::max(count, 0);
  for (int i = 0; i < count; ++i)
    arrivals_[i] = bytes_at(buffers_[i].iov_base, messages_[i].msg_len);
  short_arrivals_ =
      count > 0 && arrivals_[0].size() < kLongestArrival / 4 ? short_arrivals_ + 1 : 0;
  return {arrivals_.data(), static_cast<size_t>(count)};
}

std::optional<Bounce> UdpDevice::take_bounce() {
  while (may_have_bounces_) {
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr message{nullptr, 0, buffers_.data(), 1, control.data(), control.size(), 0};
    const ssize_t size = recvmsg(fd(), &message, MSG_ERRQUEUE);
    may_have_bounces_ = size >= 0;
    for (cmsghdr* header = size >= 0 ? CMSG_FIRSTHDR(&message) : nullptr; header;
         header = CMSG_NXTHDR(&message, header)) {
      if (header->cmsg_type != IP_RECVERR && header->cmsg_type != IPV6_RECVERR) continue;
      const auto report = load<sock_extended_err>(CMSG_DATA(header));
      return Bounce{static_cast<int>(report.ee_errno),
                    report.ee_info - std::min<size_t>(report.ee_info, overhead_),
                    bytes_at(memory_.get(), size)};
    }
  }
  return {};
}

}  // namespace netshm::net
