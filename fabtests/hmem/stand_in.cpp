// libcuda.so.1 for machines without a GPU, and less forgiving than the real one:
//  - its device pointers fault when the processor touches them;
//  - a copy happens only when its stream is waited for, or has been asked about three times;
//  - cuMemcpyHtoD returns early unless SYNC_MEMOPS is set on the memory or the context, and its
//    bytes then land only when the default stream is waited for or the memory gets that attribute;
//  - calls fail without a current context, and any call can be made to fail;
//  - a freed address is the next to be allocated, and a stale IPC mapping of it cannot be read.
// It is never installed.
#include "fabtests/hmem/stand_in.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/hmem/cuda_api.hpp"

using namespace netshm::cuda;
using fabtest::CudaMemory;

namespace netshm::cuda {

struct OpaqueStream {
  std::vector<std::function<bool()>> copies;
  int queries = 0;
  bool between_devices = false;
};
struct OpaqueContext {
  unsigned flags = 0;
  OpaqueStream default_stream;
};

}  // namespace netshm::cuda

namespace {

constexpr Result kInvalidValue = 1;
constexpr Result kInvalidContext = 201;
constexpr Result kIllegalAddress = 700;
constexpr Result kNotSupported = 801;
constexpr Result kCaptureUnsupported = 900;
constexpr Result kCaptureImplicit = 906;
constexpr Result kUnknown = 999;

constexpr Address kAllocations = Address{1} << 53;
constexpr Address kMappings = Address{1} << 55;
constexpr Address kSpacing = Address{1} << 48;  // of mappings, since a view is that large

// Device memory. It is also what an IPC handle holds.
struct Range {
  size_t size;
  uint64_t id;
  uintptr_t backing;
  pid_t owner;  // 0 for this process
  CudaMemory kind = CudaMemory::kAllocated;
  bool synchronous = false;
};

struct Failing {
  size_t skipped = 0;
  size_t failed = 0;
};

struct State {
  std::mutex mutex;
  std::array<OpaqueContext, 2> contexts;  // the primary one of each device
  std::map<Address, Range> ranges{{fabtest::kDeviceView, {kSpacing, 1, 0, 0}}};
  std::deque<OpaqueStream> streams;
  std::map<std::string, Failing, std::less<>> failing;
  std::map<std::string, size_t, std::less<>> calls;
  uint64_t last_id = 1;
  size_t open_handles = 0;
  size_t pinned_bytes = 0;
  bool held = false;
  bool kernel_runs = false;
  bool capturing = false;
};

State& state = *new State;  // the progress thread may call after static destructors have run
thread_local std::array<ContextHandle, 8> context_stack;
thread_local int context_depth = 0;
thread_local int capture_mode = 0;

ContextHandle current_context() {
  return context_depth > 0 ? context_stack[context_depth - 1] : nullptr;
}
bool is_context(ContextHandle handle) {
  return handle == &state.contexts[0] || handle == &state.contexts[1];
}
bool is_default(StreamHandle stream) {
  return uintptr_t(stream) == kLegacyStream || uintptr_t(stream) == kPerThreadStream;
}

enum class Needs { kNothing, kContext, kNoCapture };

template <class Body>
Result call(const char* symbol, Needs needs, Body&& body) {
  const std::lock_guard guard(state.mutex);
  ++state.calls[symbol];
  if (needs != Needs::kNothing && context_depth == 0) return kInvalidContext;
  if (needs == Needs::kNoCapture && state.capturing && capture_mode != kCaptureModeRelaxed)
    return kCaptureUnsupported;
  Failing& failing = state.failing[symbol];
  if (failing.skipped > 0) {
    --failing.skipped;
  } else if (failing.failed > 0) {
    --failing.failed;
    return kUnknown;
  }
  return body();
}

const std::pair<const Address, Range>* range_at(Address address, size_t size = 1) {
  auto found = state.ranges.upper_bound(address);
  if (found == state.ranges.begin()) return nullptr;
  --found;
  return address + size <= found->first + found->second.size ? &*found : nullptr;
}

// Views are like memory from a pool.
bool has_context(Address address, const Range& range) {
  return !(address & fabtest::kDeviceView) &&
         (range.kind == CudaMemory::kAllocated || range.kind == CudaMemory::kPinned);
}

Address add_range(Address first, Address spacing, Range range) {
  while (state.ranges.contains(first)) first += spacing;
  range.id = ++state.last_id;
  state.ranges[first] = range;
  return first;
}

Address add_allocation(void* backing, size_t size, CudaMemory kind) {
  const Address first = kind == CudaMemory::kPinned ? uintptr_t(backing) : kAllocations;
  return add_range(first, Address{1} << 36, {size, 0, uintptr_t(backing), 0, kind});
}

// Null unless all of it is this process's own device memory.
void* backing_of(Address address, size_t size) {
  const auto* range = range_at(address, size);
  if (!range || range->second.owner != 0) return nullptr;
  return reinterpret_cast<void*>(range->second.backing + (address - range->first));
}

bool read_device(void* to, Address from, size_t size) {
  const auto* range = range_at(from, size);
  if (!range || !to) return false;
  const iovec local{to, size};
  const iovec remote{reinterpret_cast<void*>(range->second.backing + (from - range->first)), size};
  if (range->second.owner == 0) return memmove(to, remote.iov_base, size) != nullptr;
  return process_vm_readv(range->second.owner, &local, 1, &remote, 1, 0) == ssize_t(size);
}

Result enqueue(const char* symbol, StreamHandle stream, Address device, size_t size,
               std::function<bool()> copy) {
  return call(symbol, Needs::kContext, [&] {
    const auto* range = range_at(device, size);
    if (!range) return kInvalidValue;
    if (range->second.kind == CudaMemory::kMappedOnHost && current_context() != &state.contexts[1])
      return kInvalidValue;
    stream->copies.push_back(std::move(copy));
    stream->between_devices = symbol == std::string_view("cuMemcpyDtoDAsync_v2");
    return kSuccess;
  });
}

Result run_copies(OpaqueStream& stream) {
  bool copied = true;
  for (const auto& copy : std::exchange(stream, {}).copies) copied &= copy();
  return copied ? kSuccess : kIllegalAddress;
}

// An error of a stream means that its copies are lost.
Result drop_copies_unless(Result result, OpaqueStream& stream) {
  const std::lock_guard guard(state.mutex);
  if (result != kNotReady) stream = {};
  return result;
}

template <class T>
Result give(T* out, T value) {
  *out = value;
  return kSuccess;
}

template <class Body>
auto locked(Body&& body) {
  const std::lock_guard guard(state.mutex);
  return body();
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): the driver's names
extern "C" {

#define NETSHM_CUDA_DECLARE(name, symbol, parameters) Result symbol parameters;
NETSHM_CUDA_CALLS(NETSHM_CUDA_DECLARE)

extern const fabtest::StandIn netshm_stand_in;
const fabtest::StandIn netshm_stand_in = {
    [](const char* symbol, size_t skipped, size_t failed) {
      locked([&] { state.failing[symbol] = {skipped, failed}; });
    },
    [](const char* symbol) { return locked([&] { return state.calls[symbol]; }); },
    [] { return locked([] { return state.open_handles; }); },
    [] { return locked([] { return state.pinned_bytes; }); },
    [](bool held) { locked([&] { state.held = held; }); },
    [](bool running) { locked([&] { state.kernel_runs = running; }); },
    [](bool capturing) { locked([&] { state.capturing = capturing; }); },
    [](void* bytes, size_t size, CudaMemory kind) {
      return reinterpret_cast<void*>(locked([&] { return add_allocation(bytes, size, kind); }));
    }};

Result cuInit(unsigned /*flags*/) {
  return call(__func__, Needs::kNothing, [] { return kSuccess; });
}

Result cuGetErrorName(Result result, const char** name) {
  switch (result) {
    case kInvalidValue: return give(name, "CUDA_ERROR_INVALID_VALUE");
    case kInvalidContext: return give(name, "CUDA_ERROR_INVALID_CONTEXT");
    case kIllegalAddress: return give(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
    case kCaptureImplicit: return give(name, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT");
    default: return give(name, "CUDA_ERROR_UNKNOWN");
  }
}

Result cuDeviceGet(int* device, int ordinal) {
  return call(__func__, Needs::kNothing, [&] {
    return size_t(ordinal) < state.contexts.size() ? give(device, ordinal) : kInvalidValue;
  });
}

Result cuDeviceGetName(char* name, int size, int /*device*/) {
  return call(__func__, Needs::kNothing, [&] {
    snprintf(name, size, "netshm's stand-in");
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxRetain(ContextHandle* context, int device) {
  return call(__func__, Needs::kNothing, [&] { return give(context, &state.contexts.at(device)); });
}

Result cuCtxPushCurrent_v2(ContextHandle context) {
  return call(__func__, Needs::kNothing, [&] {
    return is_context(context) ? give(&context_stack.at(context_depth++), context)
                               : kInvalidContext;
  });
}

Result cuCtxPopCurrent_v2(ContextHandle* context) {
  return call(__func__, Needs::kContext,
              [&] { return give(context, context_stack[--context_depth]); });
}

Result cuCtxGetCurrent(ContextHandle* context) {
  return call(__func__, Needs::kNothing, [&] { return give(context, current_context()); });
}

Result cuCtxGetFlags(unsigned* flags) {
  return call(__func__, Needs::kContext, [&] { return give(flags, current_context()->flags); });
}

// It does nothing about copies that are late already.
Result cuCtxSetFlags(unsigned flags) {
  return call(__func__, Needs::kContext, [&] { return give(&current_context()->flags, flags); });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, Needs::kNothing,
              [&] { return give(mode, std::exchange(capture_mode, *mode)); });
}

Result cuCtxGetId(ContextHandle context, unsigned long long* id) {
  return call(__func__, Needs::kNothing,
              [&] { return is_context(context) ? give(id, Address(context)) : kInvalidContext; });
}

// Like the driver's, it succeeds for an address that it does not know.
Result cuPointerGetAttributes(unsigned count, int* names, void** values, Address address) {
  return call(__func__, Needs::kNothing, [&] {
    const auto* range = range_at(address);
    const Range known = range ? range->second : Range{};
    const bool on_host =
        known.kind == CudaMemory::kMappedOnHost || known.kind == CudaMemory::kPinned;
    for (unsigned i = 0; i < count; ++i) {
      const auto put = [&]<class T>(T value) {
        give(static_cast<T*>(values[i]), range ? value : T{});
      };
      switch (names[i]) {
        case kPointerContext:
          put(has_context(address, known) ? &state.contexts[0] : nullptr);
          break;
        case kPointerMemoryType: put(on_host ? kHostMemory : kDeviceMemory); break;
        case kPointerDeviceOrdinal: put(0); break;
        case kPointerBufferId: put(Address{known.id}); break;
        default: return kInvalidValue;
      }
    }
    return kSuccess;
  });
}

Result cuPointerSetAttribute(const void* /*value*/, int name, Address address) {
  return call(__func__, Needs::kContext, [&] {
    const auto* range = range_at(address);
    if (name != kPointerSyncMemops || !range) return kInvalidValue;
    if (!has_context(address, range->second)) return kNotSupported;
    state.ranges[range->first].synchronous = true;
    for (OpaqueContext& context : state.contexts) run_copies(context.default_stream);
    return kSuccess;
  });
}

Result cuMemGetAccess(unsigned long long* access, const Location* location, Address address) {
  return call(__func__, Needs::kNothing, [&] {
    const auto* range = range_at(address);
    if (!range || has_context(address, range->second) ||
        size_t(location->id) >= state.contexts.size())
      return kInvalidValue;
    const int device = range->second.kind == CudaMemory::kMappedOnHost ? 1 : 0;
    return give(access, location->id == device ? kAccessReadWrite : 0);
  });
}

Result cuMemGetAddressRange_v2(Address* start, size_t* size, Address address) {
  return call(__func__, Needs::kContext, [&] {
    const auto* range = range_at(address);
    if (!range) return kInvalidValue;
    *start = range->first;
    return give(size, range->second.size);
  });
}

Result cuMemAlloc_v2(Address* start, size_t size) {
  return call(__func__, Needs::kContext, [&] {
    void* backing = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (backing == MAP_FAILED) return kInvalidValue;
    return give(start, add_allocation(backing, size, CudaMemory::kAllocated));
  });
}

Result cuMemFree_v2(Address start) {
  return call(__func__, Needs::kContext, [&] {
    const auto range = state.ranges.extract(start);
    if (!range) return kInvalidValue;
    // The backing's address stays taken, so that a stale mapping cannot read something else there.
    void* backing = reinterpret_cast<void*>(range.mapped().backing);
    madvise(backing, range.mapped().size, MADV_DONTNEED);
    return mprotect(backing, range.mapped().size, PROT_NONE) == 0 ? kSuccess : kUnknown;
  });
}

Result cuMemHostRegister_v2(void* /*start*/, size_t size, unsigned /*flags*/) {
  return call(__func__, Needs::kContext,
              [&] { return give(&state.pinned_bytes, state.pinned_bytes + size); });
}

Result cuStreamCreate(StreamHandle* stream, unsigned flags) {
  return call(__func__, Needs::kContext, [&] {
    // Any other stream would wait for the application's kernels.
    return flags == kStreamNonBlocking ? give(stream, &state.streams.emplace_back())
                                       : kInvalidValue;
  });
}

Result cuStreamQuery(StreamHandle stream) {
  const auto query = [&] {
    const bool late = ++stream->queries < 3 || (state.held && stream->between_devices);
    return late && !stream->copies.empty() ? kNotReady : run_copies(*stream);
  };
  return drop_copies_unless(call(__func__, Needs::kNoCapture, query), *stream);
}

Result cuStreamIsCapturing(StreamHandle stream, int* status) {
  return call(__func__, Needs::kContext, [&] {
    return state.capturing && is_default(stream) ? kCaptureImplicit : give(status, 0);
  });
}

Result cuStreamSynchronize(StreamHandle stream) {
  if (is_default(stream)) {
    return call("cuStreamSynchronize(0)", Needs::kContext, [] {
      return state.capturing ? kCaptureImplicit : run_copies(current_context()->default_stream);
    });
  }
  const auto wait = [&] { return run_copies(*stream); };
  return drop_copies_unless(call(__func__, Needs::kNoCapture, wait), *stream);
}

Result cuMemcpyHtoD_v2(Address to, const void* from, size_t size) {
  return call(__func__, Needs::kContext, [&] {
    void* backing = backing_of(to, size);
    if (!backing) return kInvalidValue;
    OpaqueContext& context = *current_context();
    context.default_stream.copies.emplace_back(
        [backing, staged = std::string(static_cast<const char*>(from), size)] {
          return memcpy(backing, staged.data(), staged.size()) != nullptr;
        });
    const bool waits = context.flags & kContextSyncMemops || range_at(to)->second.synchronous;
    return waits ? run_copies(context.default_stream) : kSuccess;
  });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size, StreamHandle stream) {
  return enqueue(__func__, stream, to, size, [=] {
    void* backing = backing_of(to, size);
    return backing && memmove(backing, from, size);
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size, StreamHandle stream) {
  return enqueue(__func__, stream, from, size, [=] { return read_device(to, from, size); });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, StreamHandle stream) {
  return enqueue(__func__, stream, from, size,
                 [=] { return read_device(backing_of(to, size), from, size); });
}

Result cuIpcGetMemHandle(IpcHandle* handle, Address start) {
  return call(__func__, Needs::kContext, [&] {
    if (!state.ranges.contains(start)) return kInvalidValue;
    Range range = state.ranges[start];
    if (range.kind != CudaMemory::kAllocated) return kInvalidValue;
    range.owner = getpid();
    *handle = {};
    memcpy(handle, &range, sizeof range);
    return kSuccess;
  });
}

Result cuIpcOpenMemHandle_v2(Address* start, IpcHandle handle, unsigned /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    Range range{};
    memcpy(static_cast<void*>(&range), &handle, sizeof range);
    if (range.owner == getpid()) return kInvalidContext;
    ++state.open_handles;
    return give(start, add_range(kMappings, kSpacing, range));
  });
}

Result cuIpcCloseMemHandle(Address start) {
  while (locked([] { return state.kernel_runs; })) usleep(1000);
  return call(__func__, Needs::kContext, [&] {
    if (start < kMappings || state.ranges.erase(start) == 0) return kInvalidValue;
    return give(&state.open_handles, state.open_handles - 1);
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
