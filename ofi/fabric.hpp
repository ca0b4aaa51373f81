#pragma once

#include <string>

#include "core/object.hpp"
#include "ofi/composition.hpp"

namespace netshm {

/// fi_fabric(3), for any composition of providers.
class Fabric : public Fid<fid_fabric> {
 public:
  Fabric(const Composition& composition, const char* name, void* context);

  const Composition& composition() const { return composition_; }
  const std::string& name() const { return name_; }

 private:
  int open_domain(fi_info* info, fid_domain** out, void* context);
  int open_domain_with(fi_info* info, fid_domain** out, uint64_t flags, void* context);
  int open_event_queue(fi_eq_attr* attr, fid_eq** out, void* context);
  int open_wait_set(fi_wait_attr* attr, fid_wait** out);
  int try_waiting(struct fid** handles, int count);

  static fi_ops_fabric fabric_ops;

  const Composition composition_;
  const std::string name_;
};

}  // namespace netshm
