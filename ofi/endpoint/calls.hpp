// From the descriptors of fi_sendmsg and its relatives to a Request, whose arrays stay theirs.
#pragma once

#include "ofi/endpoint/handle.hpp"

namespace netshm {

Request request_of(const fi_msg& msg, bool receives, uint64_t flags);
Request request_of(const fi_msg_tagged& msg, bool receives, uint64_t flags);
Request request_of(const fi_msg_rma& msg, Kind kind, uint64_t flags);

/// `call<function>` converts to a C function that passes its fid_ep on as an EndpointHandle.
template <auto Function>
struct Call {
  template <class Result, class... Args>
  using Pointer = Result (*)(fid_ep*, Args...);

  template <class Result, class... Args>
  static Result invoke(fid_ep* handle, Args... args) noexcept {
    return guarded<Result>([&]() __attribute__((always_inline)) {
      return Function(EndpointHandle::of(handle), args...);
    });
  }
  template <class Result, class... Args>
  constexpr operator Pointer<Result, Args...>() const {
    return invoke<Result, Args...>;
  }
};

template <auto Function>
inline constexpr Call<Function> call;

}  // namespace netshm
