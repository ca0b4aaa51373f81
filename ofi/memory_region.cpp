// fi_mr(3). Registering pins nothing by itself: it makes an entry in the domain's RegionTable.
#include "core/hmem/cuda.hpp"
#include "ofi/domain.hpp"

namespace netshm {
namespace {

constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

class MemoryRegion final : public Fid<fid_mr> {
 public:
  MemoryRegion(Domain& domain, const struct fi_mr_attr& attr, MutableBytes memory, Place place)
      : Fid(FI_CLASS_MR, attr.context, &domain),
        domain_(domain),
        entry_{.key = attr.requested_key,
               .start = memory.data(),
               .size = memory.size(),
               .access = attr.access & kRemoteAccess,
               .place = place} {
    mem_desc = hmem::descriptor_of(place);
    if (hmem::is_cuda(place)) cuda_allocation_ = cuda::inspect(memory.data()).allocation;
    if (place == Place::host) offer_to_paths(memory);
    table().add(entry_);
    key = entry_.key;
  }

  ~MemoryRegion() override {
    if (is_listed()) table().remove(key);
    if (cuda_allocation_ != 0) table().release_allocation(cuda_allocation_);
  }

  int bind(struct fid* other, uint64_t flags) override {
    // We never ask for FI_MR_ENDPOINT, so a region serves every endpoint of its domain already.
    const size_t kind = required(other, "bfid").fclass;
    if (kind == FI_CLASS_EP || kind == FI_CLASS_SEP) return 0;
    auto* counter = object_behind<Counter>(other);
    if (!counter) fail(FI_EINVAL, "fi_mr_bind: a region binds to counters and endpoints only");
    allow_flags(flags, kRemoteAccess, "fi_mr_bind");
    const std::lock_guard guard(binding_mutex_);
    if ((flags & FI_REMOTE_WRITE && writes_) || (flags & FI_REMOTE_READ && reads_)) {
      fail(FI_EINVAL, "fi_mr_bind: the region already has a counter for these events");
    }
    counter->follow_domain();
    if (flags & FI_REMOTE_WRITE) writes_ = counter;
    if (flags & FI_REMOTE_READ) reads_ = counter;
    if (is_listed()) table().set_counters(key, writes_.get(), reads_.get());
    return 0;
  }

  int control(int command, void* argument) override {
    // A region is usable from the start. New pages matter only to those who pin or map the region.
    if (command == FI_REFRESH && pinned_) pinned_->refresh();
    if (command == FI_REFRESH && is_listed()) table().announce(key);
    if (command == FI_ENABLE || command == FI_REFRESH) return 0;
    if (command != FI_GET_RAW_MR) return Object::control(command, argument);
    const auto& raw = required(static_cast<struct fi_mr_raw_attr*>(argument), "attr");
    if (std::exchange(required(raw.key_size, "key_size"), sizeof key) < sizeof key) {
      return -FI_ETOOSMALL;
    }
    store(&required(raw.raw_key, "raw_key"), key);
    required(raw.base_addr, "base_addr") = entry_.first_address;
    return 0;
  }

 private:
  RegionTable& table() const { return domain_.regions(); }
  bool is_listed() const { return entry_.access != 0; }

  /// shm may move the pages, and that must be over before a NIC may pin them.
  void offer_to_paths(MutableBytes memory) {
    if (const auto move = domain_.composition().move_region) {
      move_ = move(memory, is_listed(), domain_.settings());
    }
    if (move_) domain_.tie_to_process();
    entry_.moved = move_ && move_->has_moved;
    if (table().pages_stay()) pinned_ = domain_.provider().add_region(memory);
    if (!pinned_) return;
    entry_.pinned = pinned_->id;
    mem_desc = pinned_->descriptor();
  }

