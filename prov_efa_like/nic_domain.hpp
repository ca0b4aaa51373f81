#pragma once

#include "peer_api/provider.hpp"
#include "prov_efa_like/connections/rail_set.hpp"

namespace netshm::net {

/// A domain of `net`, on any kind of device.
class NicDomain : public ProviderDomain {
 public:
  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& wish) final;

  const std::string& name() const { return name_; }

  // The domain itself is the first rail. These two must be called before an endpoint is opened.
  void set_fabric(std::string fabric) { fabric_ = std::move(fabric); }
  void add_rail(std::unique_ptr<NicDomain> rail) { other_rails_.push_back(std::move(rail)); }

 protected:
  NicDomain(const fi_info& info, const Settings& settings)
      : name_(info.domain_attr->name ? info.domain_attr->name : ""),
        settings_(settings),
        traffic_class_(info.domain_attr->tclass) {}

  /// `wish` is the address that the application asks for; it may be empty, or leave parts open.
  /// `settings` has the endpoint's DSCP. Thread-safe.
  virtual std::unique_ptr<Device> open_device(const Address& wish, const Settings& settings) = 0;
  /// The address to ask for in the further contexts of an endpoint whose first asked for `wish`.
  virtual Address beside(const Address& wish) const = 0;
  /// The address to ask for on this rail, if the first rail has `other`: see
  /// connections/detours.hpp.
  virtual Address with_port_of(const Address& /*other*/) const { return {}; }
  /// Whether `wish` fixes the whole address, so that a restarted server gets the same one.
  virtual bool names_a_port(const Address& /*wish*/) const { return false; }

 private:
  Token token_for(const Address& place, const EndpointConfig& wish) const;
  std::unique_ptr<Device> open_beside(Device& first, const Settings& settings);
  std::vector<Rail> open_rails(const Address& wish, const Settings& settings);

  const std::string name_;
  std::string fabric_;
  std::vector<std::unique_ptr<NicDomain>> other_rails_;
  const Settings& settings_;
  const uint32_t traffic_class_;
};

}  // namespace netshm::net
