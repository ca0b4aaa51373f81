#include "collectives/address_set.hpp"

namespace netshm::collectives {

fi_addr_t new_collective_address() {
  static std::atomic<fi_addr_t> next = fi_addr_t{1} << 40;
  return next++;
}

fi_ops_av_set AddressSet::set_ops = {
    .size = sizeof(fi_ops_av_set),
    .set_union = entry<&AddressSet::unite>,
    .intersect = entry<&AddressSet::remove_by<false>>,
    .diff = entry<&AddressSet::remove_by<true>>,
    .insert = entry<&AddressSet::insert>,
    .remove = entry<&AddressSet::remove>,
    .addr = entry<&AddressSet::get_address>,
};

AddressSet::AddressSet(AddressVectorHandle& av, const fi_av_set_attr& attr, void* context)
    : Fid(FI_CLASS_AV_SET, context, &av), av_(av) {
  ops = &set_ops;
  // Every set can do everything, so naming some collectives saves nothing.
  allow_flags(attr.flags,
              FI_UNIVERSE | FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET | FI_ALLREDUCE_SET |
                  FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET | FI_REDUCE_SET | FI_SCATTER_SET |
                  FI_GATHER_SET,
              "fi_av_set");
  if (attr.comm_key_size > 0) {
    const Bytes key = bytes_at(&required(attr.comm_key, "comm_key"), attr.comm_key_size);
    key_.assign(key.begin(), key.end());
  }
  if (attr.flags & FI_UNIVERSE) {
    append_range(0, FI_ADDR_NOTAVAIL, 1);
  } else if (attr.start_addr != FI_ADDR_NOTAVAIL || attr.end_addr != FI_ADDR_NOTAVAIL) {
    if (attr.end_addr == FI_ADDR_NOTAVAIL || attr.start_addr > attr.end_addr || attr.stride == 0) {
      fail(FI_EINVAL, "fi_av_set: {:#x} to {:#x} in steps of {} is not a range", attr.start_addr,
           attr.end_addr, attr.stride);
    }
    append_range(attr.start_addr, attr.end_addr, attr.stride);
    if (attr.count > 0 && members_.size() > attr.count) {
      fail(FI_EINVAL, "fi_av_set: the range has {} addresses, but count is {}", members_.size(),
           attr.count);
    }
  }
}

void AddressSet::append(fi_addr_t address) {
  if (present_.contains(address)) return;
  members_.push_back(address);
  try {
    present_.insert(address);
  } catch (const std::bad_alloc&) {
    members_.pop_back();
    throw;
  }
}

void AddressSet::append_range(fi_addr_t first, fi_addr_t last, uint64_t stride) {
  const size_t extent = av_.extent();
  for (fi_addr_t next = first; next <= last && next < extent; next += std::min(stride, extent)) {
    if (av_.find(next)) append(next);
  }
}

const AddressSet& AddressSet::operand(const fid_av_set* other) const {
  const auto* set = object_behind<AddressSet>(other);
  if (!set || !set->is_child_of(av_)) {
    fail(FI_EINVAL, "`src` is not a set of the same address vector");
  }
  return *set;
}

int AddressSet::unite(const fid_av_set* other) {
  for (const fi_addr_t address : operand(other).members_) append(address);
  return 0;
}

template <bool kIfInOther>
int AddressSet::remove_by(const fid_av_set* other) {
  const auto& others = operand(other).present_;
  std::erase_if(members_, [&](fi_addr_t address) {
    return others.contains(address) == kIfInOther && present_.erase(address) > 0;
  });
  return 0;
}

int AddressSet::insert(fi_addr_t address) {
  if (av_.index_of(address) != address || !av_.find(address)) {
    fail(FI_EINVAL, "fi_av_set_insert: {:#x} is not in the address vector", address);
  }
  if (present_.contains(address)) fail(FI_EINVAL, "fi_av_set_insert: {:#x} is a member", address);
  append(address);
  return 0;
}

int AddressSet::remove(fi_addr_t address) {
  if (present_.erase(address) == 0)
    fail(FI_EINVAL, "fi_av_set_remove: {:#x} is no member", address);
  std::erase(members_, address);
  return 0;
}

int AddressSet::get_address(fi_addr_t* out) {
  required(out, "coll_addr") = address_;
  return 0;
}

}  // namespace netshm::collectives
