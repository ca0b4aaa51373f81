#include "prov_efa_like/owner.hpp"

#include <mutex>

namespace netshm::net {
namespace {

class OwnerDomain final : public ProviderDomain {
 public:
  OwnerDomain(const Provider& nic, const Provider& peer, const fi_info& info,
              const Settings& settings)
      : nic_(nic), peer_(peer), settings_(settings), nic_domain_(nic.open(info, settings)) {}

  const AddressFormat& format() const override { return nic_domain_->format(); }
  bool holds_a_device() const override { return nic_domain_->holds_a_device(); }
  std::unique_ptr<PinnedRegion> add_region(MutableBytes memory) override {
    return nic_domain_->add_region(memory);
  }
  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& config) override;

  InjectRange nic_range() const { return nic_.inject_range(settings_); }
  /// Opens the peer provider's domain at the first call. Thread-safe.
  ProviderDomain& peer_domain() {
    const std::lock_guard guard(mutex_);
    if (!peer_domain_) peer_domain_ = peer_.open(fi_info{}, settings_);
    return *peer_domain_;
  }

 private:
  const Provider& nic_;
  const Provider& peer_;
  const Settings& settings_;
  const std::unique_ptr<ProviderDomain> nic_domain_;
  std::mutex mutex_;
  std::unique_ptr<ProviderDomain> peer_domain_;
};

class OwnerEndpoint final : public ProviderEndpoint {
 public:
  OwnerEndpoint(ProviderEndpoint&& nic, const EndpointConfig& config, OwnerDomain& domain)
      : ProviderEndpoint(std::move(nic)), config_(config), domain_(domain) {
    config_.name = name();  // the peer provider's endpoint takes the NIC's address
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
    if (permitted && !succeeds([this] { peer_ = domain_.peer_domain().open(config_); }))
      log::warn("{} has no shared memory, and uses the NIC alone",
                domain_.format().to_text(name()));
  }
  /// Without shared memory, the peer provider's smaller inject size is no limit.
  size_t inject_ceiling(size_t entry_size) const override {
    return permitted_ ? entry_size : domain_.nic_range().raised_to(entry_size);
  }

 private:
  EndpointConfig config_;
  OwnerDomain& domain_;
  bool permitted_ = false;
  std::unique_ptr<ProviderEndpoint> peer_;
};

std::unique_ptr<ProviderEndpoint> OwnerDomain::open(const EndpointConfig& config) {
  return std::make_unique<OwnerEndpoint>(std::move(*nic_domain_->open(config)), config, *this);
}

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
