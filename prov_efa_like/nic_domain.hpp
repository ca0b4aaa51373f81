#pragma once

#include "peer_api/provider.hpp"
#include "prov_efa_like/connections/rail_set.hpp"

namespace netshm::net {

/// A domain of `net`, on any kind of device.
class NicDomain : public ProviderDomain {
 public:
  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& wish) final;

  /// These come before the first endpoint. It is its own first rail.
  void set_names(std::string name, std::string fabric);
  void add_rail(std::unique_ptr<NicDomain> rail) { other_rails_.push_back(std::move(rail)); }

 protected:
  NicDomain(const fi_info& info, const Settings& settings)
      : settings_(settings), traffic_class_(info.domain_attr->tclass) {}

  /// `wish` may be empty, or leave parts open. `settings` has the endpoint's DSCP. Thread-safe.
  virtual std::unique_ptr<Device> open_device(const Address& wish, const Settings& settings) = 0;
  /// The wish for the further contexts of an endpoint whose first has `wish`.
  virtual Address beside(const Address& wish) const = 0;
  /// Whether the application has chosen the whole address, so that it can come back there.
  virtual bool names_a_port(const Address& /*wish*/) const { return false; }

 private:
  Token token_for(const Address& place, const EndpointConfig& wish) const;
  std::vector<Rail> open_rails(const Address& wish, const Settings& settings);

  std::string name_;
  std::string fabric_;
  std::vector<std::unique_ptr<NicDomain>> other_rails_;
  const Settings& settings_;
  const uint32_t traffic_class_;
};

}  // namespace netshm::net
