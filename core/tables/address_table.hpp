#pragma once

#include <functional>
#include <queue>
#include <vector>

#include "core/base/abi.hpp"
#include "core/tables/address.hpp"

namespace netshm {

/// Numbers addresses, and finds each from the other. An entry costs the length of its address and
/// 21 to 29 bytes. An address inserted twice keeps its number until it is removed twice. The
/// lowest free number is always used first. Not thread-safe.
///
/// Endpoints that have used the same port one after another differ in their tokens, and get a
/// number each. An address without a token gets the number of the last one inserted. An entry keeps
/// the first token that it is given, so that its number never comes to mean a later endpoint.
class AddressTable {
 public:
  explicit AddressTable(size_t address_length) : stride_(sizeof(Token) + 1 + address_length) {}

  size_t insert(const Address& address);
  /// `index` must be in use. Returns whether that was the address's last insertion.
  bool remove(size_t index);

  bool contains(size_t index) const { return index < uses_.size() && uses_[index] > 0; }
  Address at(size_t index) const;
  /// FI_ADDR_NOTAVAIL if it is absent.
  fi_addr_t find(const Address& address) const;
  size_t size() const { return extent() - free_.size(); }
  /// One past the highest number ever used.
  size_t extent() const { return uses_.size(); }

 private:
  static constexpr uint32_t kVacant = UINT32_MAX;

  size_t home_of(const Address& address) const { return address.hash() & (buckets_.size() - 1); }
  size_t after(size_t bucket) const { return (bucket + 1) & (buckets_.size() - 1); }
  /// The bucket of the entry for `address`, or else the vacant one that would hold it.
  size_t bucket_of(const Address& address) const;
  void put_in_vacant_bucket(uint32_t index);
  void grow();

  size_t stride_;
  std::vector<std::byte> slots_;  // each a token, a length, and the address
  std::vector<uint32_t> uses_;
  std::vector<uint32_t> buckets_;  // linear probing, at most half full
  std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> free_;
};

}  // namespace netshm
