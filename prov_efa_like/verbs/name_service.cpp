#include "prov_efa_like/verbs/name_service.hpp"

#include <linux/errqueue.h>
#include <sys/socket.h>

#include "core/abi.hpp"
#include "core/log.hpp"
#include "core/secret.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net::verbs {
namespace {

constexpr Duration kQuestionPause = 100ms;
constexpr int kQuestions = 10;
constexpr size_t kSlipsPerVisit = 64;
constexpr size_t kMostAnsweringHosts = 65536;

}  // namespace

NameService::NameService(uint16_t service) {
  // One socket serves both families, unless the kernel has no IPv6.
  for (const int family : {AF_INET6, AF_INET}) {
    family_ = family;
    socket_ = Descriptor::open(
        [&] { return ::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
    if (socket_) break;
  }
  checked(fd(), "socket");
  const int no = 0;
  const int yes = 1;
  setsockopt(fd(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  setsockopt(fd(), IPPROTO_IPV6, IPV6_RECVERR, &yes, sizeof yes);
  setsockopt(fd(), IPPROTO_IP, IP_RECVERR, &yes, sizeof yes);

  ip::SocketAddress where;
  where.any.sa_family = family_;
  where.v4.sin_port = htons(service);
  socklen_t size = sizeof where;
  if (bind(fd(), &where.any, size) != 0) {
    const int error = errno;
    fail(error, "cannot bind UDP port {}: {}", service, error_name(error));
  }
  checked(getsockname(fd(), &where.any, &size), "getsockname");
  service_ = ntohs(where.v4.sin_port);
}

void NameService::send(const Slip& slip, const Gid& host, uint16_t service) const {
  ip::SocketAddress to;
  to.any.sa_family = family_;
  to.v4.sin_port = htons(service);
  if (family_ == AF_INET6) {
    store(&to.v6.sin6_addr, host);
  } else if (is_ipv4(host)) {
    to.v4.sin_addr = load<in_addr>(&host[12]);
  } else {
    return;
  }
  // The first call may only report an ICMP error for an earlier slip.
  for (int calls = 0; calls < 2; ++calls) {
    if (sendto(fd(), &slip, sizeof slip, 0, &to.any, sizeof to) >= 0) return;
  }
}

Address NameService::ask_name(const std::vector<Address>& places) {
  const uint16_t service = ntohs(ip::port_of(places.front()));
  if (service == 0) fail(FI_EINVAL, "a verbs endpoint is found by its service, and none is given");
  NameService asker(0);
  Slip question;
  store(question.quote.data(), random_word());
  for (int asked = 0; asked < kQuestions; ++asked) {
    // The kernel takes an unspecified host for this one.
    for (const Address& place : places) asker.send(question, gid_of_ip(place), service);
    const Time deadline = Clock::now() + kQuestionPause;
    while (Clock::now() < deadline) {
      await_readable(asker.fd(), deadline);
      asker.collect_icmp_errors();  // it may be about to start
      Slip answer;
      if (recv(asker.fd(), &answer, sizeof answer, 0) != sizeof answer) continue;
      if (answer.kind != Slip::Kind::answer || answer.quote != question.quote) continue;
      if (const auto name = UdFormat().parse(&answer.name, sizeof answer.name)) return *name;
    }
  }
  fail(FI_EADDRNOTAVAIL, "no verbs endpoint answers at {}",
       IpFormat(ip::family_of(places.front())).to_text(places.front()));
}

void NameService::ask_if_alive(const UdAddress& to, Bytes quote) noexcept {
  if (to.lid != 0 || !is_routable(to.gid)) return;
  Slip question{.name = to};
  copy_bytes(question.quote.data(), quote.first(std::min(quote.size(), question.quote.size())));
  send(question, to.gid, to.service);
}

void NameService::serve(const UdAddress& name) {
  collect_icmp_errors();
  for (size_t i = 0; i < kSlipsPerVisit; ++i) {
    Slip slip;
    ip::SocketAddress from;
    socklen_t from_size = sizeof from;
    const ssize_t size = recvfrom(fd(), &slip, sizeof slip, 0, &from.any, &from_size);
    if (size < 0 && errno == EAGAIN) return;
    if (size != sizeof slip) continue;
    if (slip.kind == Slip::Kind::question) {
      slip.kind = Slip::Kind::answer;
      slip.name = name;
      sendto(fd(), &slip, sizeof slip, 0, &from.any, from_size);
    } else if (slip.kind == Slip::Kind::answer && answering_hosts_.size() < kMostAnsweringHosts) {
      answering_hosts_.insert(slip.name.gid);
    }
  }
}

void NameService::collect_icmp_errors() {
  for (size_t i = 0; i < kSlipsPerVisit; ++i) {
    Slip slip;
    iovec part{&slip, sizeof slip};
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
    const ssize_t size = recvmsg(fd(), &message, MSG_ERRQUEUE);
    if (size < 0) return;
    const cmsghdr* report = CMSG_FIRSTHDR(&message);  // the socket asks for no other
    if (size == sizeof slip && report && slip.kind == Slip::Kind::question &&
        load<sock_extended_err>(CMSG_DATA(report)).ee_errno == ECONNREFUSED &&
        answering_hosts_.contains(slip.name.gid) && refused_.size() < kSlipsPerVisit) {
      refused_.push_back(slip);
    }
  }
}

std::optional<IcmpError> NameService::take_icmp_error() {
  if (refused_.empty()) return {};
  taken_ = refused_.front();
  refused_.pop_front();
  return IcmpError{ECONNREFUSED, 0, taken_.quote};
}

}  // namespace netshm::net::verbs
