#include "core/address_table.hpp"

#include <utility>

#include "core/limits.hpp"
#include "core/log.hpp"

namespace netshm {

Address AddressTable::at(size_t index) const {
  const std::byte* slot = &slots_[index * stride_];
  return Address({slot + 1, static_cast<size_t>(*slot)});
}

size_t AddressTable::bucket_of(const Address& address) const {
  size_t bucket = home_of(address);
  while (buckets_[bucket] != kVacant && at(buckets_[bucket]) != address) bucket = after(bucket);
  return bucket;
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
  buckets_ = std::vector<uint32_t>(capacity * 2, kVacant);
  for (uint32_t index = 0; index < extent(); ++index) {
    if (contains(index)) buckets_[bucket_of(at(index))] = index;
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
    std::byte* slot = &slots_[index * stride_];
    *slot = static_cast<std::byte>(address.size());
    copy_bytes(slot + 1, address.bytes());
  }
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
    const uint32_t moved = std::exchange(buckets_[bucket], kVacant);
    buckets_[bucket_of(at(moved))] = moved;
  }
  return true;
}

}  // namespace netshm
