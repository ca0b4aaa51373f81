#include "ofi/address_vector.hpp"

#include <arpa/inet.h>

#include <numeric>

#include "core/base/limits.hpp"

namespace netshm {
namespace {

using Av = AddressVectorHandle;

constexpr size_t kLongestMap = size_t{1} << 20;

const fi_av_attr& checked_attributes(const fi_av_attr& attr) {
  if (attr.rx_ctx_bits < 0 || attr.rx_ctx_bits > 63)
    fail(FI_EINVAL, "fi_av_open: rx_ctx_bits {} is not 0 to 63", attr.rx_ctx_bits);
  if (attr.flags & FI_EVENT) fail(FI_ENOSYS, "fi_av_open: insertion is always synchronous");
  allow_flags(attr.flags, FI_READ | FI_SYMMETRIC | FI_AV_USER_ID, "fi_av_open");
  if (load<unsigned>(&attr.type) > FI_AV_TABLE) fail(FI_EINVAL, "fi_av_open: unknown type");
  return attr;
}

/// The name that comes `steps` after `name`, for fi_av_insertsym. An IP address counts up as a
/// whole, and any other name by the number at its end.
std::string counted_up(const std::string& name, size_t steps) {
  if (steps == 0) return name;
  for (const int family : {AF_INET, AF_INET6}) {
    std::array<uint8_t, 16> ip{};
    if (inet_pton(family, name.c_str(), ip.data()) != 1) continue;
    for (size_t i = family == AF_INET ? 4 : 16; i-- > 0; steps >>= 8) {
      steps += ip[i];
      ip[i] = static_cast<uint8_t>(steps);
    }
    std::array<char, INET6_ADDRSTRLEN> out{};
    return inet_ntop(family, ip.data(), out.data(), out.size());
  }
  const size_t stem = name.find_last_not_of("0123456789") + 1;
  const size_t digits = name.size() - stem;
  if (digits == 0 || digits > 18) fail(FI_EINVAL, "\"{}\" does not end in a number", name);
  return text("{}{:0{}}", name.substr(0, stem), std::stoull(name.substr(stem)) + steps, digits);
}

/// `source(i)` gives the i-th address, or throws.
int insert_all(Av& av, const auto& source, size_t count, fi_addr_t* out, uint64_t flags,
               void* context) {
  allow_flags(flags, FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID | abi::kFirewallAddress, "fi_av_insert");
  if (count > limits::kAddresses) fail(FI_EINVAL, "fi_av_insert: {} addresses are too many", count);
  if (flags & FI_AV_USER_ID) required(out, "fi_addr");
  int* errors = flags & FI_SYNC_ERR ? &required(static_cast<int*>(context), "context") : nullptr;
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    const int result = guarded<int>([&] {
      index = av.change({true, source(i)}, flags & FI_AV_USER_ID ? &out[i] : nullptr,
                        flags & abi::kFirewallAddress);
      return 0;
    });
    if (out) out[i] = index;
    if (errors) errors[i] = -result;
    inserted += result == 0;
  }
  return inserted;
}

int insert_addresses(Av& av, const void* addresses, size_t count, fi_addr_t* out, uint64_t flags,
                     void* context) {
  const auto* cursor = static_cast<const std::byte*>(addresses);
  if (count > 0) required(cursor, "addr");
  const auto next = [&](size_t i) {
    if (const auto address = av.format().parse_next(cursor)) return *address;
    fail(FI_EINVAL, "fi_av_insert: address {} is not in this domain's format", i);
  };
  return insert_all(av, next, count, out, flags, context);
}

int insert_service(Av& av, const char* node, const char* service, fi_addr_t* out, uint64_t flags,
                   void* context) {
  required(node, "node");
  return insert_all(
      av, [&](size_t) { return av.format().resolve(node, service); }, 1, out, flags, context);
}

int insert_range(Av& av, const char* node, size_t nodes, const char* service, size_t services,
                 fi_addr_t* out, uint64_t flags, void* context) {
  required(node, "node");
  required(service, "service");
  if (nodes > limits::kAddresses || services > limits::kAddresses) {
    fail(FI_EINVAL, "fi_av_insertsym: {} nodes of {} services are too many", nodes, services);
  }
  if (nodes > 1) counted_up(node, 1);  // throws before anything is inserted, if it cannot count
  if (services > 1) counted_up(service, 1);
  const auto nth = [&](size_t i) {
    return av.format().resolve(counted_up(node, i / services).c_str(),
                               counted_up(service, i % services).c_str());
  };
  return insert_all(av, nth, nodes * services, out, flags, context);
}

Address address_at(Av& av, fi_addr_t address, const char* call) {
  if (const auto found = av.find(address)) return found->address;
  fail(FI_EINVAL, "{}: {:#x} is not in the address vector", call, address);
}

int remove_addresses(Av& av, fi_addr_t* addresses, size_t count, uint64_t flags) {
  allow_flags(flags, 0, "fi_av_remove");
  if (count > 0) required(addresses, "fi_addr");
  const std::span<const fi_addr_t> all(addresses, count);
  for (const fi_addr_t address : all) address_at(av, address, "fi_av_remove");
  for (const fi_addr_t address : all) {
    if (const auto found = av.find(address)) av.change({false, found->address});
  }
  return 0;
}

int look_up(Av& av, fi_addr_t address, void* out, size_t* size) {
  av.format()
      .for_application(address_at(av, address, "fi_av_lookup"))
      .copy_out(out, required(size, "addrlen"));
  return 0;
}

const char* address_text(Av& av, const void* address, char* out, size_t* size) {
  const auto parsed = address ? av.format().parse(address, av.format().length()) : std::nullopt;
  const std::string name = parsed ? av.format().to_text(*parsed) : "(invalid address)";
  if (required(size, "len") > 0 && out) out[name.copy(out, *size - 1)] = '\0';
  *size = name.size() + 1;
  return out;
}

int set_user_id(Av& av, fi_addr_t address, fi_addr_t id, uint64_t flags) {
  allow_flags(flags, 0, "fi_av_set_user_id");
  av.set_user_id(address_at(av, address, "fi_av_set_user_id"), av.index_of(address), id);
  return 0;
}

abi::AvOps av_ops = {
    .size = sizeof(abi::AvOps),
    .insert = entry<insert_addresses>,
    .insertsvc = entry<insert_service>,
    .insertsym = entry<insert_range>,
    .remove = entry<remove_addresses>,
    .lookup = entry<look_up>,
    .straddr = entry<address_text>,
    .av_set = entry<&Av::open_set>,
    .insert_auth_key = kUnsupported,
    .lookup_auth_key = kUnsupported,
    .set_user_id = entry<set_user_id>,
};

}  // namespace

AddressVectorHandle::AddressVectorHandle(Object& domain, std::string_view domain_name,
                                         const AddressFormat& format, fi_av_attr& attr,
                                         SetOpener set_opener, void* context)
    : Fid(FI_CLASS_AV, context, &domain),
      AddressVector(format, checked_attributes(attr), domain_name),
      set_opener_(set_opener) {
  ops = reinterpret_cast<fi_ops_av*>(&av_ops);
  if (attr.type == FI_AV_UNSPEC) attr.type = FI_AV_TABLE;
  if (attr.name) tie_to_process();
  if (!attr.name || attr.map_addr) return;
  map_.resize(std::clamp<size_t>(attr.count, 1, kLongestMap));
  std::iota(map_.begin(), map_.end(), 0);
  attr.map_addr = map_.data();
}

int AddressVectorHandle::bind(struct fid* other, uint64_t /*flags*/) {
  // Without FI_EVENT an event queue would never hear from us, so there is nothing to remember.
  if (required(other, "eq").fclass != FI_CLASS_EQ) fail(FI_EINVAL, "fi_av_bind: not an EQ");
  return 0;
}

}  // namespace netshm
