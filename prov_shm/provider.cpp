#include "prov_shm/provider.hpp"

#include "peer_api/foreign/abi.hpp"
#include "prov_shm/names.hpp"
#include "prov_shm/transport.hpp"

namespace netshm::shm {
namespace {

constexpr size_t kUsualInjectSize = 4096;

class ShmDomain final : public ProviderDomain {
 public:
  explicit ShmDomain(const Settings& settings) : settings_(settings) {
    if (settings.shm_ptracer) let_peers_copy();
  }

  const AddressFormat& format() const override { return format_; }

  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& wish) override {
    EndpointConfig config = wish;
    if (!config.name_is_exact) config.name = NameFormat::name_for(config.name);
    std::vector<std::unique_ptr<Transport>> transports;
    for (size_t context = 0; context < config.contexts; ++context) {
      transports.push_back(std::make_unique<ShmTransport>(config, context, settings_));
    }
    return std::make_unique<ProviderEndpoint>(config.name, std::move(transports));
  }

 private:
  const Settings& settings_;
  NameFormat format_;
};

class ShmProvider final : public Provider {
 public:
  InjectRange inject_range(const Settings& settings) const override {
    return InjectRange::from(settings.shm_inject_size, kUsualInjectSize);
  }
  QueueSizes queue_sizes(const Settings& settings) const override {
    return {settings.shm_tx_size, settings.shm_rx_size};
  }
  std::unique_ptr<ProviderDomain> open(const fi_info& /*info*/,
                                       const Settings& settings) const override {
    return std::make_unique<ShmDomain>(settings);
  }
};

/// lnx offers the smallest size among its peers, and then opens no endpoint with more than 1024.
size_t rx_size_for(const Query& query, const Settings& settings) {
  const fi_info* hints = query.hints;
  if (!hints || !(hints->caps & FI_PEER)) return settings.shm_rx_size;
  const size_t asked = hints->rx_attr ? hints->rx_attr->size : 0;
  return std::min(std::max<size_t>(asked, 1024), settings.shm_rx_size);
}

}  // namespace

const Provider& provider() {
  static constexpr ShmProvider kProvider;
  return kProvider;
}

std::vector<EntrySpec> entries(const Query& query, const Settings& settings) {
  if (query.address_format() != FI_FORMAT_UNSPEC && query.address_format() != FI_ADDR_STR) {
    log::info("shm is left out: the hints' addr_format is not FI_ADDR_STR");
    return {};
  }
  const NameFormat format;
  const Ends ends = ends_of(query, format);
  return {{.fabric = "shm",
           .domain = "shm",
           .address_format = FI_ADDR_STR,
           .source = ends.source.empty() ? NameFormat::default_stem() : ends.source,
           .destination = ends.destination,
           .extra_caps = foreign::owners_speak_our_layout() ? FI_PEER : 0,
           .tx_size = settings.shm_tx_size,
           .rx_size = rx_size_for(query, settings),
           .stands_in_for = FI_PROTO_SHM}};
}

}  // namespace netshm::shm
