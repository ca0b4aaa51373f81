#include "tools/monitor/listener.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sodium.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "core/os/unix_socket.hpp"
#include "core/security/user_key.hpp"
#include "core/settings/spellings.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kLongestRecord = 8192;
constexpr size_t kMostAddresses = 16;
constexpr Seconds kPatienceWithStrangers{60};
constexpr int kStream = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr int kBacklog = 65535;  // the kernel lowers it to net.core.somaxconn

/// Those that another host might reach, with IPv4 first.
std::vector<std::string> own_addresses() {
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(all, freeifaddrs);
  std::vector<std::string> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = all; each && addresses.size() < kMostAddresses;
         each = each->ifa_next) {
      if (!each->ifa_addr || each->ifa_addr->sa_family != family ||
          (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) {
        continue;
      }
      std::array<char, NI_MAXHOST> host{};
      getnameinfo(each->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                  host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
      const std::string_view text = host.data();
      if (!text.empty() && !text.starts_with("fe80:")) addresses.emplace_back(text);
    }
  }
  return addresses;
}

/// A firewall passes the range that the provider is given. It starts at the top, as the provider's
/// own ports are better left free. A range of 0 to 0 lets the kernel choose.
std::pair<size_t, size_t> port_range() {
  const size_t low = netshm::parse_size(setting_text("FI_NET_PORT_LOW_RANGE")).value_or(0);
  const size_t high = netshm::parse_size(setting_text("FI_NET_PORT_HIGH_RANGE")).value_or(0);
  if (low == 0 && high == 0) return {0, 0};
  return {std::max<size_t>(low, 1), high == 0 ? UINT16_MAX : std::min<size_t>(high, UINT16_MAX)};
}

std::string new_socket_name() {
  constexpr size_t kLongestFolder = 64;  // a socket's whole name has about 100 bytes
  std::string folder = environment("TMPDIR");
  if (!folder.starts_with('/') || folder.size() > kLongestFolder ||
      folder.find(',') != std::string::npos)
    folder = "/tmp";
  return folder + "/netshm-run." + user_key::generate().substr(0, 16);
}

bool same_key(const std::string& theirs, const std::string& ours) {
  return theirs.size() == ours.size() &&
         sodium_memcmp(theirs.data(), ours.data(), ours.size()) == 0;
}

}  // namespace

Listener::Listener(bool uses_tcp)
    : key_(user_key::generate()),
      name_(new_socket_name()),
      events_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
  for (const auto& name : {unix_socket::Name(name_), unix_socket::Name::of_file(name_)}) {
    Fd stream(socket(AF_UNIX, kStream, 0), "socket");
    if (bind(stream.get(), name.get(), name.size) == 0 && listen(stream.get(), kBacklog) == 0)
      sockets_.push_back(std::move(stream));
  }
  if (uses_tcp && !own_addresses().empty()) listen_on_tcp();
  for (const Fd& each : sockets_) watch(each, kListening);
}

Listener::~Listener() { unlink(name_.c_str()); }

void Listener::listen_on_tcp() {
  int descriptor = socket(AF_INET6, kStream, 0);
  const bool has_ipv6 = descriptor >= 0;
  if (!has_ipv6) descriptor = socket(AF_INET, kStream, 0);
  if (descriptor < 0) return;
  Fd stream(descriptor, "socket");
  const int off = 0;
  const int on = 1;
  setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);

  // The two families keep the port in the same place, and zeros after it mean any address.
  sockaddr_in6 any{.sin6_family = static_cast<sa_family_t>(has_ipv6 ? AF_INET6 : AF_INET)};
  auto* address = reinterpret_cast<sockaddr*>(&any);
  socklen_t size = sizeof any;
  const auto [low, high] = port_range();
  for (size_t port = high + 1; port-- > low;) {
    any.sin6_port = htons(static_cast<uint16_t>(port));
    if (bind(descriptor, address, size) != 0) continue;
    if (listen(descriptor, kBacklog) != 0 || getsockname(descriptor, address, &size) != 0) return;
    port_ = ntohs(any.sin6_port);
    return sockets_.push_back(std::move(stream));
  }
}

std::string Listener::location() const {
  std::string location = fmt::format("{},{}", name_, port_);
  if (port_ == 0) return location;
  for (const std::string& address : own_addresses()) location += ',' + address;
  return location;
}

/// A listening socket wakes us once for each caller, so that one whom we cannot accept does not
/// make us spin.
void Listener::watch(const Fd& descriptor, size_t token) const {
  epoll_event event{.events = EPOLLIN | (token == kListening ? EPOLLET : 0U),
                    .data = {.u64 = token}};
  check_errno(epoll_ctl(events_.get(), EPOLL_CTL_ADD, descriptor.get(), &event), "epoll_ctl");
}

bool Listener::serve(Audience& audience, Clock::time_point deadline) {
  std::array<epoll_event, 256> events;
  const int count =
      epoll_wait(events_.get(), events.data(), events.size(), milliseconds_until(deadline));
  for (int i = 0; i < count; ++i) {
    const size_t token = events[i].data.u64;
    if (token == kListening) accept_all();
    const auto caller = callers_.find(token);
    if (caller == callers_.end() || read_from(token, caller->second, audience)) continue;
    if (caller->second.is_admitted) audience.on_hangup(token);
    callers_.erase(caller);
  }
  if (Clock::now() >= next_sweep_) sweep();
  return count > 0;
}

void Listener::accept_all() {
  for (const Fd& each : sockets_) accept_from(each);
}

void Listener::accept_from(const Fd& socket) {
  for (;;) {
    const int accepted = accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (accepted >= 0) {
      const size_t number = next_caller_++;
      watch((callers_[number].socket = Fd(accepted, "accept")), number);
    } else if (errno == EMFILE && !old_descriptor_limit_) {
      old_descriptor_limit_ = set_descriptor_limit(SIZE_MAX);  // late, so that no job inherits it
    } else if (errno != ECONNABORTED) {
      was_overwhelmed_ |= errno != EAGAIN;
      return;
    }
  }
}

/// Returns whether the caller stays. It reads to the end, so that hangups keep their order.
bool Listener::read_from(size_t number, Caller& caller, Audience& audience) {
  constexpr int kMostReadsInTurn = 16;
  std::array<char, 16384> block;
  for (int reads = 0; reads < kMostReadsInTurn; ++reads) {
    const ssize_t size = recv(caller.socket.get(), block.data(), block.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    caller.unread.append(block.data(), size);
    const size_t whole = caller.unread.rfind('\n') + 1;
    for (const std::string& line : split(std::string_view(caller.unread).substr(0, whole), '\n')) {
      if (line.size() > kLongestRecord) return false;
      const std::string kind = line.substr(0, line.find(' '));
      const Fields fields(escape_controls(line));
      if ((kind == "hello") == caller.is_admitted) return false;
      if (kind == "hello" && !same_key(fields.text("key"), key_)) return false;
      caller.is_admitted = true;
      audience.on_record(number, kind, fields);
    }
    if (caller.unread.erase(0, whole).size() > kLongestRecord) return false;
  }
  return true;
}

void Listener::sweep() {
  next_sweep_ = after(Seconds(1));
  std::erase_if(callers_, [now = Clock::now()](const auto& each) {
    return !each.second.is_admitted && now - each.second.since > kPatienceWithStrangers;
  });
  if (was_overwhelmed_) accept_all();
}

void Listener::reset() {
  callers_.clear();
  if (old_descriptor_limit_) set_descriptor_limit(*std::exchange(old_descriptor_limit_, {}));
}

}  // namespace netshm::tool
