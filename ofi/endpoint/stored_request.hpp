#pragma once

#include <vector>

#include "core/hmem/copy.hpp"
#include "engine/request.hpp"

namespace netshm {

/// A request with copies of its arrays, and of its data if that was injected.
class StoredRequest {
 public:
  explicit StoredRequest(const Request& request)
      : request_(request),
        data_(request.data.begin(), request.data.end()),
        result_(request.result.begin(), request.result.end()),
        compare_(request.compare.begin(), request.compare.end()),
        remote_(request.remote.begin(), request.remote.end()) {
    if (request.completion.flags & FI_INJECT) {
      const IoList source(request.data, request.data_places);
      injected_.resize(source.size());
      hmem::gather(source, injected_.data());
      request_.data_places = {};
      data_ = {{injected_.data(), injected_.size()}};
    }
    request_.data = data_;
    request_.result = result_;
    request_.compare = compare_;
    request_.remote = remote_;
  }

  const Request& get() const { return request_; }

 private:
  Request request_;
  std::vector<iovec> data_, result_, compare_;
  std::vector<fi_rma_iov> remote_;
  std::vector<std::byte> injected_;
};

}  // namespace netshm
