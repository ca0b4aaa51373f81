// The objects below an endpoint, opened the same way for every provider.
#pragma once

#include <rdma/fi_domain.h>

#include <span>
#include <string>

#include "tools/bench/rank.hpp"
#include "tools/support/fabric.hpp"

namespace netshm::tool {

/// What a workload asks of the provider, besides tagged messages.
struct Needs {
  uint64_t caps = 0;
  fi_threading threading = FI_THREAD_DOMAIN;
  size_t contexts = 0;   ///< of a scalable endpoint
  size_t addresses = 0;  ///< beyond one for each rank
};

/// The contender's entry for the rank's interface. Throws Unavailable if there is none.
Info choose_entry(const Rank& rank, const Needs& needs);

class Domain {
 public:
  /// Enough for the contexts that any workload opens.
  static constexpr int kContextBits = 2;

  Domain(const Rank& rank, const Needs& needs);

  fi_info& info() const { return *info_; }
  std::string entry() const { return info_->fabric_attr->prov_name; }
  fid_domain* get() const { return domain_.get(); }
  fid_av* av() const { return av_.get(); }
  /// Null unless FI_COLLECTIVE is needed.
  fid_eq* eq() const { return eq_.get(); }

  Fid<fid_cq> open_cq(fi_wait_obj wait) const;
  fi_addr_t insert(const std::string& address) const;
  /// Null if the provider needs no registration for that access.
  Fid<fid_mr> register_memory(std::span<std::byte> memory, uint64_t access, fid_ep& endpoint,
                              fi_hmem_iface iface = FI_HMEM_SYSTEM);

 private:
  Info info_;
  Fid<fid_fabric> fabric_;
  Fid<fid_eq> eq_;
  Fid<fid_domain> domain_;
  Fid<fid_av> av_;
  uint64_t next_key_ = 1;
};

std::string address_of(fid_ep& endpoint);

}  // namespace netshm::tool
