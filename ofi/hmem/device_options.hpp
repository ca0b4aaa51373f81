#pragma once

#include "core/hmem/locator.hpp"

namespace netshm {

/// FI_OPT_FI_HMEM_P2P and FI_OPT_CUDA_API_PERMITTED, which exist only on a domain with FI_HMEM. For
/// us, peer to peer means a direct copy between the device memory of two processes on a host.
class DeviceOptions {
 public:
  explicit DeviceOptions(const hmem::Locator& locator) : locator_(locator) {}

  bool has(int name) const;
  int get(int name, void* value, size_t* size) const;
  /// `name` must be one for which has() is true.
  int set(int name, const void* value, size_t size);

  bool permits_p2p() const;

 private:
  const hmem::Locator& locator_;
  int p2p_ = FI_HMEM_P2P_ENABLED;
};

}  // namespace netshm
