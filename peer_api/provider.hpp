// What a provider brings to a fabric. A fabric has a NIC provider, a local one, or both; the local
// one is then the NIC's peer, and is opened only by the first fi_endpoint.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/abi.hpp"
#include "core/address.hpp"
#include "core/secret.hpp"
#include "core/settings.hpp"
#include "peer_api/transport.hpp"

namespace netshm {

struct CollectiveCalls;

/// A provider's inject size, and how far it can be raised.
struct InjectRange {
  size_t usual;
  size_t ceiling;

  /// A size set in the environment is also the ceiling.
  static InjectRange from(std::optional<size_t> setting, size_t usual) {
    return {setting.value_or(usual), setting.value_or(limits::kInjectSize)};
  }
  /// The size that it offers to one who needs `wanted`, which may be less than that.
  size_t raised_to(size_t wanted) const { return std::min(std::max(usual, wanted), ceiling); }
  /// What holds for an owner and its peer together.
  InjectRange with(InjectRange peer) const {
    return {std::min(usual, peer.usual), std::min(ceiling, peer.ceiling)};
  }
};

struct TransportConfig {
  /// The endpoint's name. A site that names endpoints takes it as a wish, and completes it.
  Address name;
  bool name_is_exact = false;  // it is from fi_setname, and others may compute it
  size_t contexts = 1;
  size_t inject_size = 0;
  Secret key;
  bool has_fallback = false;  // whether a NIC stands behind this local path
};

/// A provider's part of a domain.
class ProviderDomain {
 public:
  virtual ~ProviderDomain() = default;
  virtual const AddressFormat& format() const = 0;
  /// One transport for each context. Thread-safe.
  virtual std::vector<std::unique_ptr<Transport>> open(TransportConfig& config) = 0;
};

class Provider {
 public:
  virtual InjectRange inject_range(const Settings& settings) const = 0;
  /// `settings` outlives the site.
  virtual std::unique_ptr<ProviderDomain> open(const fi_info& info,
                                               const Settings& settings) const = 0;

 protected:
  ~Provider() = default;
};

/// The providers behind one entry.
struct Composition {
  const char* name;
  const Provider* nic;
  const Provider* local;
  const CollectiveCalls* collectives = nullptr;

  InjectRange inject_range(const Settings& settings) const {
    const InjectRange first = (nic ? nic : local)->inject_range(settings);
    return nic && local ? first.with(local->inject_range(settings)) : first;
  }
};

}  // namespace netshm
