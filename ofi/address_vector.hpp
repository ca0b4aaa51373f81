#pragma once

#include "core/tables/address_vector.hpp"
#include "ofi/object.hpp"

namespace netshm {

/// fi_av(3). Thread-safe.
class AddressVectorHandle final : public Fid<fid_av>, public AddressVector {
 public:
  using SetOpener = int (*)(AddressVectorHandle& av, const fi_av_set_attr& attr, fid_av_set** out,
                            void* context);

  /// Without a `set_opener`, fi_av_set gives -FI_ENOSYS.
  AddressVectorHandle(Object& domain, std::string_view domain_name, const AddressFormat& format,
                      fi_av_attr& attr, SetOpener set_opener, void* context);

  int bind(struct fid* other, uint64_t flags) override;
  int open_set(fi_av_set_attr* attr, fid_av_set** out, void* context) {
    return set_opener_ ? set_opener_(*this, required(attr, "attr"), out, context) : -FI_ENOSYS;
  }

 private:
  const SetOpener set_opener_;
  std::vector<fi_addr_t> map_;  // a named AV's map_addr, where applications read the n-th address
};

}  // namespace netshm
