#include "ofi/domain.hpp"

#include "core/os/memory_map.hpp"

namespace netshm {

netshm_ops_memory Domain::memory_ops = {
    .size = sizeof(netshm_ops_memory),
    .allocate = entry<&Domain::allocate_memory>,
    .release = entry<&Domain::release_memory, CallKind::closing>,
};

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : Fid(FI_CLASS_DOMAIN, context, &fabric),
      fabric_(fabric),
      name_(info.domain_attr->name ? info.domain_attr->name : ""),
      key_(key_in(info.domain_attr, Secret::from_text(settings_.auth_key))),
      caps_(caps_of(info)),
      automatic_(info.domain_attr->data_progress == FI_PROGRESS_AUTO),
      has_foreign_owner_((info.caps | info.domain_attr->caps) & FI_PEER),
      locator_(info, caps_),
      regions_(info.domain_attr->mr_mode),
      provider_(composition().provider.open(info, settings_)) {
  if (provider_->holds_a_device()) tie_to_process();
}

int Domain::bind(struct fid* other, uint64_t flags) {
  if (flags != 0) fail(FI_ENOSYS, "fi_domain_bind: registration is always synchronous");
  auto* queue = object_behind<EventQueue>(other);
  if (!queue || event_queue_) fail(FI_EINVAL, "fi_domain_bind: a domain takes one event queue");
  event_queue_ = queue;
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
    case FI_UNMAP_KEY: return 0;  // fi_mr_map_raw has allocated nothing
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
  if (size == 0) fail(FI_EINVAL, "an allocation of shareable memory cannot be empty");
  tie_to_process();
  Descriptor file = make_sealed_file("netshm memory", size);
  Mapping mapping(file, size);
  mapping.include_in_core_dumps();
  void* start = mapping.data();
  const std::lock_guard guard(allocations_mutex_);
  const auto added =
      allocations_.emplace(start, Allocation{std::move(file), std::move(mapping), this});
  // If this fails the memory still works, and is treated like a memfd that the application sealed.
  succeeds([&] { regions_.add_own_memory(added.first->second.bytes()); });
  memory = start;
  return 0;
}

int Domain::release_memory(void* memory) {
  if (!memory || inherited()) return 0;
  const std::lock_guard guard(allocations_mutex_);
  const auto found = allocations_.find(memory);
  if (found == allocations_.end())
    fail(FI_EINVAL, "{:#x} is not an allocation of this domain", uintptr_t(memory));
  regions_.remove_own_memory(found->second.bytes());
  allocations_.erase(found);
  return 0;
}

int Domain::set_ops(const char* name, uint64_t flags, void* table, void* /*context*/) {
  if (std::string_view(&required(name, "name")) != FI_SET_OPS_HMEM_OVERRIDE) return -FI_ENOSYS;
  allow_flags(flags, 0, "fi_set_ops");
  locator_.set_override(required(static_cast<const fi_hmem_override_ops*>(table), "ops"));
  return 0;
}

}  // namespace netshm
