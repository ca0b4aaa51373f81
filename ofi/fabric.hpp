#pragma once

#include <string>

#include "ofi/composition.hpp"
#include "ofi/object.hpp"

namespace netshm {

/// fi_fabric(3), for any composition of providers.
class Fabric : public Fid<fid_fabric> {
 public:
  Fabric(const Composition& composition, const char* name, fi_ops_fabric& table, void* context)
      : Fid(FI_CLASS_FABRIC, context, nullptr), composition_(composition), name_(name) {
    ops = &table;
  }

  const Composition& composition() const { return composition_; }
  const std::string& name() const { return name_; }

 private:
  const Composition composition_;
  const std::string name_;
};

}  // namespace netshm
