#include "ofi/endpoint/endpoint_core.hpp"

#include "engine/progress_thread.hpp"
#include "ofi/endpoint/options.hpp"

namespace netshm {
namespace {

constexpr std::array kLargestSizes = {limits::kMessageSize, limits::kMessageSize,
                                      limits::kMessageSize, limits::kAtomicSize};

size_t inject_size_of(const Domain& domain, const fi_info& info) {
  const InjectRange range = domain.composition().provider.inject_range(domain.settings());
  const size_t asked = or_empty(info.tx_attr).inject_size;
  if (asked > range.ceiling) {
    fail(FI_EINVAL, "tx_attr->inject_size is {}, above the limit of {}", asked, range.ceiling);
  }
  return asked > 0 ? asked : range.usual;
}

ContextConfig context_config(const Domain& domain, const fi_info& info) {
  const Settings& settings = domain.settings();
  const QueueSizes sizes = domain.composition().provider.queue_sizes(settings);
  const uint64_t orders = or_empty(info.tx_attr).msg_order | or_empty(info.rx_attr).msg_order;
  return {.caps = caps_of(info),
          .tx_size = sizes.transmit,
          .rx_size = sizes.receive,
          .unexpected_limit = settings.unexpected_limit,
          .send_limit = settings.send_limit,
          .stall_limit = settings.stall_limit,
          .peer_timeout = settings.peer_timeout,
          .orders_rma = (orders & kRmaOrders) != 0,
          .automatic = domain.progresses_itself()};
}

}  // namespace

EndpointCore::EndpointCore(Domain& domain, const fi_info& info, size_t contexts)
    : domain_(domain),
      config_{.contexts = contexts,
              .inject_size = inject_size_of(domain, info),
              .key = key_in(info.ep_attr, domain.key()),
              .traffic_class = or_empty(info.tx_attr).tclass},
      max_sizes_(kLargestSizes) {
  if (info.ep_attr && info.ep_attr->type != FI_EP_RDM && info.ep_attr->type != FI_EP_UNSPEC) {
    fail(FI_EINVAL, "ep_attr->type is not FI_EP_RDM");
  }
  inject_sizes_.fill(config_.inject_size);
  if (info.src_addr) {
    const auto name = domain.provider().format().parse(info.src_addr, info.src_addrlen);
    if (!name) fail(FI_EINVAL, "src_addr is not in this domain's format");
    config_.name = *name;
  }
  domain.tie_to_process();
  paths_ = domain.provider().open(config_);
  const ContextConfig config = context_config(domain, info);
  while (contexts_.size() < contexts) {
    contexts_.push_back(std::make_unique<Context>(config, domain.regions()));
  }
}

EndpointCore::~EndpointCore() {
  for (const auto& each : contexts_) domain_.domain_counters().remove(*each);
  if (started_) stop_inspecting(*started_);
}

bool EndpointCore::bind(const fid* other) {
  if (auto* av = object_behind<AddressVectorHandle>(other)) {
    if (av_.get() == av) return true;
    if (av_ || !av->is_child_of(domain_)) {
      fail(FI_EINVAL, "fi_ep_bind: an endpoint takes one address vector, of its own domain");
    }
    av_ = av;
  } else if (auto* queue = object_behind<EventQueue>(other)) {
    if (event_queue_ && event_queue_.get() != queue) fail(FI_EINVAL, "fi_ep_bind: a second EQ");
    event_queue_ = queue;
  } else {
    return false;
  }
  return true;
}

void EndpointCore::start() {
  const std::lock_guard guard(start_mutex_);
  if (started_) return;
  if (!av_) fail(FI_ENOAV, "fi_enable: no address vector is bound");
  ProgressThread& thread = ProgressThread::instance();
  configured_ = true;
  for (const auto& each : contexts_) {
    const Lock::Guard guard(each->lock());
    each->permit_device_p2p(device_options_.permits_p2p());
  }
  for (size_t i = 0; i < contexts(); ++i) ctx(i).start(*av_, paths_->transports(i), thread);
  for (const auto& each : contexts_) domain_.domain_counters().add(*each);
  started_.emplace(InspectedEndpoint{domain_.composition().name,
                                     domain_.provider().format().to_text(address()), domain_.name(),
                                     domain_.settings(), contexts_});
  start_inspecting(*started_);
}

void EndpointCore::require_unstarted(const char* call) const {
  if (configured_) fail(FI_EOPBADSTATE, "{}: fi_enable has been called already", call);
}

int EndpointCore::set_name(const void* name, size_t size) {
  require_unstarted("fi_setname");
  const auto parsed = name ? domain_.provider().format().parse(name, size) : std::nullopt;
  if (!parsed) fail(FI_EINVAL, "fi_setname: the address is not in this domain's format");
  if (parsed->may_be(address())) return 0;
  EndpointConfig renamed = config_;
  renamed.name = *parsed;
  renamed.name_is_exact = true;
  renamed.shared_memory = paths_->shared_memory_permitted();
  paths_ = domain_.provider().open(renamed);
  return 0;
}

void EndpointCore::permit_shared_memory(bool permitted) {
  paths_->permit_shared_memory(permitted);
  for (size_t i = 0; i < inject_sizes_.size(); ++i) {
    inject_sizes_[i] =
        std::min(inject_size_chosen_[i] ? inject_sizes_[i] : SIZE_MAX, inject_ceiling());
  }
}

int EndpointCore::get_option(int name, void* value, size_t* size) const {
  if (name == FI_OPT_SHARED_MEMORY_PERMITTED)
    return give_option(paths_->shared_memory_permitted(), value, size);
  if (const unsigned slot = name - FI_OPT_MAX_MSG_SIZE; slot < 4) {
    return give_option(max_sizes_[slot], value, size);
  }
  if (const unsigned slot = name - FI_OPT_INJECT_MSG_SIZE; slot < 4) {
    return give_option(std::min(inject_sizes_[slot], max_sizes_[slot]), value, size);
  }
  return device_options_.get(name, value, size);
}

int EndpointCore::set_option(int name, const void* value, size_t size) {
  if (name == FI_OPT_SHARED_MEMORY_PERMITTED) {
    const bool permitted = option_value<uint8_t>(value, size) != 0;
    require_unstarted("FI_OPT_SHARED_MEMORY_PERMITTED");
    permit_shared_memory(permitted);
    return 0;
  }
  if (device_options_.has(name)) {
    require_unstarted("fi_setopt");
    return device_options_.set(name, value, size);
  }
  const unsigned index = name - FI_OPT_MAX_MSG_SIZE;
  if (index >= 8) return -FI_ENOPROTOOPT;
  const auto wanted = option_value<size_t>(value, size);
  require_unstarted("fi_setopt");
  const unsigned slot = index % 4;
  const bool inject = index >= 4;
  const size_t ceiling = inject ? inject_ceiling() : kLargestSizes[slot];
  if (wanted > ceiling) fail(FI_EINVAL, "fi_setopt: {} is above the limit of {}", wanted, ceiling);
  (inject ? inject_sizes_ : max_sizes_)[slot] = wanted;
  inject_size_chosen_[slot] |= inject;
  return 0;
}

}  // namespace netshm
