// With NETSHM_TEST_MEMORY=device, tests that know only host memory run on the device memory of the
// stand-in driver: the provider gets each buffer's device view in its place, which it cannot touch.
#pragma once

#include <rdma/fi_endpoint.h>

#include "fabtests/hmem/stand_in.hpp"
#include "fabtests/support/target.hpp"

namespace fabtest {

// The address that the provider is to have for a buffer.
template <class T>
T* provider_view(T* buffer) {
  if (!target().device_memory || buffer == nullptr) return buffer;
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(buffer) | kDeviceView);
}

inline void* host_view(void* buffer) {
  if (!target().device_memory) return buffer;
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(buffer) & ~kDeviceView);
}

// Has all data transfer calls of the endpoint pass on the provider_view() of their buffers.
void use_provider_views(fid_ep& endpoint);

}  // namespace fabtest
