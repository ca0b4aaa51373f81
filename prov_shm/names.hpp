#pragma once

#include "core/tables/address.hpp"

namespace netshm::shm {

/// The address strings of fi_shm(7), for `shm` on its own.
class NameFormat final : public AddressFormat {
 public:
  size_t length() const override { return Address::kCapacity; }
  std::optional<Address> parse(const void* raw, size_t limit) const override;
  std::optional<Address> parse_next(const std::byte*& cursor) const override;
  Address resolve(const char* node, const char* service) const override;
  std::string to_text(const Address& address) const override;

  /// The name for an endpoint that asks for `wish`, which may be empty. A wish that starts with
  /// fi_shm:// is only a stem, and gets a random suffix.
  static Address name_for(const Address& wish);
  /// The stem of an endpoint that asks for no name.
  static Address default_stem();
};

}  // namespace netshm::shm
