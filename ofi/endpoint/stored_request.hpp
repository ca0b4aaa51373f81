#pragma once

#include <vector>

#include "core/hmem/copy.hpp"
#include "engine/request.hpp"

namespace netshm {

/// A request with copies of its arrays, and of its data and comparands if those were injected.
class StoredRequest {
 public:
  explicit StoredRequest(const Request& request)
      : request_(request),
        data_(request.data.begin(), request.data.end()),
        result_(request.result.begin(), request.result.end()),
        compare_(request.compare.begin(), request.compare.end()),
        remote_(request.remote.begin(), request.remote.end()) {
    if (request.completion.flags & FI_INJECT) {
      inject(data_, request_.data_places, injected_data_);
      inject(compare_, request_.compare_places, injected_compare_);
    }
    request_.data = data_;
    request_.result = result_;
    request_.compare = compare_;
    request_.remote = remote_;
  }

  const Request& get() const { return request_; }

 private:
  /// Makes `parts` name a copy of their bytes, which is on the host.
  static void inject(std::vector<iovec>& parts, Places& places, std::vector<std::byte>& copy) {
    if (parts.empty()) return;
    const IoList source(parts, std::exchange(places, {}));
    copy.resize(source.size());
    hmem::gather(source, copy.data());
    parts = {{copy.data(), copy.size()}};
  }

  Request request_;
  std::vector<iovec> data_, result_, compare_;
  std::vector<fi_rma_iov> remote_;
  std::vector<std::byte> injected_data_, injected_compare_;
};

}  // namespace netshm
