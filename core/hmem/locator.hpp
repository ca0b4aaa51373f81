// FI_HMEM: where a buffer is. A Place (core/base/io_list.hpp) is an index into one table for the
// process, which only grows, and a region's descriptor is the address of its row. So descriptors
// need no lock, and those of other providers, which lnx passes on, are told apart unread.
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
  // The application's, or null if we copy it ourselves.
  decltype(fi_hmem_override_ops::copy_from_hmem_iov) copy_from = nullptr;
  decltype(fi_hmem_override_ops::copy_to_hmem_iov) copy_to = nullptr;
};

const Memory& memory_at(Place place);
void* descriptor_of(Place place);
/// Whether it is for us to call the CUDA driver on it.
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
  /// An endpoint relies on meets_devices(), so it must not change any more.
  void settle() { settled_ = true; }

  /// Refuses memory that we cannot copy. An owner would fail its application's registration for
  /// that, though the memory may never be sent to a neighbour, so there only its copies fail.
  Place of_region(const struct fi_mr_attr& attr, iovec memory, uint64_t flags) const;
  /// Whether a buffer is on the host, for all that can be told without a call.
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

  // An owner that has asked for FI_HMEM registers device memory, even if we did not grant it.
  const bool serves_owner_;
  const bool enabled_;
  const bool has_cuda_;
  const bool detects_;  // without FI_MR_HMEM, device buffers need no descriptor
  std::atomic<bool> settled_ = false;
  Memory override_;
};

}  // namespace netshm::hmem
