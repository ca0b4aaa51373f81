#pragma once

#include <unordered_set>
#include <vector>

#include "ofi/address_vector.hpp"

namespace netshm::collectives {

/// A coll_addr that nothing else in this process has had, and no address vector gives out.
fi_addr_t new_collective_address();

/// fi_av_set(3). Not thread-safe: libfabric leaves it to the application to serialise these calls.
class AddressSet final : public Fid<fid_av_set> {
 public:
  AddressSet(AddressVectorHandle& av, const fi_av_set_attr& attr, void* context);

  const std::vector<fi_addr_t>& members() const { return members_; }
  fi_addr_t address() const { return address_; }
  Bytes key() const { return key_; }

 private:
  int unite(const fid_av_set* other);
  template <bool kIfInOther>
  int remove_by(const fid_av_set* other);
  int insert(fi_addr_t address);
  int remove(fi_addr_t address);
  int get_address(fi_addr_t* out);

  const AddressSet& operand(const fid_av_set* other) const;
  void append(fi_addr_t address);
  void append_range(fi_addr_t first, fi_addr_t last, uint64_t stride);

  static fi_ops_av_set set_ops;

  AddressVectorHandle& av_;
  const fi_addr_t address_ = new_collective_address();
  std::vector<std::byte> key_;
  std::vector<fi_addr_t> members_;
  std::unordered_set<fi_addr_t> present_;
};

}  // namespace netshm::collectives
