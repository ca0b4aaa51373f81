#include "prov_efa_like/udp/ip_address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <charconv>
#include <memory>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"

namespace netshm::net {

namespace ip {

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

int family_of(const Address& address) { return load<sa_family_t>(address.bytes().data()); }

Bytes host_of(const Address& address) {
  if (family_of(address) == AF_INET)
    return address.bytes().subspan(offsetof(sockaddr_in, sin_addr), 4);
  return address.bytes().subspan(offsetof(sockaddr_in6, sin6_addr), 16);
}

std::string host_text(int family, Bytes host) {
  std::array<char, INET6_ADDRSTRLEN> letters{};
  return inet_ntop(family, host.data(), letters.data(), letters.size());
}

bool is_unspecified(const Address& address) {
  return std::ranges::all_of(host_of(address),
                             [](std::byte value) { return value == std::byte{}; });
}

bool needs_scope(const Address& address) {
  const SocketAddress raw(address);
  return raw.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&raw.v6.sin6_addr);
}

bool is_link_local(const Address& address) {
  const SocketAddress raw(address);
  return needs_scope(address) ||
         (raw.any.sa_family == AF_INET && ntohl(raw.v4.sin_addr.s_addr) >> 16 == (169 << 8 | 254));
}

uint16_t port_of(const Address& address) { return SocketAddress(address).v4.sin_port; }

Address with_port(const Address& address, uint16_t port) {
  SocketAddress copy(address);
  copy.v4.sin_port = port;
  return Address(bytes_at(&copy, address.size()));
}

Address with_host(const Address& address, Bytes host) {
  SocketAddress copy(address);
  const size_t offset = host_of(address).data() - address.bytes().data();
  std::memcpy(reinterpret_cast<std::byte*>(&copy) + offset, host.data(), host.size());
  return Address(bytes_at(&copy, address.size()));
}

Address with_wildcard_host(const Address& address) {
  return with_host(address, bytes_of(in6addr_any).first(host_of(address).size()));
}

}  // namespace ip

/// Puts `word` in the eight bytes that are neither the host nor the port, and returns what they
/// held.
static uint64_t exchange_spare_bytes(ip::SocketAddress& address, uint64_t word) {
  if (address.any.sa_family == AF_INET) {
    const auto before = load<uint64_t>(address.v4.sin_zero);
    store(address.v4.sin_zero, word);
    return before;
  }
  const uint64_t high = std::exchange(address.v6.sin6_flowinfo, word >> 32);
  return high << 32 | std::exchange(address.v6.sin6_scope_id, word);
}

uint32_t IpFormat::code() const { return family_ == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6; }

std::optional<Address> IpFormat::parse(const void* raw, size_t limit) const {
  if (limit < length() || load<sa_family_t>(raw) != family_) return {};
  ip::SocketAddress address(Address(bytes_at(raw, length())));
  const uint64_t word = exchange_spare_bytes(address, 0);
  const Bytes place = bytes_at(&address, length());
  return Address(place).with_token(checked_token(word, place));
}

Address IpFormat::with_token_in_bytes(const Address& address) const {
  ip::SocketAddress whole(address);
  exchange_spare_bytes(whole, static_cast<uint64_t>(address.token()));
  return Address(bytes_at(&whole, length()));
}

std::vector<Address> ip::resolve(int family, const char* node, const char* service, bool numeric) {
  std::string host = node ? node : "";
  std::string port = service ? service : "0";
  if (const size_t scheme = host.find("://"); scheme != std::string::npos) {
    if (!host.starts_with("fi_sockaddr")) fail(FI_EINVAL, "\"{}\" is not an IP address", host);
    host.erase(0, scheme + 3);
    host.erase(std::min(host.find_first_of("/?"), host.size()));
    const size_t colon = host.rfind(':');
    if (colon != std::string::npos && !host.ends_with(']')) {
      port = host.substr(colon + 1);
      host.erase(colon);
    }
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  }
  // getaddrinfo would take a larger number modulo 65536.
  uint16_t number = 0;
  if (std::from_chars(port.data(), port.data() + port.size(), number).ec ==
      std::errc::result_out_of_range) {
    fail(FI_EINVAL, "{} is not a port", port);
  }

  const addrinfo wanted{.ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0),
                        .ai_family = family,
                        .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(host.empty() ? nullptr : host.c_str(), port.c_str(), &wanted, &found)) {
    fail(FI_EINVAL, "cannot resolve \"{}\", port \"{}\": {}", host, port, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (const int each : {AF_INET, AF_INET6}) {
    const addrinfo* first = found;
    while (first && first->ai_family != each) first = first->ai_next;
    if (first) addresses.push_back(IpFormat(each).parse(first->ai_addr, first->ai_addrlen).value());
  }
  return addresses;
}

Address IpFormat::resolve(const char* node, const char* service) const {
  return ip::resolve(family_, node, service).at(0);
}

std::string IpFormat::to_text(const Address& address) const {
  const std::string host = ip::host_text(family_, ip::host_of(address));
  const uint16_t port = ntohs(ip::port_of(address));
  if (family_ == AF_INET) return text("fi_sockaddr_in://{}:{}", host, port);
  return text("fi_sockaddr_in6://[{}]:{}", host, port);
}

}  // namespace netshm::net
