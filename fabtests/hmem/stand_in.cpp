// libcuda.so.1 for machines without a GPU, and less forgiving than the real one:
//  - its device pointers fault when the processor touches them;
//  - a copy happens only when its stream is waited for, or has been asked about three times;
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

namespace netshm::cuda {

struct OpaqueContext {};
struct OpaqueStream {
  std::vector<std::function<bool()>> copies;
  int queries = 0;
  bool between_devices = false;
};

}  // namespace netshm::cuda

namespace {

constexpr Result kInvalidValue = 1;
constexpr Result kInvalidContext = 201;
constexpr Result kIllegalAddress = 700;
constexpr Result kCaptureUnsupported = 900;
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
};

struct Failing {
  size_t skipped = 0;
  size_t failed = 0;
};

struct State {
  std::mutex mutex;
  OpaqueContext context;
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
thread_local int context_depth = 0;
thread_local int capture_mode = 0;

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

Address add_range(Address first, Address spacing, Range range) {
  while (state.ranges.contains(first)) first += spacing;
  range.id = ++state.last_id;
  state.ranges[first] = range;
  return first;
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
    if (!range_at(device, size)) return kInvalidValue;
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
    [](bool capturing) { locked([&] { state.capturing = capturing; }); }};

Result cuInit(unsigned /*flags*/) {
  return call(__func__, Needs::kNothing, [] { return kSuccess; });
}

Result cuGetErrorName(Result result, const char** name) {
  switch (result) {
    case kInvalidValue: return give(name, "CUDA_ERROR_INVALID_VALUE");
    case kInvalidContext: return give(name, "CUDA_ERROR_INVALID_CONTEXT");
    case kIllegalAddress: return give(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
    default: return give(name, "CUDA_ERROR_UNKNOWN");
  }
}

Result cuDeviceGet(int* device, int ordinal) {
  return call(__func__, Needs::kNothing, [&] { return ordinal ? kInvalidValue : give(device, 0); });
}

Result cuDeviceGetName(char* name, int size, int /*device*/) {
  return call(__func__, Needs::kNothing, [&] {
    snprintf(name, size, "netshm's stand-in");
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxRetain(ContextHandle* context, int /*device*/) {
  return call(__func__, Needs::kNothing, [&] { return give(context, &state.context); });
}

Result cuCtxPushCurrent_v2(ContextHandle context) {
  return call(__func__, Needs::kNothing, [&] {
    return context == &state.context ? give(&context_depth, context_depth + 1) : kInvalidContext;
  });
}

Result cuCtxPopCurrent_v2(ContextHandle* context) {
  return call(__func__, Needs::kContext, [&] {
    --context_depth;
    return give(context, &state.context);
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, Needs::kNothing,
              [&] { return give(mode, std::exchange(capture_mode, *mode)); });
}

Result cuCtxGetId(ContextHandle context, unsigned long long* id) {
  return call(__func__, Needs::kNothing,
              [&] { return context == &state.context ? give(id, 1ULL) : kInvalidContext; });
}

// Like the driver's, it succeeds for an address that it does not know. Views have no context, like
// memory from a pool.
Result cuPointerGetAttributes(unsigned count, int* names, void** values, Address address) {
  return call(__func__, Needs::kNothing, [&] {
    const auto* range = range_at(address);
    for (unsigned i = 0; i < count; ++i) {
      const auto put = [&]<class T>(T value) {
        give(static_cast<T*>(values[i]), range ? value : T{});
      };
      switch (names[i]) {
        case kPointerContext: put(address & fabtest::kDeviceView ? nullptr : &state.context); break;
        case kPointerMemoryType: put(kDeviceMemory); break;
        case kPointerDeviceOrdinal: put(0); break;
        case kPointerBufferId: put(Address{range ? range->second.id : 0}); break;
        default: return kInvalidValue;
      }
    }
    return kSuccess;
  });
}

Result cuPointerSetAttribute(const void* /*value*/, int name, Address address) {
  return call(__func__, Needs::kContext, [&] {
    return name == kPointerSyncMemops && range_at(address) ? kSuccess : kInvalidValue;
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
    return give(start, add_range(kAllocations, Address{1} << 36, {size, 0, uintptr_t(backing), 0}));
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

Result cuStreamSynchronize(StreamHandle stream) {
  const auto wait = [&] { return run_copies(*stream); };
  return drop_copies_unless(call(__func__, Needs::kNoCapture, wait), *stream);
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
    range.owner = getpid();
    *handle = {};
    memcpy(handle, &range, sizeof range);
    return kSuccess;
  });
}

Result cuIpcOpenMemHandle_v2(Address* start, IpcHandle handle, unsigned /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    Range range{};
    memcpy(&range, &handle, sizeof range);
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
