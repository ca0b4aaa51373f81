#pragma once

#include <string>

#include "core/object.hpp"
#include "ofi/composition.hpp"

namespace netshm {

/// fi_fabric(3), for any composition of providers.
class Fabric : public Fid<fid_fabric> {
 public:
  const Composition& composition() const { return composition_; }
  const std::string& name() const { return name_; }

 protected:
  Fabric(const Composition& composition, const char* name, void* context)
      : Fid(FI_CLASS_FABRIC, context), composition_(composition), name_(name) {}

 private:
  const Composition composition_;
  const std::string name_;
};

}  // namespace netshm
