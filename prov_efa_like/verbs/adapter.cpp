#include "prov_efa_like/verbs/adapter.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kResolverThreads = 8;
constexpr uint8_t kHopLimit = 64;
constexpr uint8_t kHighestEthernetPriority = 7;

/// On Ethernet the service level is the priority, which switches take from the top bits of the
/// traffic class. On InfiniBand each site gives the levels its own meaning, so we guess none.
uint8_t service_level_for(const Port& port, uint8_t traffic_class, const Settings& settings) {
  if (!port.is_roce()) return settings.service_level.value_or(0);
  const uint8_t level = settings.service_level.value_or(traffic_class >> 5);
  if (level <= kHighestEthernetPriority) return level;
  fail(FI_EINVAL, "FI_NET_SERVICE_LEVEL={} does not suit {}: RoCE has the levels 0 to 7", level,
       port.domain);
}

}  // namespace

Adapter::Adapter(Port its_port, const Settings& settings)
    : port(std::move(its_port)),
      context_(open_device_of(port)),
      commands_(context_->cmd_fd),
      events_(context_->async_fd),
      domain_(created(ibv_alloc_pd(context()), "ibv_alloc_pd")),
      watcher_(context(), port, settings),
      registrar_(domain(), local_worker_),
      local_worker_(1, settings),
      resolver_(kResolverThreads, settings),
      second_resolver_(kResolverThreads, settings) {}

Attachment::Attachment(Adapter& its_adapter, const Settings& settings)
    : adapter(its_adapter),
      channel(std::make_shared<CompletionChannel>(adapter.context())),
      traffic_class_(settings.traffic_class.value_or(settings.dscp << 2)),
      service_level_(service_level_for(port(), traffic_class_, settings)) {}

ibv_ah_attr Attachment::route_to(const UdAddress& peer, const PortState& state) const {
  ibv_ah_attr route{.dlid = peer.lid, .sl = service_level_, .port_num = port().number};
  // Within an InfiniBand subnet the LID is enough.
  const bool same_subnet =
      std::equal(peer.gid.begin(), peer.gid.begin() + 8, port().address.gid.begin());
  if (port().is_roce() || !same_subnet || port().link.flags & IBV_QPF_GRH_REQUIRED) {
    route.is_global = 1;
    route.grh = {.dgid = load<ibv_gid>(&peer.gid),
                 .sgid_index = state.gid_index,
                 .hop_limit = kHopLimit,
                 .traffic_class = traffic_class_};
  }
  return route;
}

}  // namespace netshm::net::verbs
