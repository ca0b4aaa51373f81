// The part of the CUDA driver API that netshm, its tool and its tests use, declared here so that
// nothing needs CUDA to build. fabtests/hmem/declarations.cpp compares it with cuda.h.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace netshm::cuda {

using Result = int;
using Address = unsigned long long;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
struct IpcHandle {
  std::array<char, 64> bytes;
};

struct Location {
  int type;
  int id;
};

constexpr Result kSuccess = 0;
constexpr Result kNotInitialized = 3;
constexpr Result kNotReady = 600;

// Attributes of a pointer.
constexpr int kPointerContext = 1;
constexpr int kPointerMemoryType = 2;
constexpr int kPointerSyncMemops = 6;
constexpr int kPointerBufferId = 7;
constexpr int kPointerDeviceOrdinal = 9;

constexpr unsigned kHostMemory = 1;
constexpr unsigned kDeviceMemory = 2;

// The handles of the two default streams, on one of which cudaMemcpy runs.
constexpr uintptr_t kLegacyStream = 1;
constexpr uintptr_t kPerThreadStream = 2;

constexpr int kLocationDevice = 1;
constexpr unsigned long long kAccessReadWrite = 3;
constexpr unsigned kContextSyncMemops = 0x80;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kHostRegisterPortable = 1;
constexpr unsigned kIpcLazyPeerAccess = 1;
constexpr int kCaptureModeRelaxed = 2;

// CALL(our name, the driver's symbol, parameters)
#define NETSHM_CUDA_CALLS(CALL)                                                            \
  CALL(init, cuInit, (unsigned))                                                           \
  CALL(error_name, cuGetErrorName, (Result, const char**))                                 \
  CALL(device, cuDeviceGet, (int*, int))                                                   \
  CALL(device_name, cuDeviceGetName, (char*, int, int))                                    \
  CALL(retain_primary_context, cuDevicePrimaryCtxRetain, (ContextHandle*, int))            \
  CALL(push_context, cuCtxPushCurrent_v2, (ContextHandle))                                 \
  CALL(pop_context, cuCtxPopCurrent_v2, (ContextHandle*))                                  \
  CALL(current_context, cuCtxGetCurrent, (ContextHandle*))                                 \
  CALL(context_flags, cuCtxGetFlags, (unsigned*))                                          \
  CALL(set_context_flags, cuCtxSetFlags, (unsigned))                                       \
  CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (int*))                   \
  CALL(context_id, cuCtxGetId, (ContextHandle, unsigned long long*))                       \
  CALL(pointer_attributes, cuPointerGetAttributes, (unsigned, int*, void**, Address))      \
  CALL(set_pointer_attribute, cuPointerSetAttribute, (const void*, int, Address))          \
  CALL(address_range, cuMemGetAddressRange_v2, (Address*, size_t*, Address))               \
  CALL(access, cuMemGetAccess, (unsigned long long*, const Location*, Address))            \
  CALL(allocate, cuMemAlloc_v2, (Address*, size_t))                                        \
  CALL(deallocate, cuMemFree_v2, (Address))                                                \
  CALL(pin, cuMemHostRegister_v2, (void*, size_t, unsigned))                               \
  CALL(create_stream, cuStreamCreate, (StreamHandle*, unsigned))                           \
  CALL(query_stream, cuStreamQuery, (StreamHandle))                                        \
  CALL(is_capturing, cuStreamIsCapturing, (StreamHandle, int*))                            \
  CALL(synchronize_stream, cuStreamSynchronize, (StreamHandle))                            \
  CALL(memcpy_to_device, cuMemcpyHtoD_v2, (Address, const void*, size_t))                  \
  CALL(copy_to_device, cuMemcpyHtoDAsync_v2, (Address, const void*, size_t, StreamHandle)) \
  CALL(copy_to_host, cuMemcpyDtoHAsync_v2, (void*, Address, size_t, StreamHandle))         \
  CALL(copy_on_device, cuMemcpyDtoDAsync_v2, (Address, Address, size_t, StreamHandle))     \
  CALL(get_ipc_handle, cuIpcGetMemHandle, (IpcHandle*, Address))                           \
  CALL(open_ipc_handle, cuIpcOpenMemHandle_v2, (Address*, IpcHandle, unsigned))            \
  CALL(close_ipc_handle, cuIpcCloseMemHandle, (Address))

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration
#define NETSHM_CUDA_MEMBER(name, symbol, parameters) Result(*name) parameters = nullptr;
  NETSHM_CUDA_CALLS(NETSHM_CUDA_MEMBER)
#undef NETSHM_CUDA_MEMBER

  static constexpr const char* kLibrary = "libcuda.so.1";

  /// Loads the driver for good, and does not initialise it. Otherwise it says `why_not`.
  static std::optional<Api> load(std::string& why_not) {
    void* library = dlopen(kLibrary, RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
      why_not = dlerror();
      return {};
    }
    Api api;
    const auto find = [&]<class Call>(Call& call, const char* symbol) {
      call = reinterpret_cast<Call>(dlsym(library, symbol));
      if (!call) why_not = std::string("libcuda.so.1 is older than CUDA 12.1: it lacks ") + symbol;
    };
    why_not.clear();
#define NETSHM_CUDA_FIND(name, symbol, parameters) find(api.name, #symbol);
    NETSHM_CUDA_CALLS(NETSHM_CUDA_FIND)
#undef NETSHM_CUDA_FIND
    return why_not.empty() ? std::optional(api) : std::nullopt;
  }

  const char* name_of(Result result) const {
    const char* name = nullptr;
    return error_name(result, &name) == kSuccess ? name : "an unknown error";
  }
};

}  // namespace netshm::cuda
