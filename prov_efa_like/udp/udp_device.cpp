#include "prov_efa_like/udp/udp_device.hpp"

#include <linux/errqueue.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/io_list.hpp"
#include "core/base/log.hpp"
#include "core/os/kernel_abi.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net {
namespace {

constexpr size_t kLongestIpPacket = 65535;
constexpr size_t kMostSegments = 64;
constexpr int kMostPortsTried = 32;
constexpr int kWideRange = 1024;  // of ports
// The kernel is slow at copying many short parts. So a burst that lies in more than so many runs of
// memory is gathered here, unless its datagrams are long.
constexpr size_t kMostRuns = 8;
constexpr size_t kLongestGathered = 4096;

/// Returns how many of `runs` the parts have become, or 0 if they need more.
size_t join_adjacent(std::span<const iovec> parts, std::span<iovec> runs) {
  size_t count = 0;
  const std::byte* end = nullptr;
  for (const iovec& part : parts) {
    if (part.iov_base != end) {
      if (count == runs.size()) return 0;
      runs[count++] = {part.iov_base, 0};
    }
    runs[count - 1].iov_len += part.iov_len;
    end = static_cast<const std::byte*>(part.iov_base) + part.iov_len;
  }
  return count;
}

/// The data path calls the kernel directly. libc's wrappers are cancellation points, which costs
/// two atomic operations a call, and could end a thread that holds the context's lock. Returns 0 or
/// an errno.
template <class... Args>
int call(long call, Args... arguments) {
  return syscall(call, arguments...) < 0 ? errno : 0;
}

/// The control messages of a send.
class SendOptions {
 public:
  /// An `interface` of 0 leaves the choice to the kernel.
  void add_source(const Address& from, unsigned interface) {
    const ip::SocketAddress address(from);
    if (address.any.sa_family == AF_INET) {
      add(IPPROTO_IP, IP_PKTINFO,
          in_pktinfo{.ipi_ifindex = static_cast<int>(interface),
                     .ipi_spec_dst = address.v4.sin_addr});
    } else {
      add(IPPROTO_IPV6, IPV6_PKTINFO,
          in6_pktinfo{.ipi6_addr = address.v6.sin6_addr, .ipi6_ifindex = interface});
    }
  }
  void add_segment(size_t size) { add(SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(size)); }

  /// `message` with those that have been added so far.
  msghdr on(msghdr message) {
    message.msg_control = bytes_.data();
    message.msg_controllen = size_;
    return message;
  }

 private:
  template <class Value>
  void add(int level, int type, const Value& value) {
    std::memset(&bytes_[size_], 0, CMSG_SPACE(sizeof value));
    store(&bytes_[size_], cmsghdr{CMSG_LEN(sizeof value), level, type});
    store(&bytes_[size_ + CMSG_LEN(0)], value);
    size_ += CMSG_SPACE(sizeof value);
  }

  alignas(cmsghdr)
      std::array<std::byte, CMSG_SPACE(sizeof(in6_pktinfo)) + CMSG_SPACE(sizeof(uint16_t))> bytes_;
  size_t size_ = 0;
};

}  // namespace

SparePorts::SparePorts(const Address& host, const Settings& settings, const Egress& egress) {
  if (settings.lowest_port != 0 && settings.highest_port - settings.lowest_port + 1 < kWideRange)
    return;
  while (sockets_.size() < kMost) {
    sockets_.push_back(udp::open(ip::with_port(host, 0), settings, egress));
    udp::set_option(sockets_.back(), SOL_SOCKET, SO_RCVBUF, 0);  // nobody reads it
  }
}

UdpDevice::UdpDevice(const Address& wish, size_t mtu, const Settings& settings,
                     const SparePorts& spares, bool wildcard, Egress egress)
    : spares_(spares),
      egress_(std::move(egress)),
      overhead_(ip::family_of(wish) == AF_INET ? 28 : 48),
      memory_(std::make_unique_for_overwrite<Buffer[]>(kBatch + 1)) {
  const bool v4 = ip::family_of(wish) == AF_INET;
  open_ports(wish, settings, wildcard);
  segments_ = settings.offload && udp::set_option(socket_, SOL_UDP, UDP_SEGMENT, 0);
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
  traits_.paths = static_cast<unsigned>(1 + spares.count());
  traits_.stamps_arrivals = traits_.tells_sources = traits_.has_ports = true;
  traits_.wildcard = wildcard;
  if (wildcard)
    udp::set_option(socket_, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1);
  for (size_t i = 0; i < kBatch; ++i) {
    buffers_[i] = {buffer(i), kLongestArrival};
    messages_[i].msg_hdr.msg_name = &sources_[i];
    messages_[i].msg_hdr.msg_namelen = static_cast<socklen_t>(address_.size());
    messages_[i].msg_hdr.msg_iov = &buffers_[i];
    messages_[i].msg_hdr.msg_iovlen = 1;
    messages_[i].msg_hdr.msg_control = controls_[i].bytes.data();
    messages_[i].msg_hdr.msg_controllen = sizeof(Control);
  }
}

