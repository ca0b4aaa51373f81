#include "prov_efa_like/udp/udp_device.hpp"

#include <linux/errqueue.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/log.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net {
namespace {

constexpr size_t kLongestIpPacket = 65535;
constexpr size_t kMostSegments = 64;
// Datagrams up to this size are gathered here: the kernel is slower at copying many short parts.
constexpr size_t kLongestGathered = 4096;
// While the connected socket is up, the first datagram of another peer waits no longer than either.
constexpr Duration kMainSocketPause = 4us;
constexpr uint32_t kMostArrivalsInPause = 16;

/// The data path calls the kernel directly. libc's wrappers are cancellation points, which costs
/// two atomic operations a call, and could end a thread that holds the context's lock. Returns 0 or
/// an errno.
template <class... Args>
int call(long call, Args... arguments) {
  return syscall(call, arguments...) < 0 ? errno : 0;
}

/// Reads the ECN bits, and the kernel's time of arrival.
Arrival arrival_of(const mmsghdr& received, const timespec& now) {
  msghdr message = received.msg_hdr;
  Arrival arrival{bytes_at(message.msg_iov->iov_base, received.msg_len)};
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item; item = CMSG_NXTHDR(&message, item)) {
    const auto is = [item](int level, int type) {
      return item->cmsg_level == level && item->cmsg_type == type;
    };
    if (is(SOL_SOCKET, SCM_TIMESTAMPNS)) {
      const auto stamp = load<timespec>(CMSG_DATA(item));
      arrival.waited =
          std::max((now.tv_sec - stamp.tv_sec) * 1s + (now.tv_nsec - stamp.tv_nsec) * 1ns, 0ns);
    } else if (is(IPPROTO_IP, IP_TOS) || is(IPPROTO_IPV6, IPV6_TCLASS)) {
      arrival.marked = IPTOS_ECN(load<uint8_t>(CMSG_DATA(item))) == IPTOS_ECN_CE;
    }
  }
  return arrival;
}

Address bound_address(const Descriptor& socket, const Address& wish) {
  ip::SocketAddress bound;
  socklen_t size = sizeof bound;
  checked(getsockname(socket.get(), &bound.any, &size), "getsockname");
  return ip::with_port(wish, bound.v4.sin_port);
}

}  // namespace

SparePorts::SparePorts(const Address& host, const Settings& settings) {
  for (Descriptor& socket : sockets_) {
    socket = udp::open(ip::with_port(host, 0), settings);
    udp::set_option(socket, SOL_SOCKET, SO_RCVBUF, 0);  // nobody reads it
  }
}

