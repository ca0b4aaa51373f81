#pragma once

#include "core/hmem/cuda.hpp"

namespace netshm::cuda {

/// How another process on this host finds some of our device memory.
struct IpcAddress {
  uint64_t allocation;
  uint64_t offset;
  IpcHandle handle;
};
/// Nothing if the driver refuses, as it does for managed and pooled memory.
std::optional<IpcAddress> ipc_address_of(const void* pointer) noexcept;

/// Another process's allocation, mapped into the CUDA context that holds `own_memory`.
class IpcMapping {
 public:
  /// It is empty if the driver refuses, as it does within one process.
  IpcMapping(const IpcHandle& handle, const void* own_memory);
  IpcMapping(const IpcMapping&) = delete;
  IpcMapping& operator=(const IpcMapping&) = delete;
  /// Unmapping waits for the application's kernels, so this leaves it to a thread.
  ~IpcMapping();
  /// How many of the process's mappings that thread has yet to unmap.
  static size_t unmapping();

  Bytes bytes() const { return bytes_at(reinterpret_cast<const void*>(start_), size_); }
  bool serves(const void* own_memory) const;

 private:
  ContextState& context_;
  Address start_ = 0;
  size_t size_ = 0;
};

}  // namespace netshm::cuda