/// If the port is ours to choose, it is one that is free for TCP too.
void UdpDevice::open_ports(const Address& wish, const Settings& settings, bool wildcard) {
  const Address place = wildcard ? ip::with_wildcard_host(wish) : wish;
  for (int tries = 1;; ++tries) {
    socket_ = {};
    socket_ = udp::open(place, settings, egress_);
    ip::SocketAddress bound;
    socklen_t size = sizeof bound;
    checked(getsockname(fd(), &bound.any, &size), "getsockname");
    address_ = ip::with_port(wish, bound.v4.sin_port);
    if (settings.tcp == false) return;
    try {
      tcp_ = std::make_unique<KernelTcpPort>(ip::with_port(place, bound.v4.sin_port), settings,
                                             egress_, wildcard ? &local_addresses_ : nullptr);
      return;
    } catch (const Error& error) {
      if (error.code() == EADDRINUSE && ip::port_of(wish) == 0 && tries < kMostPortsTried) continue;
      const std::string name = IpFormat(ip::family_of(wish)).to_text(address_);
      if (settings.tcp)
        fail(error.code(), "FI_NET_TCP=yes, but {} has no TCP: {}", name, error.what());
      return log::warn("{} goes without TCP: {}", name, error.what());
    }
  }
}

bool UdpDevice::same_host(const Address& one, const Address& other) const {
  return std::ranges::equal(ip::host_of(one), ip::host_of(other));
}

Address UdpDevice::on_host_of(const Address& address, const Address& host) const {
  return ip::with_host(address, ip::host_of(host));
}

int UdpDevice::send_segmented(int fd, const msghdr& message) {
  if (call(SYS_sendmsg, fd, &message, 0) == 0) return 0;
  if (errno == EIO || errno == ENOPROTOOPT || errno == EOPNOTSUPP) {
    log::info("the driver refuses UDP segmentation offload, so datagrams go one by one");
    segments_ = false;
  }
  return errno;
}

int UdpDevice::send_once(int fd, const Burst& burst) {
  ip::SocketAddress to = egress_.scoped(burst.to);
  const auto to_size = static_cast<socklen_t>(burst.to.size());
  auto* parts = const_cast<iovec*>(burst.parts.data());
  msghdr whole{&to, to_size, parts, burst.parts.size()};

  const size_t first_size = size_of(burst.parts.first(burst.ends[0]));
  details_.on_send(first_size);
  const Address* from = burst.path == 0 ? burst.from : nullptr;
  // A wildcard that is called at another interface's address answers as the routing table says.
  const unsigned interface = !from || from == &address_ ? egress_.interface_for(burst.to) : 0;
  const bool names_source = from || interface != 0;
  std::array<iovec, kMostRuns> runs;
  size_t count =
      join_adjacent(burst.parts, burst.ends.size() == 1 ? std::span(runs).first(1) : runs);
  if (count == 0 && first_size <= kLongestGathered) {
    std::byte* const room = buffer(kBatch);
    runs[count++] = {room, gather(burst.parts, room).size()};
  }
  if (count == 1 && burst.ends.size() == 1 && !names_source)
    return call(SYS_sendto, fd, runs[0].iov_base, runs[0].iov_len, 0, &to, to_size);
  if (count > 0) whole = {&to, to_size, runs.data(), count};
  SendOptions options;
  if (names_source) options.add_source(from ? *from : address_, interface);
  whole = options.on(whole);
  if (burst.ends.size() == 1) return call(SYS_sendmsg, fd, &whole, 0);
  if (segments_) {
    options.add_segment(burst.segment);
    // Older kernels say EINVAL for a segment that is too long, which plain sends then make clear.
    const int error = send_segmented(fd, options.on(whole));
    if (segments_ && error != EINVAL) return error;
  }
  std::array<mmsghdr, kMostSegments> each;
  for (size_t i = 0, first = 0; i < burst.ends.size(); first = burst.ends[i++]) {
    each[i] = {whole};
    each[i].msg_hdr.msg_iov = parts + first;
    each[i].msg_hdr.msg_iovlen = burst.ends[i] - first;
  }
  // If only some leave, the rest count as lost.
  return call(SYS_sendmmsg, fd, each.data(), burst.ends.size(), 0);
}

int UdpDevice::send_through(int fd, const Burst& burst) {
  const int error = send_once(fd, burst);
  if (error == 0 || error == EAGAIN || error == ENOBUFS) return error;
  // The error may be an ICMP error for an earlier datagram, to anyone.
  may_have_icmp_errors_ = true;
  return send_once(fd, burst);
}

int UdpDevice::send(const Burst& burst) noexcept {
  const int fd = burst.path > 0 ? spares_.fd(burst.path - 1) : socket_.get();
  SpillSocket& spill = spills_[burst.path];
  const auto send_to = [&](int socket) { return send_through(socket, burst); };
  if (burst.to_silent && spill.takes_probes(fd))
    return spill.send(fd, egress_.scoped(address_), send_to);
  const int error = send_to(fd);
  if (spill.is_clogged(error == EAGAIN)) return spill.send(fd, egress_.scoped(address_), send_to);
  return error == ENOMEM || (error == EAGAIN && !await_room(fd)) ? ENOBUFS : error;
}

