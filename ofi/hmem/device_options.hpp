#pragma once

#include "core/hmem/locator.hpp"
#include "core/settings/spellings.hpp"
#include "ofi/endpoint/options.hpp"

namespace netshm {

/// FI_OPT_FI_HMEM_P2P and FI_OPT_CUDA_API_PERMITTED, which exist only on a domain with FI_HMEM. For
/// us, peer to peer means a direct copy between the device memory of two processes on a host.
class DeviceOptions {
 public:
  explicit DeviceOptions(const hmem::Locator& locator) : locator_(locator) {}

  bool has(int name) const {
    return locator_.enabled() && (name == FI_OPT_FI_HMEM_P2P || name == FI_OPT_CUDA_API_PERMITTED);
  }
  int get(int name, void* value, size_t* size) const {
    if (!has(name) || name != FI_OPT_FI_HMEM_P2P) return -FI_ENOPROTOOPT;
    return give_option<int>(permits_p2p() ? p2p_ : FI_HMEM_P2P_DISABLED, value, size);
  }
  /// `name` must be one for which has() is true.
  int set(int name, const void* value, size_t size) {
    if (name == FI_OPT_CUDA_API_PERMITTED) {
      const bool permitted = option_value<uint8_t>(value, size) != 0;
      if (permitted && !locator_.has_cuda() && !locator_.has_override())
        fail(FI_EINVAL, "FI_OPT_CUDA_API_PERMITTED: there is no CUDA driver");
      // We answer -FI_EOPNOTSUPP even if there is no driver. The manual has -FI_EINVAL for that
      // case, but the NCCL plugin gives up on that code.
      if (!permitted && (locator_.calls_cuda() || !locator_.has_override())) {
        fail(FI_EOPNOTSUPP,
             "FI_OPT_CUDA_API_PERMITTED: doing without the CUDA driver takes "
             "FI_SET_OPS_HMEM_OVERRIDE and FI_MR_HMEM");
      }
      return 0;
    }
    const int mode = option_value<int>(value, size);
    if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED) {
      fail(FI_EINVAL, "FI_OPT_FI_HMEM_P2P: {} is no mode", mode);
    }
    if (mode == FI_HMEM_P2P_REQUIRED) {
      fail(FI_EOPNOTSUPP,
           "FI_HMEM_P2P_REQUIRED: short and off-node transfers pass through the host");
    }
    p2p_ = mode;
    return 0;
  }

  bool permits_p2p() const {
    return locator_.enabled() && p2p_ != FI_HMEM_P2P_DISABLED && !environment_forbids_p2p();
  }

 private:
  /// FI_HMEM_DISABLE_P2P is libfabric's own variable, and overrules the option.
  static bool environment_forbids_p2p() {
    const std::string_view value = setting_text("FI_HMEM_DISABLE_P2P");
    if (value.empty()) return false;
    const std::optional<bool> forbids = parse_switch(value);
    if (!forbids) fail(FI_EINVAL, "FI_HMEM_DISABLE_P2P=\"{}\" is neither yes nor no", value);
    return *forbids;
  }

  const hmem::Locator& locator_;
  int p2p_ = FI_HMEM_P2P_ENABLED;
};

}  // namespace netshm