UdpDevice::UdpDevice(const Address& wish, size_t mtu, const Settings& settings,
                     const SparePorts& spares)
    : socket_(udp::open(wish, settings)),
      connected_(socket_, bound_address(socket_, wish), settings),
      spares_(spares),
      overhead_(ip::family_of(wish) == AF_INET ? 28 : 48),
      segments_(settings.offload && udp::set_option(socket_, SOL_UDP, UDP_SEGMENT, 0)),
      memory_(std::make_unique_for_overwrite<std::byte[]>((kBatch + 1) * kLongestArrival)) {
  const bool v4 = ip::family_of(wish) == AF_INET;
  address_ = bound_address(socket_, wish);
  udp::prepare_to_receive(socket_, ip::family_of(wish), settings);
  int granted = 0;
  socklen_t size = sizeof granted;
  checked(getsockopt(fd(), SOL_SOCKET, SO_RCVBUF, &granted, &size), "getsockopt");

  traits_.sizes = {std::min(mtu, kLongestIpPacket) - overhead_};
  for (const size_t common : {9000, 1500, 1280, 576}) {
    if (common < mtu && (v4 || common >= 1280)) traits_.sizes.push_back(common - overhead_);
  }
  traits_.burst_bytes = kLongestIpPacket - overhead_;
  traits_.burst_datagrams = kMostSegments;
  traits_.receive_window = static_cast<size_t>(granted) / 2;  // the rest is the kernel's overhead
  traits_.paths = 1 + SparePorts::kCount;
  traits_.stamps_arrivals = true;
  for (size_t i = 0; i < kBatch; ++i) {
    buffers_[i] = {&memory_[i * kLongestArrival], kLongestArrival};
    messages_[i].msg_hdr.msg_iov = &buffers_[i];
    messages_[i].msg_hdr.msg_iovlen = 1;
    messages_[i].msg_hdr.msg_control = controls_[i].bytes.data();
    messages_[i].msg_hdr.msg_controllen = sizeof(Control);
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
  if (call(SYS_sendmsg, fd, &message, 0) == 0) return 0;
  if (errno == EIO || errno == ENOPROTOOPT || errno == EOPNOTSUPP) {
    log::info("the driver refuses UDP segmentation offload, so datagrams go one by one");
    segments_ = false;
  }
  return errno;
}

iovec UdpDevice::gather(const Burst& burst) {
  std::byte* const start = &memory_[kBatch * kLongestArrival];
  std::byte* end = start;
  for (const iovec& part : burst.parts) {
    copy_bytes(end, bytes_at(part.iov_base, part.iov_len));
    end += part.iov_len;
  }
  return {start, static_cast<size_t>(end - start)};
}

int UdpDevice::send_once(int fd, const Burst& burst) {
  ip::SocketAddress address(burst.to);
  const bool connected = fd == connected_.fd();
  sockaddr* to = connected ? nullptr : &address.any;
  const auto to_size = static_cast<socklen_t>(connected ? 0 : burst.to.size());
  auto* parts = const_cast<iovec*>(burst.parts.data());
  msghdr whole{to, to_size, parts, burst.parts.size()};

  size_t first_size = 0;
  for (const iovec& part : burst.parts.first(burst.ends[0])) first_size += part.iov_len;
  details_.on_send(first_size);
  iovec gathered{};
  if (first_size <= kLongestGathered) {
    gathered = gather(burst);
    if (burst.ends.size() == 1)
      return call(SYS_sendto, fd, gathered.iov_base, gathered.iov_len, 0, to, to_size);
    whole = {to, to_size, &gathered, 1};
  }
  if (burst.ends.size() == 1) return call(SYS_sendmsg, fd, &whole, 0);
  if (segments_) {
    // Older kernels say EINVAL for a segment that is too long, which plain sends then make clear.
    const int error = send_segmented(fd, whole, burst.segment);
    if (segments_ && error != EINVAL) return error;
  }
  std::array<mmsghdr, kMostSegments> each;
  for (size_t i = 0, first = 0; i < burst.ends.size(); first = burst.ends[i++]) {
    each[i] = {{to, to_size, parts + first, burst.ends[i] - first}};
  }
  // If only some leave, the rest count as lost.
  return call(SYS_sendmmsg, fd, each.data(), burst.ends.size(), 0);
}

int UdpDevice::send(const Burst& burst) noexcept {
  const int fd = burst.path > 0                 ? spares_.fd(burst.path - 1)
                 : connected_.carries(burst.to) ? connected_.fd()
                                                : socket_.get();
  int error = send_once(fd, burst);
  if (error != 0 && error != EAGAIN && error != ENOBUFS) {
    // The error may be an ICMP error for an earlier datagram, to anyone.
    may_have_icmp_errors_ = true;
    error = send_once(fd, burst);
  }
  return error == ENOBUFS || error == ENOMEM ? EAGAIN : error;
}

/// Returns how many buffers were filled, or -1.
int UdpDevice::fill_buffers(int fd) {
  // A backlog of short datagrams is worth a batch. Long ones are better taken singly, while they
  // are in the cache.
  if (short_arrivals_ >= 2)
    return static_cast<int>(syscall(SYS_recvmmsg, fd, messages_.data(), kBatch, 0, nullptr));
  const bool plain = !details_.wanted();
  const ssize_t size =
      plain ? syscall(SYS_recvfrom, fd, memory_.get(), kLongestArrival, 0, nullptr, nullptr)
            : syscall(SYS_recvmsg, fd, &messages_[0].msg_hdr, 0);
  if (plain && size >= 0) messages_[0].msg_hdr.msg_controllen = 0;
  messages_[0].msg_len = static_cast<unsigned>(size);
  return size < 0 ? -1 : 1;
}

[[gnu::always_inline]] inline std::span<const Arrival> UdpDevice::receive_from(int fd) {
  int count = fill_buffers(fd);
  if (count < 0 && errno != EAGAIN) {
    // An ICMP error is reported ahead of the datagrams that came before it.
    may_have_icmp_errors_ = true;
    count = fill_buffers(fd);
  }
  if (count <= 0) {
    short_arrivals_ = 0;
    return {};
  }
  timespec now{};
  // The clock of the kernel's stamps.
  if (messages_[0].msg_hdr.msg_controllen > 0) clock_gettime(CLOCK_REALTIME, &now);
  for (int i = 0; i < count; ++i) {
    arrivals_[i] = arrival_of(messages_[i], now);
    details_.on_arrival(arrivals_[i]);
    messages_[i].msg_hdr.msg_controllen = sizeof(Control);
  }
  short_arrivals_ = arrivals_[0].bytes.size() < kLongestArrival / 4 ? short_arrivals_ + 1 : 0;
  return {arrivals_.data(), static_cast<size_t>(count)};
}

/// It reads nothing, so that the connected socket's older datagrams can go first.
bool UdpDevice::main_socket_is_quiet() {
  if (connected_arrivals_ < kMostArrivalsInPause && now() < main_socket_due_) return true;
  connected_arrivals_ = 0;
  main_socket_due_ = now() + kMainSocketPause;
  const int error = call(SYS_recvfrom, fd(), nullptr, 0, MSG_PEEK, nullptr, nullptr);
  may_have_icmp_errors_ |= error != 0 && error != EAGAIN;
  return error == EAGAIN;
}

std::span<const Arrival> UdpDevice::receive() {
  if (connected_.connected()) {
    if (connected_arrivals_ < kMostArrivalsInPause || main_socket_is_quiet()) {
      const auto arrivals = receive_from(connected_.fd());
      connected_arrivals_ += !arrivals.empty();
      if (!arrivals.empty() || (!may_have_icmp_errors_ && main_socket_is_quiet())) return arrivals;
    }
    connected_.hang_up();
  }
  if (connected_.draining()) {
    if (const auto arrivals = receive_from(connected_.fd()); !arrivals.empty()) return arrivals;
    connected_.drained();
  }
  const auto arrivals = receive_from(fd());
  if (arrivals.empty()) connected_.connect_if_due();
  return arrivals;
}

bool UdpDevice::arm() {
  connected_.hang_up();
  return !may_have_icmp_errors_ && !connected_.draining();
}

std::optional<IcmpError> UdpDevice::take_icmp_error() {
  while (may_have_icmp_errors_) {
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr message{nullptr, 0, buffers_.data(), 1, control.data(), control.size(), 0};
    ssize_t size = recvmsg(fd(), &message, MSG_ERRQUEUE);
    if (size < 0) size = recvmsg(connected_.fd(), &message, MSG_ERRQUEUE);
    may_have_icmp_errors_ = size >= 0;
    for (cmsghdr* header = size >= 0 ? CMSG_FIRSTHDR(&message) : nullptr; header;
         header = CMSG_NXTHDR(&message, header)) {
      if (header->cmsg_type != IP_RECVERR && header->cmsg_type != IPV6_RECVERR) continue;
      const auto report = load<sock_extended_err>(CMSG_DATA(header));
      return IcmpError{static_cast<int>(report.ee_errno),
                       report.ee_info - std::min<size_t>(report.ee_info, overhead_),
                       bytes_at(memory_.get(), size)};
    }
  }
  return {};
}

}  // namespace netshm::net
