#include "tools/bench/channel.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);
constexpr size_t kLongestFrame = 64 << 20;

std::string with_length(std::string_view bytes) {
  const uint32_t length = htonl(bytes.size());
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes).append(bytes);
}

size_t leading_length(std::string_view bytes) {
  uint32_t length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), kLengthBytes);
  return ntohl(length);
}

bool fill_from(const Fd& socket, std::string& bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t got = recv(socket.get(), bytes.data() + done, bytes.size() - done, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

/// The first socket for `address` on which `use` succeeds.
Fd open_tcp(const std::string& address, std::string_view action, auto use) {
  const size_t colon = address.rfind(':');
  if (colon == 0 || colon == std::string::npos) {
    throw UsageError(fmt::format("'{}' is not of the form HOST:PORT", address));
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), &address[colon + 1], &hints, &found)) {
    throw std::runtime_error(fmt::format("{}: {}", address, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  int error = 0;
  for (const addrinfo* each = found; each; each = each->ai_next) {
    Fd result(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
    const int on = 1;
    setsockopt(result.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(result.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (use(result.get(), *each)) return result;
    error = errno;
  }
  throw std::runtime_error(fmt::format("cannot {} {}: {}", action, address, strerror(error)));
}

}  // namespace

void Channel::send(Frame::Kind kind, std::string_view body) const {
  const std::string bytes = with_length(std::string(1, static_cast<char>(kind)).append(body));
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return;  // the next receive() tells that the other side has gone
    rest.remove_prefix(sent);
  }
}

std::optional<Frame> Channel::receive() const {
  std::string bytes(kLengthBytes, '\0');
  if (!fill_from(socket_, bytes)) return std::nullopt;
  const size_t length = leading_length(bytes);
  if (length == 0 || length > kLongestFrame) {
    throw std::runtime_error("the other side is not netshm bench");
  }
  bytes.resize(length);
  if (!fill_from(socket_, bytes)) return std::nullopt;
  return Frame{static_cast<Frame::Kind>(bytes[0]), bytes.substr(1)};
}

std::string pack(const std::vector<std::string>& parts) {
  std::string packed;
  for (const std::string& part : parts) packed += with_length(part);
  return packed;
}

std::vector<std::string> unpack(std::string_view packed) {
  std::vector<std::string> parts;
  while (!packed.empty()) {
    const size_t length = leading_length(packed);
    if (kLengthBytes + length > packed.size()) throw std::runtime_error("a frame is cut short");
    parts.emplace_back(packed.substr(kLengthBytes, length));
    packed.remove_prefix(kLengthBytes + length);
  }
  return parts;
}

Fd tcp_connect(const std::string& address) {
  return open_tcp(address, "connect to", [](int fd, const addrinfo& to) {
    const timeval patience{.tv_sec = 10};  // a firewall may drop the call without a word
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(fd, to.ai_addr, to.ai_addrlen) != 0) {
      if (errno == EINPROGRESS) errno = ETIMEDOUT;
      return false;
    }
    const timeval for_ever{};
    return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &for_ever, sizeof for_ever) == 0;
  });
}

Fd tcp_listen(const std::string& address) {
  std::array<char, NI_MAXHOST> host{};
  Fd listener = open_tcp(address, "listen on", [&](int fd, const addrinfo& at) {
    getnameinfo(at.ai_addr, at.ai_addrlen, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    return bind(fd, at.ai_addr, at.ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0;
  });
  // Debian's and Ubuntu's /etc/hosts give a host's own name such an address.
  if (std::string_view(host.data()).starts_with("127.") && !address.starts_with("127.") &&
      !address.starts_with("localhost:")) {
    fmt::print(stderr,
               "netshm: {} is {} here, on loopback; for other hosts, give an interface's address\n",
               address, host.data());
  }
  fmt::print(stderr, "listening on {}\n", address);
  return listener;
}

}  // namespace netshm::tool
