// Addresses as text and as bytes: each is refused with an Error, or survives a round trip.
#include <fuzzer/FuzzedDataProvider.h>
#include <netdb.h>

#include "core/base/clock.hpp"
#include "core/base/log.hpp"
#include "core/settings/spellings.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/verbs/ud_format.hpp"
#include "prov_shm/names.hpp"

/// Random names must not go to a name server.
extern "C" int __real_getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**);
extern "C" int __wrap_getaddrinfo(const char* node, const char* service, const addrinfo* hints,
                                  addrinfo** found) {
  addrinfo numeric = *hints;
  numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
  return __real_getaddrinfo(node, service, &numeric, found);
}

namespace netshm {
namespace {

void check_round_trip(const AddressFormat& format, const Address& address, bool through_text) {
  const auto again = format.parse(format.for_application(address).bytes().data(), address.size());
  if (again != address || again->token() != address.token()) std::abort();
  const std::string spelling = format.to_text(address);
  if (through_text && format.resolve(spelling.c_str(), nullptr) != address) std::abort();
}

void try_format(const AddressFormat& format, const char* node, const char* service) {
  std::optional<Address> address;
  try {
    address = format.resolve(node, service);
  } catch (const Error&) {
    return;
  }
  check_round_trip(format, *address, true);
  if (dynamic_cast<const shm::NameFormat*>(&format)) return;  // whose names have no token
  check_round_trip(format, address->with_token(make_token(address->hash(), address->bytes())),
                   true);
}

}  // namespace
}  // namespace netshm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace netshm;
  FuzzedDataProvider input(data, size);
  const bool has_node = input.ConsumeBool();
  const bool has_service = input.ConsumeBool();
  std::string node = input.PickValueInArray({"", "fi_sockaddr_in://",
                                             "fi_sockaddr_in://10.0.0.1:", "fi_sockaddr_in6://[",
                                             "fi_sockaddr_in6://[::1]", "fi_shm://", "fi_ns://",
                                             "fi_addr_ib_ud://[", "fi_addr_ib_ud://[::1]:1/2/3/"});
  node += input.ConsumeRandomLengthString();
  const std::string service = input.ConsumeRemainingBytesAsString();

  const net::IpFormat v4(AF_INET);
  const net::IpFormat v6(AF_INET6);
  const shm::NameFormat names;
  for (const AddressFormat* format : std::array<const AddressFormat*, 3>{&v4, &v6, &names}) {
    try_format(*format, has_node ? node.c_str() : nullptr, has_service ? service.c_str() : nullptr);
    if (const auto raw = format->parse(data, size))
      check_round_trip(*format, *raw, format != &names);
  }

  // For any other text, this format would ask the network.
  const net::verbs::UdFormat verbs;
  if (net::verbs::UdFormat::is_text(node.c_str())) try_format(verbs, node.c_str(), nullptr);
  if (const auto raw = verbs.parse(data, size)) check_round_trip(verbs, *raw, true);

  // The values of settings are text from the same hands.
  parse_switch(service);
  parse_size(service);
  if (parse_duration(service).value_or(0s) < 0s) std::abort();
  return 0;
}
