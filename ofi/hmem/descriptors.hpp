// From the descriptors of a call to the places of its buffers.
#pragma once

#include "engine/request.hpp"
#include "ofi/domain.hpp"

namespace netshm {

/// The `desc` arrays that go with a request's arrays. Each may be null.
struct Descriptors {
  void* const* local = nullptr;  // of the call's msg_iov
  void* const* result = nullptr;
  void* const* compare = nullptr;
};

/// The request, with the places of its buffers.
inline Request located(Request request, const Domain& domain, const Descriptors& descs) {
  const hmem::Locator& locator = domain.locator();
  request.data_places = locator.of(request.data, descs.local);
  request.result_places =
      locator.of(request.result, request.kind == Kind::read ? descs.local : descs.result);
  request.compare_places = locator.of(request.compare, descs.compare);
  return request;
}

}  // namespace netshm