  Domain& domain_;
  MrEntry entry_;  // as it was registered
  std::unique_ptr<RegionMove> move_;
  std::unique_ptr<PinnedRegion> pinned_;
  uint64_t cuda_allocation_ = 0;
  std::mutex binding_mutex_;
  Use<Counter> writes_;
  Use<Counter> reads_;
};

/// The memory of a registration with FI_MR_DMABUF. We copy by address, and ignore the descriptor.
iovec dmabuf_memory(const Domain& domain, const struct fi_mr_attr& attr) {
  if (attr.iov_count != 1) fail(FI_EINVAL, "fi_mr_regattr: FI_MR_DMABUF takes one buffer");
  const auto& buffer = required(reinterpret_cast<const abi::MrDmaBuf*>(attr.mr_iov), "dmabuf");
  const auto base = uintptr_t(buffer.base_addr);
  if (buffer.offset > UINTPTR_MAX - base)
    fail(FI_EINVAL, "fi_mr_regattr: the dmabuf's offset wraps around the address space");
  if (base == 0) {
    // An owner's NIC needs no address, and a refusal would fail the owner's own registration.
    if (!domain.has_foreign_owner())
      fail(FI_EINVAL, "fi_mr_regattr: FI_MR_DMABUF needs a base_addr");
    log::warn("a dmabuf has no base_addr, so local peers cannot access its region");
  }
  return {reinterpret_cast<void*>(base + buffer.offset), base == 0 ? 0 : buffer.len};
}

iovec plain_memory(const iovec* parts, size_t count) {
  if (count > 1) fail(FI_EINVAL, "fi_mr_reg: {} iovecs, but one is the limit", count);
  return count > 0 ? required(parts, "mr_iov") : iovec{};
}

int open_region(Domain& domain, const struct fi_mr_attr& attr, iovec memory, uint64_t flags,
                fid_mr** out) {
  // Like libfabric's own providers, we ignore the reserved offset, and every flag or access bit
  // that is no more than a hint. LCI passes FI_RMA, for example.
  allow_flags(flags, ~(FI_RMA_PMEM | abi::kMrDmaBuf | abi::kMrSingleUse), "fi_mr_reg");
  if (memory.iov_len > UINTPTR_MAX - uintptr_t(memory.iov_base)) {
    fail(FI_EINVAL, "fi_mr_reg: the range wraps around the address space");
  }
  return hand_out<MemoryRegion>(
      out, domain, attr, MutableBytes(static_cast<std::byte*>(memory.iov_base), memory.iov_len),
      domain.locator().of_region(attr, memory, flags));
}

int register_with(Domain& domain, const struct fi_mr_attr* attr, uint64_t flags, fid_mr** out) {
  if (key_in(&required(attr, "attr"), domain.key()) != domain.key()) {
    fail(FI_ENOSYS, "fi_mr_regattr: a region has no authorisation key but that of its domain");
  }
  const iovec memory = flags & abi::kMrDmaBuf ? dmabuf_memory(domain, *attr)
                                              : plain_memory(attr->mr_iov, attr->iov_count);
  return open_region(domain, *attr, memory, flags & ~abi::kMrDmaBuf, out);
}

int register_vector(Domain& domain, const iovec* parts, size_t count, uint64_t access,
                    uint64_t /*offset*/, uint64_t key, uint64_t flags, fid_mr** out,
                    void* context) {
  return open_region(
      domain, {.iov_count = count, .access = access, .requested_key = key, .context = context},
      plain_memory(parts, count), flags, out);
}

int register_buffer(Domain& domain, const void* buffer, size_t size, uint64_t access,
                    uint64_t offset, uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  const iovec whole{const_cast<void*>(buffer), size};
  return register_vector(domain, &whole, 1, access, offset, key, flags, out, context);
}

}  // namespace

fi_ops_mr mr_ops = {
    .size = sizeof(fi_ops_mr),
    .reg = entry<register_buffer>,
    .regv = entry<register_vector>,
    .regattr = entry<register_with>,
};

}  // namespace netshm
