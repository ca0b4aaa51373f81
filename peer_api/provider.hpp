// The contract between the engine and a path, part 1 of 3: a provider, its domains and endpoints.
// An owner and its peer both implement it, and the owner also uses it to drive the peer.
//
//   Provider -> ProviderDomain -> ProviderEndpoint -> Transport -> Channel
//   fi_fabric   fi_domain         fi_endpoint         a context    a connection
//
// Calls refuse by throwing Error (core/base/log.hpp). fi_getinfo has its own part:
// peer_api/entry.hpp. tests/memory_path/ is a small, whole example.
#pragma once

#include <memory>
#include <vector>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/security/secret.hpp"
#include "core/settings/settings.hpp"
#include "core/tables/pinned_region.hpp"
#include "peer_api/entry.hpp"
#include "peer_api/transport.hpp"

namespace netshm {

/// A provider's inject size, and how far it can be raised.
struct InjectRange {
  size_t usual;
  size_t ceiling;

  /// A size set in the environment is also the ceiling.
  static InjectRange from(std::optional<size_t> setting, size_t usual) {
    return {setting.value_or(usual), setting.value_or(limits::kInjectSize)};
  }
  /// The size that it offers to an owner that needs `wanted`. The offer may fall short.
  size_t raised_to(size_t wanted) const { return std::min(std::max(usual, wanted), ceiling); }
};

struct QueueSizes {
  size_t transmit = limits::kOperations;
  size_t receive = limits::kOperations;
};

struct EndpointConfig {
  /// What the application wishes for, which may be empty or leave parts open. The path makes up
  /// the rest.
  Address name;
  bool name_is_exact = false;  // it is from fi_setname or from an owner, and others may compute it
  size_t contexts = 1;
  size_t inject_size = 0;
  Secret key;                             // the path must keep out peers that have another
  uint32_t traffic_class = FI_TC_UNSPEC;  // tx_attr->tclass
  /// Tells this life of the endpoint from earlier ones at its address. Never 0.
  uint64_t incarnation = random_word();
  bool shared_memory = true;  // FI_OPT_SHARED_MEMORY_PERMITTED, for an owner
  bool has_fallback = false;  // an owner's path stands behind this one
};

/// A provider's part of an endpoint. An owner derives from it, to add its peer's transports.
class ProviderEndpoint {
 public:
  /// `transports` has one for each context.
  ProviderEndpoint(const Address& name, std::vector<std::unique_ptr<Transport>> transports)
      : name_(name), transports_(std::move(transports)) {}
  ProviderEndpoint(ProviderEndpoint&&) = default;
  virtual ~ProviderEndpoint() = default;

  /// What fi_getname gives.
  const Address& name() const { return name_; }
  /// A context tries these in their order, to reach a peer.
  virtual std::vector<Transport*> transports(size_t context) const {
    return {transports_[context].get()};
  }

  // FI_OPT_SHARED_MEMORY_PERMITTED, which changes only before the transports start.
  virtual bool shared_memory_permitted() const { return transports_.front()->traits.on_node; }
  virtual void permit_shared_memory(bool permitted) {
    if (permitted == shared_memory_permitted()) return;
    fail(FI_EOPNOTSUPP, "FI_OPT_SHARED_MEMORY_PERMITTED cannot be {} on this entry", permitted);
  }
  /// The largest inject size that the endpoint can have, if its entry says `entry_size`.
  virtual size_t inject_ceiling(size_t entry_size) const { return entry_size; }

 private:
  Address name_;
  std::vector<std::unique_ptr<Transport>> transports_;
};

/// A provider's part of a domain. It outlives its endpoints.
class ProviderDomain {
 public:
  virtual ~ProviderDomain() = default;
  virtual const AddressFormat& format() const = 0;
  /// Thread-safe.
  virtual std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& config) = 0;
  /// Whether it has descriptors or threads even before its first endpoint, which a forked child
  /// lacks.
  virtual bool holds_a_device() const { return false; }
  /// The application has registered this host memory, and has promised that its pages stay. That
  /// holds for as long as the result lives. Thread-safe, and called with no lock held.
  virtual std::unique_ptr<PinnedRegion> add_region(MutableBytes /*memory*/) { return nullptr; }
};

/// Lives as long as a region, whose pages a provider may have moved into a file for local peers to
/// map. See prov_shm/moved_memory.hpp.
struct RegionMove {
  virtual ~RegionMove() = default;
  bool has_moved = false;
};

class Provider {
 public:
  virtual InjectRange inject_range(const Settings& settings) const = 0;
  virtual QueueSizes queue_sizes(const Settings& /*settings*/) const { return {}; }
  /// `settings` outlives the domain.
  virtual std::unique_ptr<ProviderDomain> open(const fi_info& info,
                                               const Settings& settings) const = 0;

 protected:
  ~Provider() = default;
};

}  // namespace netshm
