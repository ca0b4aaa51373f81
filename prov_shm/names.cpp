#include "prov_shm/names.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/security/secret.hpp"

namespace netshm::shm {
namespace {

constexpr std::string_view kStemPrefix = "fi_shm://";

Address address_of(const std::string& name) {
  if (name.size() >= Address::kCapacity) {
    fail(FI_EINVAL, "the name \"{}\" is longer than {} characters", name, Address::kCapacity - 1);
  }
  return Address(bytes_at(name.c_str(), name.size() + 1));
}

/// fi_av(3) asks for an array of pointers to strings, but libfabric's own shm takes the strings
/// back to back, so applications do both. No pointer into user space starts with seven non-zero
/// bytes, and a shorter string does not point at mapped memory. Returns null for a string.
const char* pointer_at(const std::byte* cursor) {
  if (strnlen(reinterpret_cast<const char*>(cursor), 7) == 7) return nullptr;
  const char* pointer = load<const char*>(cursor);
  const uintptr_t page = reinterpret_cast<uintptr_t>(pointer) & -uintptr_t(getpagesize());
  return msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) == 0 ? pointer : nullptr;
}

}  // namespace

std::optional<Address> NameFormat::parse(const void* raw, size_t limit) const {
  const std::string_view name(static_cast<const char*>(raw),
                              strnlen(static_cast<const char*>(raw), std::min(limit, length())));
  if (name.empty() || name.size() >= length()) return {};
  return address_of(std::string(name));
}

std::optional<Address> NameFormat::parse_next(const std::byte*& cursor) const {
  const char* name = pointer_at(cursor);
  if (name) {
    cursor += sizeof name;
  } else {
    name = reinterpret_cast<const char*>(cursor);
    cursor += strnlen(name, length()) + 1;
  }
  return parse(name, length());
}

Address NameFormat::resolve(const char* node, const char* service) const {
  if (node && std::strstr(node, "://")) return address_of(node);
  if (service)
    return address_of(node ? text("fi_ns://{}:{}", node, service) : text("fi_ns://{}", service));
  return node ? address_of(text("{}{}", kStemPrefix, node)) : default_stem();
}

std::string NameFormat::to_text(const Address& address) const {
  return address.empty() ? "" : reinterpret_cast<const char*>(address.bytes().data());
}

// The width is fixed because MPI libraries assume that all names are equally long.
Address NameFormat::default_stem() { return address_of(text("{}{:07}", kStemPrefix, getpid())); }

Address NameFormat::name_for(const Address& wish) {
  const std::string stem = NameFormat().to_text(wish.empty() ? default_stem() : wish);
  constexpr size_t kSuffix = 17;
  const bool complete = stem.size() > kSuffix && stem[stem.size() - kSuffix] == '#';
  if (!stem.starts_with(kStemPrefix) || complete) return wish;
  // Random, since processes in different pid namespaces may have equal pids.
  return address_of(text("{}#{:016x}", stem, random_word()));
}

}  // namespace netshm::shm