bool UdpDevice::await_room(int fd) noexcept {
  if (!room_ && !succeeds([&] { room_ = make_epoll(); })) return false;
  epoll_event event{.events = EPOLLOUT, .data = {.fd = fd}};
  return epoll_ctl(room_.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
}

bool UdpDevice::writable() {
  epoll_event event{};
  if (uncancellably(epoll_wait, room_.get(), &event, 1, 0) != 1) return false;
  epoll_ctl(room_.get(), EPOLL_CTL_DEL, event.data.fd, nullptr);
  return true;
}

/// Reads the control messages. A broadcast comes out empty: it would draw a reply from every host.
Arrival UdpDevice::arrival_of(const mmsghdr& received, const timespec& now) {
  msghdr message = received.msg_hdr;
  Arrival arrival{.bytes = bytes_at(message.msg_iov->iov_base, received.msg_len),
                  .source = bytes_at(message.msg_name, address_.size()),
                  .local = traits_.wildcard ? &address_ : nullptr};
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
    } else if (is(IPPROTO_IP, IP_PKTINFO)) {
      const auto info = load<in_pktinfo>(CMSG_DATA(item));
      if (info.ipi_addr.s_addr != info.ipi_spec_dst.s_addr) return {};
      arrival.local = local_addresses_.with_host(bytes_of(info.ipi_addr));
    } else if (is(IPPROTO_IPV6, IPV6_PKTINFO)) {
      const auto info = load<in6_pktinfo>(CMSG_DATA(item));
      if (IN6_IS_ADDR_MULTICAST(&info.ipi6_addr)) return {};
      arrival.local = local_addresses_.with_host(bytes_of(info.ipi6_addr));
    }
  }
  return arrival;
}

/// Returns how many buffers were filled, or -1.
int UdpDevice::fill_buffers() {
  const int fd = socket_.get();
  // A backlog of short datagrams is worth a batch. Long ones are better taken singly, while they
  // are in the cache.
  if (short_arrivals_ >= 2)
    return static_cast<int>(syscall(SYS_recvmmsg, fd, messages_.data(), kBatch, 0, nullptr));
  msghdr& message = messages_[0].msg_hdr;
  const bool plain = !details_.wanted() && !traits_.wildcard;
  const ssize_t size = plain ? syscall(SYS_recvfrom, fd, buffer(0), kLongestArrival, 0,
                                       message.msg_name, &message.msg_namelen)
                             : syscall(SYS_recvmsg, fd, &message, 0);
  if (plain && size >= 0) messages_[0].msg_hdr.msg_controllen = 0;
  messages_[0].msg_len = static_cast<unsigned>(size);
  return size < 0 ? -1 : 1;
}

std::span<const Arrival> UdpDevice::receive() {
  int count = fill_buffers();
  if (count < 0 && errno != EAGAIN) {
    // An ICMP error is reported ahead of the datagrams that came before it.
    may_have_icmp_errors_ = true;
    count = fill_buffers();
  }
  if (count <= 0) {
    short_arrivals_ = 0;
    return {};
  }
  timespec now{};
  // The clock of the kernel's stamps.
  if (messages_[0].msg_hdr.msg_controllen > 0) clock_gettime(CLOCK_REALTIME, &now);
  for (int i = 0; i < count; ++i) {
    sources_[i].sin6_scope_id = 0;  // it is no part of a peer's address, in either family
    arrivals_[i] = arrival_of(messages_[i], now);
    details_.on_arrival(arrivals_[i]);
    messages_[i].msg_hdr.msg_controllen = sizeof(Control);
  }
  short_arrivals_ = arrivals_[0].bytes.size() < kLongestArrival / 4 ? short_arrivals_ + 1 : 0;
  return {arrivals_.data(), static_cast<size_t>(count)};
}

std::optional<IcmpError> UdpDevice::take_icmp_error() {
  while (may_have_icmp_errors_) {
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr message{nullptr, 0, buffers_.data(), 1, control.data(), control.size(), 0};
    const ssize_t size = uncancellably(recvmsg, fd(), &message, MSG_ERRQUEUE);
    may_have_icmp_errors_ = size >= 0;
    for (cmsghdr* header = size >= 0 ? CMSG_FIRSTHDR(&message) : nullptr; header;
         header = CMSG_NXTHDR(&message, header)) {
      if (header->cmsg_type != IP_RECVERR && header->cmsg_type != IPV6_RECVERR) continue;
      const auto report = load<sock_extended_err>(CMSG_DATA(header));
      return IcmpError{static_cast<int>(report.ee_errno),
                       report.ee_info - std::min<size_t>(report.ee_info, overhead_),
                       bytes_at(buffer(0), size)};
    }
  }
  return {};
}

}  // namespace netshm::net
