// CUDA memory, from any thread. Each call makes the memory's context current, and then puts back
// the caller's. We never initialise the driver: whoever has device memory has done that.
#pragma once

#include "core/base/abi.hpp"
#include "core/base/bytes.hpp"
#include "core/hmem/cuda_api.hpp"

namespace netshm::hmem {

/// The code of every Error that a copy of device memory throws, and so of its error completion.
constexpr int kCopyFailed = FI_EFAULT;
constexpr const char* kCopyFailedCause = "a copy of device memory failed";

}  // namespace netshm::hmem

namespace netshm::cuda {

/// Whether anybody in this process has loaded a driver.
bool is_loaded();
/// Loads the driver on the first call. Null if there is none. All below needs it.
const Api* driver();

struct PointerInfo {
  /// Whether it is for the driver to copy.
  bool on_device() const { return memory_type != 0 && memory_type != kHostMemory; }

  ContextHandle context = nullptr;  // none for memory from a pool or from cuMemMap
  unsigned memory_type = 0;         // none if the driver does not know the address
  int device = 0;
  unsigned long long allocation = 0;  // never repeats in a process
  Result result = kSuccess;           // of the question
};
/// Host memory that cuMemMap has given to a device counts as that device's, since the processor
/// need not have access to it.
PointerInfo inspect(const void* pointer) noexcept;

/// cudaMemcpy and cudaMemset may return before their bytes have landed, and our streams do not wait
/// for them. This waits for those that the application has begun on this memory, and has later ones
/// finish before they return. That may take as long as its kernels, so hold no lock.
void make_copies_synchronous(const void* pointer);

struct ContextState;

/// Copies that run behind the caller's back, and wait for none of the application's work.
class Stream {
 public:
  /// In the context of that memory.
  explicit Stream(const void* device_memory);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Waits for its copies.
  ~Stream();

  /// Page-locks host memory for good. If that fails, copies are only slower.
  void pin(MutableBytes memory) noexcept;
  void copy_to_host(void* to, Bytes from);
  void copy_to_device(void* to, Bytes from);
  void copy_on_device(void* to, Bytes from);

  // These two throw if a copy has failed.
  bool done();
  void wait();

 private:
  template <class Call>
  void enqueue(const char* name, Call&& call);

  ContextState& context_;
  StreamHandle handle_ = nullptr;
  bool busy_ = false;
};

/// How another process on this host finds some of our device memory.
struct IpcAddress {
  uint64_t allocation;
  uint64_t offset;
  IpcHandle handle;
};
/// Nothing if the driver refuses, as it does for managed and pooled memory.
std::optional<IpcAddress> ipc_address_of(const void* pointer) noexcept;

/// Another process's allocation, in the context of some memory of ours.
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
