#pragma once

#include <netshm/memory.h>

#include <unordered_map>

#include "core/hmem/locator.hpp"
#include "core/tables/region_table.hpp"
#include "ofi/domain_counters.hpp"
#include "ofi/event_queue.hpp"
#include "ofi/fabric.hpp"
#include "ofi/hints.hpp"
#include "ofi/triggers.hpp"

namespace netshm {

/// fi_domain(3): what the objects of a domain share. Its address vectors and regions serve both
/// paths, so a peer that comes late sees all that came before it.
class Domain : public Fid<fid_domain> {
 public:
  const Fabric& fabric() const { return fabric_; }
  const Composition& composition() const { return fabric_.composition(); }
  const std::string& name() const { return name_; }
  const Settings& settings() const { return settings_; }
  const Secret& key() const { return key_; }
  uint64_t caps() const { return caps_; }
  bool progresses_itself() const { return automatic_; }
  /// Whether another provider uses this domain as its peer, through fi_peer(3).
  bool has_foreign_owner() const { return has_foreign_owner_; }
  /// Null unless one is bound.
  EventQueue* event_queue() const { return event_queue_.get(); }
  hmem::Locator& locator() { return locator_; }
  const hmem::Locator& locator() const { return locator_; }
  RegionTable& regions() { return regions_; }
  Triggers& triggers() { return triggers_; }
  DomainCounters& domain_counters() { return domain_counters_; }

  ProviderDomain& provider() const { return *provider_; }

  /// The object behind an application's handle. Throws unless it is a `Class` of this domain.
  template <class Class>
  Class& own(const void* handle, const char* name) const {
    auto* object = object_behind<Class>(handle);
    if (!object || !object->is_child_of(*this)) fail(FI_EINVAL, "not {} of this domain", name);
    return *object;
  }

  int bind(struct fid* other, uint64_t flags) override;
  int control(int command, void* argument) override;
  int open_ops(const char* name, uint64_t flags, void** out, void* context) override;
  int set_ops(const char* name, uint64_t flags, void* table, void* context) override;

 protected:
  Domain(Fabric& fabric, const fi_info& info, void* context);

 private:
  /// Memory from the allocator of <netshm/memory.h>.
  struct Allocation {
    Descriptor file;  // kept open, to be passed to local peers
    Mapping mapping;
    Use<Object> domain;

    MutableBytes bytes() const { return {static_cast<std::byte*>(mapping.data()), mapping.size()}; }
  };

  int allocate_memory(size_t size, void** out);
  int release_memory(void* memory);

  static netshm_ops_memory memory_ops;

  const Fabric& fabric_;
  Use<EventQueue> event_queue_;
  const Settings settings_ = Settings::from_environment();
  const std::string name_;
  const Secret key_;
  const uint64_t caps_;
  const bool automatic_;
  const bool has_foreign_owner_;
  hmem::Locator locator_;
  RegionTable regions_;
  std::mutex allocations_mutex_;
  std::unordered_map<void*, Allocation> allocations_;
  Triggers triggers_;
  DomainCounters domain_counters_;
  const std::unique_ptr<ProviderDomain> provider_;
};

/// The key in a domain's or an endpoint's attributes, or else `otherwise`.
template <class Attr>
Secret key_in(const Attr* attr, const Secret& otherwise) {
  if (!attr || !attr->auth_key || attr->auth_key_size == 0) return otherwise;
  return Secret(bytes_at(attr->auth_key, attr->auth_key_size));
}

/// In memory_region.cpp.
extern fi_ops_mr mr_ops;

}  // namespace netshm
