// From the descriptors of fi_sendmsg and its relatives to a Request, whose arrays stay theirs.
#pragma once

#include "ofi/endpoint/handle.hpp"

namespace netshm {

Request request_of(const fi_msg& msg, bool receives, uint64_t flags);
Request request_of(const fi_msg_tagged& msg, bool receives, uint64_t flags);
Request request_of(const fi_msg_rma& msg, Kind kind, uint64_t flags);

/// The entry point of a data transfer call.
template <auto Function>
inline constexpr auto call = entry<Function, CallKind::polling>;

}  // namespace netshm
