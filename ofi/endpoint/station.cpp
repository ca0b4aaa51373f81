#include "ofi/endpoint/station.hpp"

#include "ofi/endpoint/options.hpp"
#include "ofi/inspector.hpp"

namespace netshm {
namespace {

constexpr std::array kLargestSizes = {limits::kMessageSize, limits::kMessageSize,
                                      limits::kMessageSize, limits::kAtomicSize};

size_t inject_size_of(const Domain& domain, const fi_info& info) {
  const InjectRange range = domain.composition().inject_range(domain.settings());
  const size_t asked = info.tx_attr ? info.tx_attr->inject_size : 0;
  if (asked > range.ceiling) {
    fail(FI_EINVAL, "tx_attr->inject_size is {}, above the limit of {}", asked, range.ceiling);
  }
  return asked > 0 ? asked : range.usual;
}

EngineConfig engine_config(const Domain& domain, const fi_info& info, const fid* handle) {
  const Settings& settings = domain.settings();
  const bool shm_alone = !domain.composition().nic;
  const uint64_t orders =
      (info.tx_attr ? info.tx_attr->msg_order : 0) | (info.rx_attr ? info.rx_attr->msg_order : 0);
  return {.endpoint = handle,
          .caps = caps_of(info),
          .tx_size = shm_alone ? settings.shm_tx_size : limits::kQueueSize,
          .rx_size = shm_alone ? settings.shm_rx_size : limits::kQueueSize,
          .unexpected_limit = settings.unexpected_limit,
          .send_limit = settings.send_limit,
          .orders_rma = (orders & kRmaOrders) != 0,
          .automatic = domain.progresses_itself()};
}

}  // namespace

Station::Station(Domain& domain, const fi_info& info, const fid* handle, size_t contexts)
    : domain_(&domain),
      shared_memory_(domain.composition().local != nullptr),
      entry_inject_size_(inject_size_of(domain, info)),
      max_sizes_(kLargestSizes) {
  if (info.ep_attr && info.ep_attr->type != FI_EP_RDM && info.ep_attr->type != FI_EP_UNSPEC) {
    fail(FI_EINVAL, "ep_attr->type is not FI_EP_RDM");
  }
  inject_sizes_.fill(entry_inject_size_);
  config_.contexts = contexts;
  config_.inject_size = entry_inject_size_;
  config_.key = key_in(info.ep_attr, domain.key());
  config_.has_fallback = domain.composition().nic != nullptr;
  if (info.src_addr) {
    const auto name = domain.main_site().format().parse(info.src_addr, info.src_addrlen);
    if (!name) fail(FI_EINVAL, "src_addr is not in this domain's format");
    config_.name = *name;
  }
  open_paths();
  const EngineConfig config = engine_config(domain, info, handle);
  while (engines_.size() < contexts) {
    engines_.push_back(std::make_unique<Engine>(config, domain.regions()));
  }
}

Station::~Station() {
  for (size_t i = 0; i < started_; ++i) domain_->region_counters().remove(engine(i));
  if (started_ > 0) Inspector::withdraw(*this);
}

void Station::open_paths() {
  Transports main = domain_->main_site().open(config_);
  (config_.has_fallback ? nic_ : local_) = std::move(main);
  if (config_.has_fallback) open_peer();
}

void Station::open_peer() {
  local_.clear();
  if (!shared_memory_) return;
  if (!succeeds([this] { local_ = domain_->peer_site().open(config_); })) {
    log::warn("{} has no shared memory, and uses the NIC alone", name());
  }
}

bool Station::bind(const fid* other) {
  if (auto* av = object_behind<AddressVector>(other)) {
    if (av_.get() == av) return true;
    if (av_ || &av->domain() != domain_.get()) {
      fail(FI_EINVAL, "fi_ep_bind: an endpoint takes one address vector, of its own domain");
    }
    av_ = Use(av);
  } else if (auto* queue = object_behind<EventQueue>(other)) {
    if (event_queue_ && event_queue_.get() != queue) fail(FI_EINVAL, "fi_ep_bind: a second EQ");
    event_queue_ = Use(queue);
  } else {
    return false;
  }
  return true;
}

void Station::start() {
  const std::lock_guard guard(start_mutex_);
  if (started_ == contexts()) return;
  if (!av_) fail(FI_ENOAV, "fi_enable: no address vector is bound");
  ProgressThread& keeper = ProgressThread::instance();
  const auto take = [this](Transports& path) -> std::unique_ptr<Transport> {
    return path.empty() ? nullptr : std::move(path[started_]);
  };
  for (; started_ < contexts(); ++started_) {
    engine(started_).start(*av_, take(nic_), take(local_), &keeper);
  }
  for (const auto& each : engines_) domain_->region_counters().add(*each);
  Inspector::enrol(*this);
}

void Station::require_unstarted(const char* call) const {
  if (started_ > 0) fail(FI_EOPBADSTATE, "{}: the endpoint is enabled already", call);
}

int Station::get_name(void* out, size_t* size) const {
  return config_.name.copy_out(out, required(size, "addrlen")) ? 0 : -FI_ETOOSMALL;
}

int Station::set_name(const void* name, size_t size) {
  require_unstarted("fi_setname");
  const auto parsed = name ? domain_->main_site().format().parse(name, size) : std::nullopt;
  if (!parsed) fail(FI_EINVAL, "fi_setname: the address is not in this domain's format");
  if (*parsed == config_.name) return 0;
  const TransportConfig before = config_;
  config_.name = *parsed;
  config_.name_is_exact = true;
  try {
    open_paths();
  } catch (const std::exception&) {
    config_ = before;
    throw;
  }
  return 0;
}

size_t Station::inject_ceiling() const {
  const Composition& composition = domain_->composition();
  if (shared_memory_ || !composition.local) return entry_inject_size_;
  return composition.nic->inject_range(domain_->settings()).raised_to(entry_inject_size_);
}

void Station::permit_shared_memory(bool permitted) {
  if (permitted == shared_memory_) return;
  const Composition& composition = domain_->composition();
  if (!composition.nic || !composition.local) {
    fail(FI_EOPNOTSUPP, "FI_OPT_SHARED_MEMORY_PERMITTED cannot be {} on {}", permitted,
         entry_name());
  }
  shared_memory_ = permitted;
  open_peer();
  for (size_t i = 0; i < inject_sizes_.size(); ++i) {
    inject_sizes_[i] =
        std::min(inject_size_chosen_[i] ? inject_sizes_[i] : SIZE_MAX, inject_ceiling());
  }
}

int Station::get_option(int name, void* value, size_t* size) const {
  if (name == FI_OPT_SHARED_MEMORY_PERMITTED) return give_option(shared_memory_, value, size);
  if (const unsigned slot = name - FI_OPT_MAX_MSG_SIZE; slot < 4) {
    return give_option(max_sizes_[slot], value, size);
  }
  if (const unsigned slot = name - FI_OPT_INJECT_MSG_SIZE; slot < 4) {
    return give_option(std::min(inject_sizes_[slot], max_sizes_[slot]), value, size);
  }
  return -FI_ENOPROTOOPT;
}

int Station::set_option(int name, const void* value, size_t size) {
  if (name == FI_OPT_SHARED_MEMORY_PERMITTED) {
    const bool permitted = option_value<uint8_t>(value, size) != 0;
    require_unstarted("FI_OPT_SHARED_MEMORY_PERMITTED");
    permit_shared_memory(permitted);
    return 0;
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
