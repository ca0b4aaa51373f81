#include "core/monitor/uplink.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <memory>
#include <sstream>

#include "core/base/bytes.hpp"
#include "core/os/unix_socket.hpp"

namespace netshm::monitor {
namespace {

constexpr size_t kMostUnsent = kMiB;

int milliseconds_until(Time deadline) {
  const Duration left = std::max(deadline, Clock::now()) - Clock::now();
  return static_cast<int>(std::max(left, Duration::zero()) / 1ms);
}

/// As a container bridge's is, which every host has.
bool is_own_address(const Descriptor& socket) {
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &size);
  sockaddr_storage other{};
  size = sizeof other;
  if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&other), &size) != 0) return false;
  const auto without_port = [](sockaddr_storage& address) {
    reinterpret_cast<sockaddr_in&>(address).sin_port = 0;  // IPv6 has it in the same place
    return &address;
  };
  return std::memcmp(without_port(own), without_port(other), size) == 0;
}

}  // namespace

Uplink::Uplink(std::string_view where) {
  std::istringstream items{std::string(where)};
  std::string port;
  std::getline(items, local_name_, ',');
  std::getline(items, port, ',');
  if (call_on_this_host()) return;
  for (std::string address; std::getline(items, address, ',');) call(address, port);
}

/// Returns whether the command is there. A sandbox may share either our files or our network.
bool Uplink::call_on_this_host() {
  using unix_socket::Name;
  for (const Name& name : {Name(local_name_), Name::of_file(local_name_)}) {
    Descriptor socket = unix_socket::make(SOCK_STREAM);
    if (connect(socket.get(), name.get(), name.size) != 0) {
      if (errno == EAGAIN) return true;  // its backlog is full
    } else if (unix_socket::same_user(socket)) {
      socket_ = std::move(socket);
      break;
    }
  }
  local_name_.clear();
  return static_cast<bool>(socket_);
}

void Uplink::call(const std::string& address, const std::string& port) {
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), port.c_str(), &numeric, &found) != 0) return;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Descriptor socket = Descriptor::open(
      [&] { return ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket) return;
  const int on = 1;
  const int idle_seconds = 120;  // a NAT would forget us during a long job
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  if (connect(socket.get(), found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS) {
    calls_.push_back(std::move(socket));
  }
}

void Uplink::await_answer(Time deadline) {
  while (!calls_.empty()) {
    std::vector<pollfd> states;
    states.reserve(calls_.size());
    for (const Descriptor& each : calls_) states.push_back({.fd = each.get(), .events = POLLOUT});
    if (poll(states.data(), states.size(), milliseconds_until(deadline)) <= 0) return;
    const auto ready = std::ranges::find_if(states, [](auto& each) { return each.revents != 0; });
    const auto call = calls_.begin() + (ready - states.begin());
    if (ready->revents == POLLOUT && !is_own_address(*call)) {
      socket_ = std::move(*call);
      return calls_.clear();
    }
    calls_.erase(call);
  }
}

void Uplink::send(std::string_view line) {
  if (unsent_.size() + line.size() <= kMostUnsent) unsent_ += line;
  flush(kAtOnce);
}

bool Uplink::flush(Time deadline) {
  if (!local_name_.empty()) call_on_this_host();
  await_answer(deadline);
  while (socket_ && !unsent_.empty()) {
    const ssize_t size = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (size >= 0) {
      unsent_.erase(0, size);
    } else if (errno != EAGAIN) {
      socket_ = {};
    } else if (pollfd room{.fd = socket_.get(), .events = POLLOUT};
               poll(&room, 1, milliseconds_until(deadline)) <= 0) {
      return false;
    }
  }
  if (calls_.empty() && local_name_.empty()) unsent_.clear();
  return unsent_.empty();
}

}  // namespace netshm::monitor
