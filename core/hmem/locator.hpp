// FI_HMEM: where a buffer is. A Place (core/base/io_list.hpp) is an index into one table for the
// process, which only grows. A region's descriptor is the address of its row in that table. Using a
// descriptor therefore takes no lock, and we recognise another provider's descriptor, which lnx may
// pass us, without dereferencing it.
#pragma once

#include <atomic>

#include "core/base/abi.hpp"
#include "core/base/io_list.hpp"

namespace netshm::hmem {

/// What a Place stands for.
struct Memory {
  bool operator==(const Memory&) const = default;

  unsigned iface = FI_HMEM_SYSTEM;
  uint64_t device = 0;
  // The application's copy override, or null if we copy this memory ourselves.
  decltype(fi_hmem_override_ops::copy_from_hmem_iov) copy_from = nullptr;
  decltype(fi_hmem_override_ops::copy_to_hmem_iov) copy_to = nullptr;
};

const Memory& memory_at(Place place);
void* descriptor_of(Place place);
/// Whether we copy this memory through the CUDA driver.
inline bool is_cuda(Place place) { return place != Place::host && !memory_at(place).copy_from; }

/// Tells where the buffers of one domain are. Thread-safe, once an endpoint exists.
class Locator {
 public:
  Locator(const fi_info& info, uint64_t caps);

  /// FI_SET_OPS_HMEM_OVERRIDE.
  void set_override(const fi_hmem_override_ops& ops);
  bool has_override() const { return override_.copy_from != nullptr; }
  /// Whether data transfers need the CUDA driver.
  bool calls_cuda() const { return detects_ || (has_cuda_ && !has_override()); }
  bool enabled() const { return enabled_; }
  bool has_cuda() const { return has_cuda_; }
  /// Whether any buffer can be on a device.
  bool meets_devices() const {
    return has_cuda_ || (enabled_ && (has_override() || serves_owner_));
  }
  /// Forbids a later override, because an endpoint has chosen its tables by meets_devices().
  void settle() { settled_ = true; }

  /// Throws for memory that we cannot copy. Under an fi_peer(3) owner the registration succeeds and
  /// only the copies fail: the owner would fail its application's call, although the memory may
  /// never be sent to a local peer.
  Place of_region(const struct fi_mr_attr& attr, iovec memory, uint64_t flags) const;
  /// Whether a buffer is known to be on the host without a call of of().
  bool is_plain(const void* desc) const { return !desc && !detects_; }
  Place of(const void* buffer, size_t size, const void* desc) const;
  /// `descs` may be null.
  Places of(std::span<const iovec> parts, void* const* descs) const {
    Places places;
    for (size_t i = 0; i < parts.size() && enabled_; ++i) {
      places.set(i, of(parts[i].iov_base, parts[i].iov_len, descs ? descs[i] : nullptr));
    }
    return places;
  }

 private:
  Place place_for(unsigned iface, uint64_t device) const;
  Place detect(const void* buffer) const;
  Place copyable_place(const struct fi_mr_attr& attr, iovec memory) const;

  // An owner that asked for FI_HMEM registers device memory with us, even if we refused it.
  const bool serves_owner_;
  const bool enabled_;
  const bool has_cuda_;
  const bool detects_;  // without FI_MR_HMEM, device buffers need no descriptor
  std::atomic<bool> settled_ = false;
  Memory override_;
};

}  // namespace netshm::hmem
