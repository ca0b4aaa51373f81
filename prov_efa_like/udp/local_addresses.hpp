#pragma once

#include <deque>

#include "core/base/log.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net {

/// The addresses at which a wildcard device has been reached. Routes point to them.
class LocalAddresses {
 public:
  explicit LocalAddresses(const Address& own) : own_(own) {}

  /// Null if the host has too many addresses, and then the kernel chooses the source of replies.
  const Address* with_host(Bytes host) {
    const auto has_host = [host](const Address& each) {
      return std::ranges::equal(ip::host_of(each), host);
    };
    if (has_host(own_)) return &own_;
    const auto known = std::ranges::find_if(others_, has_host);
    if (known != others_.end()) return &*known;
    if (others_.size() == kMost) return nullptr;
    const bool kept = succeeds([&] { others_.push_back(ip::with_host(own_, host)); });
    return kept ? &others_.back() : nullptr;
  }

 private:
  static constexpr size_t kMost = 1024;

  const Address& own_;
  std::deque<Address> others_;
};

}  // namespace netshm::net
