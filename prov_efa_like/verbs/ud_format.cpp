#include "prov_efa_like/verbs/ud_format.hpp"

#include <arpa/inet.h>

#include <cinttypes>
#include <cstdio>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "prov_efa_like/verbs/name_service.hpp"

namespace netshm::net::verbs {
namespace {

constexpr std::string_view kUdScheme = "fi_addr_ib_ud://";

std::optional<UdAddress> from_text(const char* node) {
  UdAddress address;
  std::array<char, INET6_ADDRSTRLEN> gid{};
  char excess = 0;
  const int fields =
      std::sscanf(node + kUdScheme.size(), "[%45[^]]]:%6" SCNx32 "/%4hx/%4hx/%5hu%c", gid.data(),
                  &address.queue_pair, &address.lid, &address.partition, &address.service, &excess);
  if (fields != 5 || inet_pton(AF_INET6, gid.data(), address.gid.data()) != 1) return {};
  return address;
}

}  // namespace

std::optional<Address> UdFormat::parse(const void* raw, size_t limit) const {
  if (limit < length()) return {};
  auto address = load<UdAddress>(raw);
  if (!address.is_valid()) return {};
  const uint64_t word = std::exchange(address.token, 0);
  return address.packed().with_token(checked_token(word, bytes_of(address)));
}

Address UdFormat::with_token_in_bytes(const Address& address) const {
  UdAddress whole = UdAddress::from(address);
  whole.token = static_cast<uint64_t>(address.token());
  return whole.packed();
}

bool UdFormat::is_text(const char* node) {
  return node && std::string_view(node).starts_with(kUdScheme);
}

Address UdFormat::resolve(const char* node, const char* service) const {
  if (!is_text(node)) return NameService::ask_name(ip::resolve(AF_UNSPEC, node, service));
  if (const auto address = from_text(node)) return address->packed();
  fail(FI_EINVAL, "\"{}\" is not of the form {}[GID]:QPN/LID/PKEY/PORT", node, kUdScheme);
}

std::string UdFormat::to_text(const Address& address) const {
  const auto parts = UdAddress::from(address);
  return text("{}[{}]:{:x}/{:x}/{:x}/{}", kUdScheme, gid_text(parts.gid), parts.queue_pair,
              parts.lid, parts.partition, parts.service);
}

}  // namespace netshm::net::verbs
