#pragma once

#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "core/base/abi.hpp"
#include "core/base/limits.hpp"
#include "core/base/log.hpp"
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

  size_t insert(const Address& address) {
    if (free_.empty() && extent() * 2 >= buckets_.size()) grow();
    uint32_t& index = buckets_[bucket_of(address)];
    if (index == kVacant) {
      if (free_.empty()) {
        index = static_cast<uint32_t>(extent());
        uses_.push_back(0);
        slots_.resize(slots_.size() + stride_);
      } else {
        index = free_.top();
        free_.pop();
      }
    }
    std::byte* slot = &slots_[index * stride_];
    if (uses_[index] == 0 || address.token() != Token::unknown) store(slot, address.token());
    slot[sizeof(Token)] = static_cast<std::byte>(address.size());
    copy_bytes(slot + sizeof(Token) + 1, address.bytes());
    ++uses_[index];
    return index;
  }
  /// `index` must be in use. Returns whether that was the address's last insertion.
  bool remove(size_t index) {
    if (uses_[index] == 1) free_.push(static_cast<uint32_t>(index));
    if (--uses_[index] > 0) return false;
    // The entries that probed past this one find their places anew.
    size_t bucket = bucket_of(at(index));
    buckets_[bucket] = kVacant;
    for (bucket = after(bucket); buckets_[bucket] != kVacant; bucket = after(bucket)) {
      put_in_vacant_bucket(std::exchange(buckets_[bucket], kVacant));
    }
    return true;
  }

  bool contains(size_t index) const { return index < uses_.size() && uses_[index] > 0; }
  Address at(size_t index) const {
    const std::byte* slot = &slots_[index * stride_];
    const std::byte* length = slot + sizeof(Token);
    return Address({length + 1, static_cast<size_t>(*length)}).with_token(load<Token>(slot));
  }
  /// FI_ADDR_NOTAVAIL if it is absent.
  fi_addr_t find(const Address& address) const {
    const uint32_t index = buckets_.empty() ? kVacant : buckets_[bucket_of(address)];
    return index == kVacant ? FI_ADDR_NOTAVAIL : index;
  }
  size_t size() const { return extent() - free_.size(); }
  /// One past the highest number ever used.
  size_t extent() const { return uses_.size(); }

 private:
  static constexpr uint32_t kVacant = UINT32_MAX;

  size_t home_of(const Address& address) const { return address.hash() & (buckets_.size() - 1); }
  size_t after(size_t bucket) const { return (bucket + 1) & (buckets_.size() - 1); }
  /// The bucket of the entry for `address`, or else the vacant one that would hold it.
  size_t bucket_of(const Address& address) const {
    std::optional<size_t> last_that_may_be;
    size_t bucket = home_of(address);
    for (; buckets_[bucket] != kVacant; bucket = after(bucket)) {
      const Address entry = at(buckets_[bucket]);
      if (!entry.may_be(address)) continue;
      if (entry.token() == address.token()) return bucket;
      last_that_may_be = bucket;
    }
    return last_that_may_be.value_or(bucket);
  }
  void put_in_vacant_bucket(uint32_t index) {
    size_t bucket = home_of(at(index));
    while (buckets_[bucket] != kVacant) bucket = after(bucket);
    buckets_[bucket] = index;
  }
  void grow() {
    const size_t capacity = std::max<size_t>(16, extent() * 2);
    if (capacity > limits::kAddresses) fail(FI_ENOSPC, "the address vector is full");
    slots_.reserve(capacity * stride_);
    uses_.reserve(capacity);
    auto old = std::exchange(buckets_, std::vector<uint32_t>(capacity * 2, kVacant));
    // Starting at a vacant bucket keeps the entries of one place in the order of their insertion,
    // on which bucket_of() relies.
    std::rotate(old.begin(), std::ranges::find(old, kVacant), old.end());
    for (const uint32_t index : old) {
      if (index != kVacant) put_in_vacant_bucket(index);
    }
  }

  size_t stride_;
  std::vector<std::byte> slots_;  // each a token, a length, and the address
  std::vector<uint32_t> uses_;
  std::vector<uint32_t> buckets_;  // linear probing, at most half full
  std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> free_;
};

}  // namespace netshm
