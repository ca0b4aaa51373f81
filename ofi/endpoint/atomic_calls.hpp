#pragma once

#include "core/tables/atomics.hpp"
#include "engine/request.hpp"

namespace netshm {

/// fi_atomicvalid and its relatives.
int atomic_limit(atomics::Family family, unsigned datatype, unsigned op, size_t* count);

/// The Request of an atomic call, with its counts of elements turned into bytes.
class AtomicRequest {
 public:
  AtomicRequest(atomics::Family family, const fi_msg_atomic& msg, const fi_msg_fetch& fetch,
                const fi_msg_compare& compare, uint64_t flags);
  AtomicRequest(const AtomicRequest&) = delete;
  AtomicRequest& operator=(const AtomicRequest&) = delete;

  const Request& get() const { return request_; }

 private:
  Request request_;
  std::array<iovec, limits::kIovecs> operands_, comparands_, results_;
  std::array<fi_rma_iov, limits::kIovecs> remote_;
};

}  // namespace netshm
