#include "core/tables/address_table.hpp"

#include <utility>

#include "core/base/limits.hpp"
#include "core/base/log.hpp"

namespace netshm {

Address AddressTable::at(size_t index) const {
  const std::byte* slot = &slots_[index * stride_];
  const std::byte* length = slot + sizeof(Token);
  return Address({length + 1, static_cast<size_t>(*length)}).with_token(load<Token>(slot));
}

size_t AddressTable::bucket_of(const Address& address) const {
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

void AddressTable::put_in_vacant_bucket(uint32_t index) {
  size_t bucket = home_of(at(index));
  while (buckets_[bucket] != kVacant) bucket = after(bucket);
  buckets_[bucket] = index;
}

fi_addr_t AddressTable::find(const Address& address) const {
  const uint32_t index = buckets_.empty() ? kVacant : buckets_[bucket_of(address)];
  return index == kVacant ? FI_ADDR_NOTAVAIL : index;
}

void AddressTable::grow() {
  const size_t capacity = std::max<size_t>(16, extent() * 2);
  if (capacity > limits::kAddresses) fail(FI_ENOSPC, "the address vector is full");
  slots_.reserve(capacity * stride_);
  uses_.reserve(capacity);
  auto old = std::exchange(buckets_, std::vector<uint32_t>(capacity * 2, kVacant));
  // Starting at a vacant bucket keeps the entries of one place in the order of their insertion, on
  // which bucket_of() relies.
  std::rotate(old.begin(), std::ranges::find(old, kVacant), old.end());
  for (const uint32_t index : old) {
    if (index != kVacant) put_in_vacant_bucket(index);
  }
}

size_t AddressTable::insert(const Address& address) {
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

bool AddressTable::remove(size_t index) {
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

}  // namespace netshm
