// Compares our declarations of the CUDA driver API with the real ones. To compile is to pass.
#include <cuda.h>

#include <type_traits>

#include "core/hmem/cuda_api.hpp"

namespace {

using namespace netshm::cuda;

// Our type for each of theirs.
template <class T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <class T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};
template <>
struct Ours<void*> {
  using Type = void*;
};
template <>
struct Ours<const void*> {
  using Type = const void*;
};
template <>
struct Ours<CUcontext> {
  using Type = ContextHandle;
};
template <>
struct Ours<CUstream> {
  using Type = StreamHandle;
};
template <>
struct Ours<CUipcMemHandle> {
  using Type = IpcHandle;
};
template <>
struct Ours<const CUmemLocation*> {
  using Type = const Location*;
};
template <class... Parameters>
struct Ours<CUresult (*)(Parameters...)> {
  using Type = Result (*)(typename Ours<Parameters>::Type...);
};

// Where cuda.h has a newer version of a call, a macro renames it, and the spellings differ.
#define NETSHM_SPELLING(symbol) #symbol
#define NETSHM_COMPARE(name, symbol, parameters)                                       \
  static_assert(std::is_same_v<Ours<decltype(&::symbol)>::Type, decltype(Api::name)>); \
  static_assert(std::string_view(#symbol) == NETSHM_SPELLING(symbol));
NETSHM_CUDA_CALLS(NETSHM_COMPARE)

static_assert(sizeof(IpcHandle) == sizeof(CUipcMemHandle) && sizeof(Result) == sizeof(CUresult));
static_assert(kSuccess == CUDA_SUCCESS && kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kPointerContext == CU_POINTER_ATTRIBUTE_CONTEXT);
static_assert(kPointerMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kPointerSyncMemops == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
static_assert(kPointerBufferId == CU_POINTER_ATTRIBUTE_BUFFER_ID);
static_assert(kPointerDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kHostMemory == CU_MEMORYTYPE_HOST && kDeviceMemory == CU_MEMORYTYPE_DEVICE);
static_assert(sizeof(Location) == sizeof(CUmemLocation) &&
              offsetof(Location, id) == offsetof(CUmemLocation, id));
static_assert(kLocationDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kAccessReadWrite == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(kContextSyncMemops == CU_CTX_SYNC_MEMOPS);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kHostRegisterPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kIpcLazyPeerAccess == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

}  // namespace
