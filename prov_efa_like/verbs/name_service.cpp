#include "prov_efa_like/verbs/name_service.hpp"

#include <linux/errqueue.h>
#include <sys/socket.h>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/os/cancellation.hpp"
#include "core/security/secret.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net::verbs {
namespace {

constexpr Duration kQuestionPause = 100ms;
constexpr int kQuestions = 10;
constexpr size_t kMessagesPerRound = 64;
constexpr size_t kMostAnsweringHosts = 65536;

}  // namespace

NameService::NameService(uint16_t service, const Settings& settings) {
  // One socket serves both families, unless the kernel has no IPv6.
  for (const int family : {AF_INET6, AF_INET}) {
    family_ = family;
    socket_ = Descriptor::open(
        [&] { return ::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
    if (socket_) break;
  }
  checked(fd(), "socket");
  udp::set_option(socket_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  udp::set_option(socket_, IPPROTO_IPV6, IPV6_RECVERR, 1);
  udp::set_option(socket_, IPPROTO_IP, IP_RECVERR, 1);

  ip::SocketAddress where;
  where.any.sa_family = family_;
  where.v4.sin_port = htons(service);
  udp::bind(socket_, IpFormat(family_).parse(&where, sizeof where).value(), settings);
  socklen_t size = sizeof where;
  checked(getsockname(fd(), &where.any, &size), "getsockname");
  service_ = ntohs(where.v4.sin_port);
}

void NameService::send(const Message& message, const Gid& host, uint16_t service) const {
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
  // The first call may only report an ICMP error for an earlier message.
  for (int calls = 0; calls < 2; ++calls) {
    if (uncancellably(sendto, fd(), &message, sizeof message, 0, &to.any, sizeof to) >= 0) return;
  }
}

Address NameService::ask_name(const std::vector<Address>& places) {
  const uint16_t service = ntohs(ip::port_of(places.front()));
  if (service == 0) fail(FI_EINVAL, "a verbs endpoint is found by its service, and none is given");
  NameService asker(0, Settings::from_environment());
  Message question;
  store(question.quote.data(), random_word());
  for (int asked = 0; asked < kQuestions; ++asked) {
    // The kernel sends to this host if the address is unspecified.
    for (const Address& place : places) asker.send(question, gid_of_ip(place), service);
    const Time deadline = Clock::now() + kQuestionPause;
    while (Clock::now() < deadline) {
      await_readable(asker.fd(), deadline);
      asker.collect_icmp_errors();  // and ask again, as the server may be about to start
      Message answer;
      if (recv(asker.fd(), &answer, sizeof answer, 0) != sizeof answer) continue;
      if (answer.kind != Message::Kind::answer || answer.quote != question.quote) continue;
      if (answer.name.is_valid() && answer.name.token == 0) return answer.name.packed();
    }
  }
  fail(FI_EADDRNOTAVAIL, "no verbs endpoint answers at {}",
       IpFormat(ip::family_of(places.front())).to_text(places.front()));
}

void NameService::ask_if_alive(const UdAddress& to, Bytes quote) noexcept {
  if (to.lid != 0 || !is_routable(to.gid)) return;
  Message question{.name = to};
  copy_bytes(question.quote.data(), quote.first(std::min(quote.size(), question.quote.size())));
  send(question, to.gid, to.service);
}

void NameService::serve(const UdAddress& name) {
  collect_icmp_errors();
  for (size_t i = 0; i < kMessagesPerRound; ++i) {
    Message message;
    ip::SocketAddress from;
    socklen_t from_size = sizeof from;
    const ssize_t size = recvfrom(fd(), &message, sizeof message, 0, &from.any, &from_size);
    if (size < 0 && errno == EAGAIN) return;
    if (size != sizeof message) continue;
    if (message.kind == Message::Kind::question) {
      message.kind = Message::Kind::answer;
      message.name = name;
      sendto(fd(), &message, sizeof message, 0, &from.any, from_size);
    } else if (message.kind == Message::Kind::answer &&
               answering_hosts_.size() < kMostAnsweringHosts) {
      answering_hosts_.insert(message.name.gid);
    }
  }
}

void NameService::collect_icmp_errors() {
  for (size_t i = 0; i < kMessagesPerRound; ++i) {
    Message quoted;
    iovec part{&quoted, sizeof quoted};
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
    const ssize_t size = recvmsg(fd(), &message, MSG_ERRQUEUE);
    if (size < 0) return;
    const cmsghdr* report = CMSG_FIRSTHDR(&message);  // the error is the only control message
    if (size == sizeof quoted && report && quoted.kind == Message::Kind::question &&
        load<sock_extended_err>(CMSG_DATA(report)).ee_errno == ECONNREFUSED &&
        answering_hosts_.contains(quoted.name.gid) && refused_.size() < kMessagesPerRound) {
      refused_.push_back(quoted);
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
