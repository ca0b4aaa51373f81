#pragma once

#include "prov_efa_like/verbs/ud_address.hpp"

namespace netshm::net::verbs {

class UdFormat final : public AddressFormat {
 public:
  size_t length() const override { return sizeof(UdAddress); }
  std::optional<Address> parse(const void* raw, size_t limit) const override;
  /// Asks the endpoint at a host's well-known port for its name, which may take a second.
  Address resolve(const char* node, const char* service) const override;
  std::string to_text(const Address& address) const override;

  /// Whether `node` is in the form of to_text.
  static bool is_text(const char* node);

 private:
  Address with_token_in_bytes(const Address& address) const override;
};

}  // namespace netshm::net::verbs
