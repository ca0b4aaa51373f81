#include "prov_efa_like/owner.hpp"

#include <mutex>

namespace netshm::net {
namespace {

/// The peer's domain, which the first endpoint opens. Thread-safe.
class LazyPeer {
 public:
  LazyPeer(const Provider& provider, const Settings& settings)
      : provider_(provider), settings_(settings) {}

  ProviderDomain& domain() {
    const std::lock_guard guard(mutex_);
    if (!domain_) domain_ = provider_.open(fi_info{}, settings_);
    return *domain_;
  }

 private:
  const Provider& provider_;
  const Settings& settings_;
  std::mutex mutex_;
  std::unique_ptr<ProviderDomain> domain_;
};

class OwnerEndpoint final : public ProviderEndpoint {
 public:
  OwnerEndpoint(ProviderEndpoint&& nic, const EndpointConfig& config, LazyPeer& peer,
                const AddressFormat& format, InjectRange nic_range)
      : ProviderEndpoint(std::move(nic)),
        config_(config),
        lazy_(peer),
        format_(format),
        nic_range_(nic_range) {
    config_.name = name();  // the peer goes by the NIC's address
    config_.name_is_exact = config_.has_fallback = true;
    permit_shared_memory(config.shared_memory);
  }

  std::vector<Transport*> transports(size_t context) const override {
    std::vector<Transport*> all = peer_ ? peer_->transports(context) : std::vector<Transport*>();
    for (Transport* own : ProviderEndpoint::transports(context)) all.push_back(own);
    return all;
  }

  bool shared_memory_permitted() const override { return permitted_; }
  void permit_shared_memory(bool permitted) override {
    if (std::exchange(permitted_, permitted) == permitted) return;
    peer_.reset();
    if (permitted && !succeeds([this] { peer_ = lazy_.domain().open(config_); })) {
      log::warn("{} has no shared memory, and uses the NIC alone", format_.to_text(name()));
    }
  }
  /// Without the peer, its smaller size no longer counts.
  size_t inject_ceiling(size_t entry_size) const override {
    return permitted_ ? entry_size : nic_range_.raised_to(entry_size);
  }

 private:
  EndpointConfig config_;
  LazyPeer& lazy_;
  const AddressFormat& format_;
  const InjectRange nic_range_;
  bool permitted_ = false;
  std::unique_ptr<ProviderEndpoint> peer_;
};

class OwnerDomain final : public ProviderDomain {
 public:
  OwnerDomain(const Provider& nic, const Provider& peer, const fi_info& info,
              const Settings& settings)
      : nic_(nic.open(info, settings)),
        nic_range_(nic.inject_range(settings)),
        peer_(peer, settings) {}

  const AddressFormat& format() const override { return nic_->format(); }
  std::unique_ptr<PinnedRegion> add_region(MutableBytes memory) override {
    return nic_->add_region(memory);
  }
  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& config) override {
    return std::make_unique<OwnerEndpoint>(std::move(*nic_->open(config)), config, peer_, format(),
                                           nic_range_);
  }

 private:
  const std::unique_ptr<ProviderDomain> nic_;
  const InjectRange nic_range_;
  LazyPeer peer_;
};

}  // namespace

InjectRange Owner::inject_range(const Settings& settings) const {
  const InjectRange own = nic_.inject_range(settings);
  const InjectRange peers = peer_.inject_range(settings);
  return {std::min(own.usual, peers.usual), std::min(own.ceiling, peers.ceiling)};
}

std::unique_ptr<ProviderDomain> Owner::open(const fi_info& info, const Settings& settings) const {
  return std::make_unique<OwnerDomain>(nic_, peer_, info, settings);
}

}  // namespace netshm::net
