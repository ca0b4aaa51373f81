#include "prov_efa_like/tcp/kernel_port.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/io_list.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net {
namespace {

using udp::set_option;

// After this long without an acknowledgement the kernel gives a connection up, and we make a new
// one. Its own retries would back off to minutes, and outlast the outage.
constexpr std::chrono::milliseconds kKernelPatience = 3s;
constexpr int kSecondsForFirstBytes = 3;  // until then the kernel keeps a silent caller to itself
constexpr size_t kLongestGathered = 1024;

/// BBR paces by a timer even where there is no queue, which costs two thirds of a fast link. Reno
/// is the one algorithm that every user may choose.
void avoid_bbr(const Descriptor& socket) {
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  if (!std::string_view(name.data()).starts_with("bbr")) return;
  for (const std::string_view other : {"cubic", "reno"}) {
    if (setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, other.data(), other.size()) == 0)
      return;
  }
}

class KernelSocket final : public TcpSocket {
 public:
  KernelSocket(Descriptor socket, const Descriptor& epoll)
      : socket_(std::move(socket)), epoll_(epoll) {}
  /// A close alone would leave it in the set while a child that is about to exec still has it.
  ~KernelSocket() override { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket_.get(), nullptr); }

  ssize_t send(std::span<const iovec> parts) noexcept override {
    if (size_of(parts) <= kLongestGathered) {
      std::array<std::byte, kLongestGathered> room;
      const Bytes bytes = gather(parts, room.data());
      return result_of(
          syscall(SYS_sendto, socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL, nullptr, 0));
    }
    const msghdr message{nullptr, 0, const_cast<iovec*>(parts.data()), parts.size()};
    return result_of(syscall(SYS_sendmsg, socket_.get(), &message, MSG_NOSIGNAL));
  }
  ssize_t receive(std::span<const iovec> parts) noexcept override {
    msghdr message{nullptr, 0, const_cast<iovec*>(parts.data()), parts.size()};
    const ssize_t size = parts.size() == 1 ? syscall(SYS_recvfrom, socket_.get(), parts[0].iov_base,
                                                     parts[0].iov_len, 0, nullptr, nullptr)
                                           : syscall(SYS_recvmsg, socket_.get(), &message, 0);
    return size == 0 ? -ECONNRESET : result_of(size);
  }
  bool watch(TcpLink& link, bool await_room) noexcept override {
    epoll_event event{.events = EPOLLIN | (await_room ? EPOLLOUT : 0U), .data = {.ptr = &link}};
    const int change = std::exchange(watched_, true) ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    return epoll_ctl(epoll_.get(), change, socket_.get(), &event) == 0;
  }
  size_t in_flight() const noexcept override {
    int bytes = 0;
    ioctl(socket_.get(), SIOCOUTQ, &bytes);
    return bytes;
  }
  Condition condition() const noexcept override {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
    // A segment that has arrived twice was only late.
    const uint32_t needless = std::min(info.tcpi_dsack_dups, info.tcpi_total_retrans);
    return {info.tcpi_data_segs_out, info.tcpi_total_retrans - needless, info.tcpi_rtt * 1us,
            std::min(info.tcpi_min_rtt, info.tcpi_rtt) * 1us,
            static_cast<double>(info.tcpi_delivery_rate) / 1e9};
  }

 private:
  static ssize_t result_of(ssize_t size) { return size >= 0 ? size : errno == EAGAIN ? 0 : -errno; }

  const Descriptor socket_;
  const Descriptor& epoll_;
  bool watched_ = false;
};

}  // namespace

