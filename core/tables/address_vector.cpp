#include "core/tables/address_vector.hpp"

#include <arpa/inet.h>

#include <numeric>

#include "core/base/limits.hpp"

namespace netshm {
namespace {

constexpr size_t kLongestMap = size_t{1} << 20;

int checked_context_bits(int bits) {
  if (bits < 0 || bits > 63) fail(FI_EINVAL, "fi_av_open: rx_ctx_bits {} is not 0 to 63", bits);
  return bits;
}

/// The name `steps` after `name`: an IP address counts up, and so does any other name's last
/// number.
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

}  // namespace

abi::AvOps AddressVector::av_ops = {
    .size = sizeof(abi::AvOps),
    .insert = entry<&AddressVector::insert>,
    .insertsvc = entry<&AddressVector::insert_service>,
    .insertsym = entry<&AddressVector::insert_range>,
    .remove = entry<&AddressVector::remove>,
    .lookup = entry<&AddressVector::lookup>,
    .straddr = entry<&AddressVector::to_text>,
    .av_set = entry<&AddressVector::open_set>,
    .insert_auth_key = kUnsupported,
    .lookup_auth_key = kUnsupported,
    .set_user_id = entry<&AddressVector::set_user_id>,
};

AddressVector::AddressVector(Object& domain, const AddressFormat& format, fi_av_attr& attr,
                             void* context, std::string_view domain_name)
    : Fid(FI_CLASS_AV, context),
      domain_(&domain),
      format_(format),
      context_bits_(checked_context_bits(attr.rx_ctx_bits)),
      index_mask_(UINT64_MAX >> context_bits_),
      flags_(attr.name ? attr.flags : attr.flags & ~FI_READ),  // it is about shared ones
      table_(format.length()) {
  ops = reinterpret_cast<fi_ops_av*>(&av_ops);
  if (attr.flags & FI_EVENT) fail(FI_ENOSYS, "fi_av_open: insertion is always synchronous");
  allow_flags(attr.flags, FI_READ | FI_SYMMETRIC | FI_AV_USER_ID, "fi_av_open");
  if (load<unsigned>(&attr.type) > FI_AV_TABLE) fail(FI_EINVAL, "fi_av_open: unknown type");
  if (attr.type == FI_AV_UNSPEC) attr.type = FI_AV_TABLE;
  if (attr.name) {
    const std::string name = text("{}-{}-{}", domain_name, format.length(), attr.name);
    journal_ = std::make_unique<AddressJournal>(name, format.length(), flags_ & FI_READ);
    if (!attr.map_addr) {
      map_.resize(std::clamp<size_t>(attr.count, 1, kLongestMap));
      std::iota(map_.begin(), map_.end(), 0);
      attr.map_addr = map_.data();
    }
  }
}

int AddressVector::bind(struct fid* other, uint64_t /*flags*/) {
  // Without FI_EVENT an event queue would never hear from us, so there is nothing to remember.
  if (required(other, "eq").fclass != FI_CLASS_EQ) fail(FI_EINVAL, "fi_av_bind: not an EQ");
  return 0;
}

std::optional<ContextAddress> AddressVector::find(fi_addr_t address) {
  const Lock::Guard guard(lock_);
  catch_up();
  const uint64_t context = context_bits_ > 0 ? address >> (64 - context_bits_) : 0;
  if (!table_.contains(index_of(address)) || context >= limits::kContexts) return {};
  return ContextAddress{table_.at(index_of(address)), static_cast<uint8_t>(context)};
}

AddressVector::Names AddressVector::names_of(const Address& address) {
  const Lock::Guard guard(lock_);
  catch_up();
  const fi_addr_t index = table_.find(address);
  if (index < user_ids_.size() && user_ids_[index]) return {index, *user_ids_[index]};
  return {index, flags_ & FI_AV_USER_ID ? FI_ADDR_NOTAVAIL : index};
}

bool AddressVector::is_behind_firewall(fi_addr_t index) {
  const Lock::Guard guard(lock_);
  return behind_firewall_.contains(index);
}

size_t AddressVector::extent() {
  const Lock::Guard guard(lock_);
  catch_up();
  return table_.extent();
}

void AddressVector::catch_up() {
  if (journal_) journal_->replay([this](const auto& change) { apply(change); });
}

void AddressVector::apply(const AddressJournal::Change& change) {
  if (change.insertion) {
    table_.insert(change.address);
    return;
  }
  const fi_addr_t index = table_.find(change.address);
  if (index == FI_ADDR_NOTAVAIL || !table_.remove(index)) return;
  if (index < user_ids_.size()) user_ids_[index].reset();
  behind_firewall_.erase(index);
}

void AddressVector::record_user_id(size_t index, fi_addr_t id) {
  if (index >= user_ids_.size()) user_ids_.resize(index + 1);
  user_ids_[index] = id;
}

void AddressVector::announce(const Address& address) {
  observers_.for_each([&](Observer& observer) { observer.address_changed(address); });
}

fi_addr_t AddressVector::change(const AddressJournal::Change& change, const fi_addr_t* user_id,
                                bool behind_firewall) {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  {
    const Lock::Guard guard(lock_);
    catch_up();
    if (change.insertion && table_.size() > index_mask_ &&
        table_.find(change.address) == FI_ADDR_NOTAVAIL) {
      fail(FI_ENOSPC, "fi_av_insert: rx_ctx_bits leaves no bits for another address");
    }
    if (flags_ & FI_READ) {
      // A reader may only ask for the number that a writer gave.
      if (!change.insertion || table_.find(change.address) == FI_ADDR_NOTAVAIL) {
        fail(FI_EACCES, "this address vector was opened with FI_READ");
      }
    } else if (journal_) {
      journal_->append(change);
      catch_up();
    } else {
      apply(change);
    }
    index = table_.find(change.address);
    // Another process may have removed it again already.
    if (user_id && index != FI_ADDR_NOTAVAIL) record_user_id(index, *user_id);
    if (behind_firewall && index != FI_ADDR_NOTAVAIL) behind_firewall_.insert(index);
  }
  announce(change.address);
  return index;
}

int AddressVector::insert_all(const Source& source, size_t count, fi_addr_t* out, uint64_t flags,
                              void* context) {
  allow_flags(flags, FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID | abi::kFirewallAddress, "fi_av_insert");
  if (count > limits::kAddresses) fail(FI_EINVAL, "fi_av_insert: {} addresses are too many", count);
  if (flags & FI_AV_USER_ID) required(out, "fi_addr");
  int* errors = flags & FI_SYNC_ERR ? &required(static_cast<int*>(context), "context") : nullptr;
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    const int result = guarded<int>([&] {
      index = change({true, source(i)}, flags & FI_AV_USER_ID ? &out[i] : nullptr,
                     flags & abi::kFirewallAddress);
      return 0;
    });
    if (out) out[i] = index;
    if (errors) errors[i] = -result;
    inserted += result == 0;
  }
  return inserted;
}

