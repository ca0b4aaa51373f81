// What the stand-in for the CUDA driver offers beside the driver's calls.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fabtest {

// Any host address with this bit set is device memory to the stand-in: a view of the same bytes
// that faults when the processor touches it. So tests that know only host memory can pass it on.
inline constexpr uintptr_t kDeviceView = uintptr_t{1} << 54;

// Kinds of memory that the driver knows, by the call that makes them.
enum class CudaMemory {
  kAllocated,     // cuMemAlloc
  kMapped,        // cuMemMap: it has no context, and refuses SYNC_MEMOPS and IPC
  kMappedOnHost,  // cuMemMap of a NUMA node's memory, which only the second device may access
  kPinned,        // cuMemHostRegister
};

struct StandIn {
  static constexpr const char* kSymbol = "netshm_stand_in";

  // Of the coming calls of that symbol, `skipped` succeed, and then `failed` fail.
  void (*fail)(const char* symbol, size_t skipped, size_t failed);
  size_t (*calls)(const char* symbol);
  size_t (*open_handles)();
  size_t (*pinned_bytes)();
  // While they are held, a copy between devices does not finish unless somebody waits for it.
  void (*hold_copies)(bool held);
  // While a kernel of the application's runs, the closing of an IPC handle waits for it.
  void (*run_kernel)(bool running);
  // While the application captures a graph, only a relaxed thread may wait for a stream, and nobody
  // for the default stream.
  void (*capture_graph)(bool capturing);
  // Makes the caller's bytes such memory for good, and returns their address as that.
  void* (*adopt)(void* bytes, size_t size, CudaMemory kind);
};

}  // namespace fabtest
