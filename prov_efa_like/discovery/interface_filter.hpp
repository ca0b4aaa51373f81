// A user's choice of interfaces, such as "ib0, 10.1.0.0/16, eth*, ^eth2".
//
// An item is a name, a glob, a subnet or an address. A '^' makes exclusions of its item and of all
// that follow, as in FI_PROVIDER. A list of nothing but exclusions chooses all the rest.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/tables/address.hpp"

namespace netshm::net {

/// An IPv6 address, or an IPv4 one mapped into it, which is also the form of a RoCE GID.
using IpBytes = std::array<uint8_t, 16>;

/// `host` has 4 bytes or 16.
IpBytes ip_bytes(Bytes host);

class InterfaceFilter {
 public:
  /// Throws an Error that names `setting` if an item makes no sense. An empty list chooses all.
  InterfaceFilter(std::string_view setting, std::string_view list);

  /// The position in the list of the first item that chooses this interface, if any does.
  std::optional<size_t> place_of(const std::string& name, const IpBytes& address) const;
  /// False if the list is empty, or has nothing but exclusions.
  bool has_choices() const { return !chosen_.empty(); }

 private:
  struct Item {
    std::string glob;  // empty for a subnet
    IpBytes network{};
    size_t prefix_bits = 0;

    bool matches(const std::string& name, const IpBytes& address) const;
  };
  static std::optional<Item> parse(std::string_view item);

  std::vector<Item> chosen_;
  std::vector<Item> excluded_;
};

}  // namespace netshm::net
