// CUDA memory, from any thread. Each call makes the memory's context current, and then puts back
// the caller's. We never initialise the driver: whoever has device memory has done that.
#pragma once

#include "core/base/abi.hpp"
#include "core/base/bytes.hpp"
#include "core/hmem/cuda_api.hpp"
#include "core/os/cancellation.hpp"

namespace netshm::hmem {

/// The code of every Error that a copy of device memory throws, and so of its error completion.
constexpr int kCopyFailed = FI_EFAULT;
constexpr const char* kCopyFailedCause = "a copy of device memory failed";

}  // namespace netshm::hmem

namespace netshm::cuda {

/// Whether anybody in this process has loaded a driver.
bool is_loaded();
/// Loads the driver on the first call. Null if there is none; then nothing below may be called.
const Api* driver();

struct PointerInfo {
  /// Whether only the driver can copy this memory.
  bool on_device() const { return memory_type != 0 && memory_type != kHostMemory; }

  ContextHandle context = nullptr;  // none for memory from a pool or from cuMemMap
  unsigned memory_type = 0;         // none if the driver does not know the address
  int device = 0;
  unsigned long long allocation = 0;  // never repeats in a process
  Result result = kSuccess;           // of cuPointerGetAttributes
};
/// Host memory that cuMemMap has given to a device counts as that device's, since the processor
/// need not have access to it.
PointerInfo inspect(const void* pointer) noexcept;

/// cudaMemcpy and cudaMemset may return before their bytes have landed, and our streams do not wait
/// for them. This waits for the application's copies to this memory, and makes its later ones
/// synchronous. The wait can last as long as the application's kernels, so hold no lock.
void make_copies_synchronous(const void* pointer);

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
/// Throws Error(kCopyFailed) unless the driver's `call` has succeeded.
void check(Result result, const char* call);

struct ContextState;
/// The CUDA context of some device memory.
ContextState& context_of(const void* pointer);

/// Makes a context current for its own lifetime. It also exempts the thread from the application's
/// capture of a graph. Such a capture would fail our calls, and be spoilt by them.
class Current {
 public:
  explicit Current(const ContextState& context);
  Current(const Current&) = delete;
  ~Current();
  void require() const { check(result_, "cuCtxPushCurrent"); }

 private:
  const NoCancellation inside_the_driver_;
  const Result result_;
  int capture_mode_ = kCaptureModeRelaxed;  // after the constructor, the caller's mode
  bool relaxed_ = false;
};

/// A CUDA stream for asynchronous copies, which wait for none of the application's work.
class Stream {
 public:
  /// Uses the CUDA context of `device_memory`.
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
  void enqueue(const char* name, auto copy, auto to, auto from, size_t size);

  ContextState& context_;
  StreamHandle handle_ = nullptr;
  bool busy_ = false;
};

}  // namespace netshm::cuda
