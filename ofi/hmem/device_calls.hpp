// The data transfer calls of an endpoint that may be given device memory.
#pragma once

#include "engine/request.hpp"

namespace netshm {

class Domain;

/// The `desc` arrays that go with a request's arrays. Each may be null.
struct Descriptors {
  void* const* local = nullptr;  // of the call's msg_iov
  void* const* result = nullptr;
  void* const* compare = nullptr;
};

/// The request, with the places of its buffers.
Request located(Request request, const Domain& domain, const Descriptors& descs);

/// Gives an endpoint the tables that look at descriptors. One that can meet no device memory keeps
/// those that do not, and so pays nothing.
void use_device_calls(fid_ep& endpoint);

}  // namespace netshm