int AddressVector::insert(const void* addresses, size_t count, fi_addr_t* out, uint64_t flags,
                          void* context) {
  const auto* cursor = static_cast<const std::byte*>(addresses);
  if (count > 0) required(cursor, "addr");
  const auto next = [&](size_t i) {
    if (const auto address = format_.parse_next(cursor)) return *address;
    fail(FI_EINVAL, "fi_av_insert: address {} is not in this domain's format", i);
  };
  return insert_all(next, count, out, flags, context);
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* out,
                                  uint64_t flags, void* context) {
  required(node, "node");
  return insert_all([&](size_t) { return format_.resolve(node, service); }, 1, out, flags, context);
}

int AddressVector::insert_range(const char* node, size_t nodes, const char* service,
                                size_t services, fi_addr_t* out, uint64_t flags, void* context) {
  required(node, "node");
  required(service, "service");
  if (nodes > limits::kAddresses || services > limits::kAddresses) {
    fail(FI_EINVAL, "fi_av_insertsym: {} nodes of {} services are too many", nodes, services);
  }
  if (nodes > 1) counted_up(node, 1);  // refuses the whole call if they cannot be counted
  if (services > 1) counted_up(service, 1);
  const auto nth = [&](size_t i) {
    return format_.resolve(counted_up(node, i / services).c_str(),
                           counted_up(service, i % services).c_str());
  };
  return insert_all(nth, nodes * services, out, flags, context);
}

Address AddressVector::require(fi_addr_t address, const char* call) {
  if (const auto found = find(address)) return found->address;
  fail(FI_EINVAL, "{}: {:#x} is not in the address vector", call, address);
}

int AddressVector::remove(fi_addr_t* addresses, size_t count, uint64_t flags) {
  allow_flags(flags, 0, "fi_av_remove");
  if (count > 0) required(addresses, "fi_addr");
  const std::span<const fi_addr_t> all(addresses, count);
  for (const fi_addr_t address : all) require(address, "fi_av_remove");
  for (const fi_addr_t address : all) {
    if (const auto found = find(address)) change({false, found->address}, nullptr);
  }
  return 0;
}

int AddressVector::lookup(fi_addr_t address, void* out, size_t* size) {
  format_.for_application(require(address, "fi_av_lookup"))
      .copy_out(out, required(size, "addrlen"));
  return 0;
}

const char* AddressVector::to_text(const void* address, char* out, size_t* size) {
  const auto parsed = address ? format_.parse(address, format_.length()) : std::nullopt;
  const std::string name = parsed ? format_.to_text(*parsed) : "(invalid address)";
  if (required(size, "len") > 0 && out) out[name.copy(out, *size - 1)] = '\0';
  *size = name.size() + 1;
  return out;
}

int AddressVector::open_set(fi_av_set_attr* attr, fid_av_set** out, void* context) {
  return set_opener_ ? set_opener_(*this, required(attr, "attr"), out, context) : -FI_ENOSYS;
}

int AddressVector::set_user_id(fi_addr_t address, fi_addr_t id, uint64_t flags) {
  allow_flags(flags, 0, "fi_av_set_user_id");
  const Address found = require(address, "fi_av_set_user_id");
  {
    const Lock::Guard guard(lock_);
    record_user_id(index_of(address), id);
  }
  announce(found);
  return 0;
}

}  // namespace netshm
