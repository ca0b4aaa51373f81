#include "ofi/domain.hpp"

namespace netshm {

fi_ops_mr Domain::mr_ops = {
    .size = sizeof(fi_ops_mr),
    .reg = entry<&Domain::register_buffer>,
    .regv = entry<&Domain::register_vector>,
    .regattr = entry<&Domain::register_with>,
};

netshm_ops_memory Domain::memory_ops = {
    .size = sizeof(netshm_ops_memory),
    .allocate = entry<&Domain::allocate_memory>,
    .release = entry<&Domain::release_memory>,
};

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : Fid(FI_CLASS_DOMAIN, context),
      fabric_(&fabric),
      name_(info.domain_attr->name ? info.domain_attr->name : ""),
      key_(key_in(info.domain_attr,
                  Secret(bytes_at(settings_.auth_key.data(), settings_.auth_key.size())))),
      caps_(caps_of(info)),
      automatic_(info.domain_attr->data_progress == FI_PROGRESS_AUTO),
      has_foreign_owner_((info.caps | info.domain_attr->caps) & FI_PEER),
      locator_(info),
      regions_(*this, info.domain_attr->mr_mode, &locator_, settings_.shm_move_regions),
      provider_(composition().provider.open(info, settings_)) {
  mr = &mr_ops;
  regions_.on_allocated = [this](MutableBytes memory) { return provider_->add_region(memory); };
}

int Domain::bind(struct fid* other, uint64_t flags) {
  if (flags != 0) fail(FI_ENOSYS, "fi_domain_bind: registration is always synchronous");
  auto* queue = object_behind<EventQueue>(other);
  if (!queue || event_queue_) fail(FI_EINVAL, "fi_domain_bind: a domain takes one event queue");
  event_queue_ = Use(queue);
  return 0;
}

int Domain::control(int command, void* argument) {
  switch (command) {
    case FI_MAP_RAW_MR: {
      const auto& raw = required(static_cast<struct fi_mr_map_raw*>(argument), "attr");
      if (raw.key_size != sizeof(uint64_t)) fail(FI_EINVAL, "fi_mr_map_raw: a key has 8 bytes");
      required(raw.key, "key") = load<uint64_t>(&required(raw.raw_key, "raw_key"));
      return 0;
    }
    case FI_UNMAP_KEY: return 0;  // mapping it took nothing
    default: return Object::control(command, argument);
  }
}

int Domain::open_ops(const char* name, uint64_t flags, void** out, void* /*context*/) {
  if (std::string_view(&required(name, "name")) != NETSHM_OPS_MEMORY) return -FI_ENOSYS;
  allow_flags(flags, 0, "fi_open_ops");
  required(out, "ops") = &memory_ops;
  return 0;
}

int Domain::allocate_memory(size_t size, void** out) {
  void*& memory = required(out, "memory");
  memory = memory_.allocate(size);
  return 0;
}

int Domain::release_memory(void* memory) {
  if (!inherited()) memory_.release(memory);
  return 0;
}

int Domain::set_ops(const char* name, uint64_t flags, void* table, void* /*context*/) {
  if (std::string_view(&required(name, "name")) != FI_SET_OPS_HMEM_OVERRIDE) return -FI_ENOSYS;
  allow_flags(flags, 0, "fi_set_ops");
  locator_.set_override(required(static_cast<const fi_hmem_override_ops*>(table), "ops"));
  return 0;
}

int Domain::register_buffer(const void* buffer, size_t size, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  const iovec whole{const_cast<void*>(buffer), size};
  return register_vector(&whole, 1, access, offset, key, flags, out, context);
}

int Domain::register_vector(const iovec* parts, size_t count, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  struct fi_mr_attr attr {};
  attr.mr_iov = parts;
  attr.iov_count = count;
  attr.access = access;
  attr.offset = offset;
  attr.requested_key = key;
  attr.context = context;
  return regions_.open(attr, flags, out);
}

int Domain::register_with(const struct fi_mr_attr* attr, uint64_t flags, fid_mr** out) {
  if (key_in(&required(attr, "attr"), key_) != key_) {
    fail(FI_ENOSYS, "fi_mr_regattr: a region has no authorisation key but that of its domain");
  }
  if (flags & abi::kMrDmaBuf) return register_dmabuf(*attr, flags & ~abi::kMrDmaBuf, out);
  return regions_.open(*attr, flags, out);
}

/// We copy by address, and so have no use for the descriptor.
int Domain::register_dmabuf(const struct fi_mr_attr& attr, uint64_t flags, fid_mr** out) {
  if (attr.iov_count != 1) fail(FI_EINVAL, "fi_mr_regattr: FI_MR_DMABUF takes one buffer");
  const auto& buffer = required(reinterpret_cast<const abi::MrDmaBuf*>(attr.mr_iov), "dmabuf");
  const auto base = uintptr_t(buffer.base_addr);
  if (buffer.offset > UINTPTR_MAX - base)
    fail(FI_EINVAL, "fi_mr_regattr: the dmabuf's offset wraps around the address space");
  if (base == 0) {
    // An owner's NIC needs no address, and a refusal would fail the owner's own registration.
    if (!has_foreign_owner_) fail(FI_EINVAL, "fi_mr_regattr: FI_MR_DMABUF needs a base_addr");
    log::warn("a dmabuf has no base_addr, so local peers cannot access its region");
  }
  const iovec memory{reinterpret_cast<void*>(base + buffer.offset), base == 0 ? 0 : buffer.len};
  struct fi_mr_attr by_address {};
  // The caller's attributes may be of an older version, which ends here.
  std::memcpy(&by_address, &attr, offsetof(struct fi_mr_attr, device) + sizeof attr.device);
  by_address.mr_iov = &memory;
  return regions_.open(by_address, flags, out);
}

}  // namespace netshm