KernelTcpPort::KernelTcpPort(const Address& address, const Settings& settings, const Egress& egress,
                             LocalAddresses* wildcard)
    : address_(address),
      egress_(egress),
      wildcard_(wildcard),
      traffic_class_(settings.dscp << 2),
      listener_(open_socket()) {
  checked(listener_.get(), "socket");
  // The kernel gives out the lowest free number, so the number tells how many are in use.
  if (static_cast<size_t>(listener_.get()) >= descriptor_limit() / 4 * 3 && settings.tcp != true)
    fail(EMFILE, "the process uses three quarters of its descriptors (ulimit -n)");
  set_option(listener_, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(listener_, IPPROTO_TCP, TCP_DEFER_ACCEPT, kSecondsForFirstBytes);
  const ip::SocketAddress where = egress_.scoped(address);
  checked(bind(listener_.get(), &where.any, address.size()), "bind");
  checked(::listen(listener_.get(), INT_MAX), "listen");
  // This is for our own calls. Set any earlier, it would let us join another program's listener.
  set_option(listener_, SOL_SOCKET, SO_REUSEPORT, 1);
  epoll_event event{.events = EPOLLIN};
  checked(epoll_ctl(fd(), EPOLL_CTL_ADD, listener_.get(), &event), "epoll_ctl");
}

/// Accepted sockets inherit these options.
Descriptor KernelTcpPort::open_socket() const {
  const int family = ip::family_of(address_);
  auto socket = Descriptor::open(
      [family] { return ::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket) return socket;
  if (family == AF_INET) {
    set_option(socket, IPPROTO_IP, IP_TOS, traffic_class_);
  } else {
    set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, traffic_class_);
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  }
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kKernelPatience.count());
  // A close resets, since the next connection to that peer has the same two ports, and could not be
  // made during TIME_WAIT.
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  avoid_bbr(socket);
  if (!wildcard_) egress_.bind_to_interface(socket);
  return socket;
}

std::unique_ptr<TcpSocket> KernelTcpPort::adopt(Descriptor socket, const Address& remote) {
  Route route{remote};
  if (wildcard_) {
    ip::SocketAddress own;
    socklen_t size = sizeof own;
    getsockname(socket.get(), &own.any, &size);
    route.local = wildcard_->with_host(ip::host_of(Address(bytes_at(&own, size))));
  }
  const bool scarce = exceeds_our_share(socket);
  auto result = std::make_unique<KernelSocket>(std::move(socket), epoll_);
  result->route = route;
  result->is_scarce = scarce;
  return result;
}

std::unique_ptr<TcpSocket> KernelTcpPort::dial(const Route& route) {
  Descriptor socket = open_socket();
  if (!socket) return nullptr;
  set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
  const ip::SocketAddress from = egress_.scoped(route.local ? *route.local : address_);
  const ip::SocketAddress to = egress_.scoped(route.remote);
  if (bind(socket.get(), &from.any, address_.size()) != 0) return nullptr;
  if (uncancellably(connect, socket.get(), &to.any, route.remote.size()) != 0 &&
      errno != EINPROGRESS)
    return nullptr;
  return adopt(std::move(socket), route.remote);
}

std::unique_ptr<TcpSocket> KernelTcpPort::accept() {
  ip::SocketAddress caller;
  socklen_t size = sizeof caller;
  auto socket = Descriptor::open(
      [&] { return accept4(listener_.get(), &caller.any, &size, SOCK_CLOEXEC | SOCK_NONBLOCK); });
  if (!socket) return nullptr;
  const auto remote = IpFormat(ip::family_of(address_)).parse(&caller, size);
  return remote ? adopt(std::move(socket), *remote) : nullptr;
}

void KernelTcpPort::listen(bool on) noexcept {
  epoll_event event{.events = on ? EPOLLIN : 0U};
  epoll_ctl(fd(), EPOLL_CTL_MOD, listener_.get(), &event);
}

std::span<const TcpPort::Event> KernelTcpPort::events() noexcept {
  const long count = syscall(SYS_epoll_pwait, fd(), ready_.data(), kBatch, 0, nullptr, 0);
  for (long i = 0; i < count; ++i) {
    const uint32_t kinds = ready_[i].events;
    events_[i] = {static_cast<TcpLink*>(ready_[i].data.ptr), (kinds & ~EPOLLOUT) != 0,
                  (kinds & EPOLLOUT) != 0};
  }
  return {events_.data(), static_cast<size_t>(std::max(count, 0L))};
}

size_t KernelTcpPort::capacity() const {
  return std::clamp<size_t>(descriptor_limit() / 4, 8, 16384);
}

}  // namespace netshm::net
