#include "ofi/endpoint/handle.hpp"

#include <climits>

#include "ofi/endpoint/options.hpp"
#include "ofi/endpoint/stored_request.hpp"

namespace netshm {

static bool names_transmit_side(uint64_t flags) {
  if (!(flags & FI_TRANSMIT) == !(flags & FI_RECV))
    fail(FI_EINVAL, "give either FI_TRANSMIT or FI_RECV");
  return flags & FI_TRANSMIT;
}

/// The same endpoint with other default flags.
class EndpointHandle::Alias final : public EndpointHandle {
 public:
  Alias(EndpointHandle& original, uint64_t flags)
      : EndpointHandle(original.fid.fclass, original.domain(), original.caps_,
                       original.fid.context),
        original_(&original) {
    core_ = original.core_;
    contexts_ = original.contexts_;
    tx_flags_ = original.tx_flags_;
    rx_flags_ = original.rx_flags_;
    change_default_flags(flags);
    set_routes(original.routes_);
    original.aliases_.push_back(this);
  }
  ~Alias() override {
    drop_triggered_work();
    const std::lock_guard guard(original_->aliases_mutex_);
    std::erase(original_->aliases_, this);
  }
  int bind(struct fid* other, uint64_t flags) override { return original_->bind(other, flags); }

 private:
  void enable() override { original_->enable(); }
  AddressVector* source_av() const override { return original_->source_av(); }
  std::vector<ReceiveQueue*> receive_queues() const override { return original_->receive_queues(); }

  Use<EndpointHandle> original_;
};

fi_ops_ep EndpointHandle::endpoint_ops = {
    .size = sizeof(fi_ops_ep),
    .cancel = entry<&EndpointHandle::cancel>,
    .getopt = entry<&EndpointHandle::get_option>,
    .setopt = entry<&EndpointHandle::set_option>,
    .tx_ctx = entry<&EndpointHandle::open_tx_context>,
    .rx_ctx = entry<&EndpointHandle::open_rx_context>,
    .rx_size_left = entry<&EndpointHandle::rx_size_left>,
    .tx_size_left = entry<&EndpointHandle::tx_size_left>,
};

fi_ops_cm EndpointHandle::cm_ops = {
    .size = sizeof(fi_ops_cm),
    .setname = entry<&EndpointHandle::set_name>,
    .getname = entry<&EndpointHandle::get_name>,
    .getpeer = kUnsupported,
    .connect = kUnsupported,
    .listen = kUnsupported,
    .accept = kUnsupported,
    .reject = kUnsupported,
    .shutdown = kUnsupported,
    .join = entry<&EndpointHandle::join>,
};

EndpointHandle::EndpointHandle(size_t fid_class, Domain& domain, uint64_t caps, void* context)
    : Fid(fid_class, context, &domain), caps_(caps), domain_(domain) {
  ops = &endpoint_ops;
  cm = &cm_ops;
  domain.locator().settle();
  const bool devices = domain.locator().meets_devices();
  msg = &message_ops[devices];
  tagged = &tagged_ops[devices];
  rma = &rma_ops[devices];
  atomic = &atomic_ops;
  const CollectiveCalls* calls = domain.composition().collectives;
  collective = calls ? calls->operations : &no_collectives;
}

void EndpointHandle::drop_triggered_work() {
  domain_.triggers().remove_if(
      [this](const auto& work, const Counter&) { return work.owner == this; });
}

void EndpointHandle::set_routes(const Routes& routes) {
  const std::lock_guard guard(aliases_mutex_);
  routes_ = routes;
  for (const Kind kind : {Kind::message, Kind::tagged}) {
    FastPath& fast = fast_paths_[kind == Kind::tagged];
    fast.receive = routes.receiving_context != nullptr;
    fast.directed =
        caps_ & (FI_DIRECTED_RECV | (kind == Kind::tagged ? FI_TAGGED_DIRECTED_RECV : 0));
    if (!routes.transmit) continue;
    fast.send = std::min(core_->max_size(kind), kLongestPayload) + 1;
    fast.inject = std::min(core_->inject_size(kind) + 1, fast.send);
  }
  longest_short_access_ = routes.transmit
                              ? std::min({core_->max_size(Kind::write),
                                          core_->inject_size(Kind::write), kLongestInlineRma})
                              : 0;
  limit_plain_receives();
  for (EndpointHandle* alias : aliases_) alias->set_routes(routes);
}

void EndpointHandle::limit_plain_receives() {
  for (const Kind kind : {Kind::message, Kind::tagged}) {
    FastPath& fast = fast_paths_[kind == Kind::tagged];
    const bool plain = fast.receive && !(rx_flags(kind) & ~FI_COMPLETION);
    fast.plain_receive = plain ? kLongestUnpinned + 1 : 0;
  }
}

void EndpointHandle::set_default_flags(const fi_tx_attr* tx, const fi_rx_attr* rx) {
  if (tx) change_default_flags(tx->op_flags | FI_TRANSMIT);
  if (rx) change_default_flags(rx->op_flags | FI_RECV);
}

void EndpointHandle::change_default_flags(uint64_t flags) {
  const bool transmit = names_transmit_side(flags);
  flags &= ~(FI_TRANSMIT | FI_RECV);
  allow_flags(flags,
              transmit ? kDefaultTxFlags | FI_TRIGGER | FI_FENCE : kDefaultRxFlags | FI_TRIGGER,
              "default operation flags");
  (transmit ? tx_flags_ : rx_flags_) = flags;
  limit_plain_receives();
}

void EndpointHandle::check(Request& request) const {
  if (request.receives ? !routes_.receive : !routes_.transmit) {
    fail(FI_EOPBADSTATE, "this endpoint is not enabled for {}",
         request.receives ? "receiving" : "sending");
  }
  if (request.receives) return check_receive(request);
  check_transmit(request, core_->max_size(request.kind), core_->inject_size(request.kind));
}

fi_addr_t EndpointHandle::source_of(const Request& request) const {
  // A claim is matched by its context alone, and Open MPI passes any address with it.
  const bool claims = (request.completion.flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
  if (request.address == FI_ADDR_UNSPEC || !fast_paths_[request.kind == Kind::tagged].directed ||
      claims)
    return FI_ADDR_UNSPEC;
  AddressVector* av = source_av();
  if (!av) return request.address;
  Context* ctx = routes_.receiving_context;
  if (ctx ? !ctx->peers().resolve(request.address) : !av->find(request.address)) {
    fail(FI_EINVAL, "the address {:#x} is not in the address vector", request.address);
  }
  return av->index_of(request.address);
}

int EndpointHandle::start(const Request& request) {
  if (!request.receives) return routes_.transmit->submit(request);
  const uint64_t flags = request.completion.flags;
  if (flags & FI_PEEK && routes_.receiving_context) routes_.receiving_context->progress();
  ReceiveQueue& queue = *routes_.receive;
  const Lock::Guard guard(queue.lock);
  const fi_addr_t source = source_of(request);
  if (flags & kPeekFlags) return queue.peek(request, source);
  return queue.post(request.kind, {source, request.tag, request.ignore}, request.completion,
                    IoList(request.data, request.data_places),
                    source == FI_ADDR_UNSPEC ? Time{} : Clock::now());
}

void EndpointHandle::locate(Request& request, const Descriptors& descs) const {
  const bool reads = request.kind == Kind::read;
  if (const hmem::Locator& locator = domain_.locator(); locator.meets_devices()) {
    request.data_places = locator.of(request.data, descs.local);
    request.result_places = locator.of(request.result, reads ? descs.local : descs.result);
    request.compare_places = locator.of(request.compare, descs.compare);
  }
  if (request.receives)
    request.data_places.region = PinnedRegion::named_by(descs.local, request.data.size());
  if (reads)
    request.result_places.region = PinnedRegion::named_by(descs.local, request.result.size());
}

ssize_t EndpointHandle::submit(Request request, const Descriptors& descs) {
  locate(request, descs);
  return submit_located(request);
}

ssize_t EndpointHandle::submit_located(Request& request) {
  check(request);
  const int result =
      request.completion.flags & FI_TRIGGER ? await_trigger(request) : start(request);
  if (result == -FI_EAGAIN) note_refusal();
  return result;
}

Triggers::Work EndpointHandle::work_for(const Request& request, const void* context) {
  const auto stored = std::make_shared<StoredRequest>(request);
  const auto try_start = [this, stored] {
    const int result = guarded<int>([&] { return start(stored->get()); });
    if (result != 0 && result != -FI_EAGAIN) {
      abandon(stored->get(), Failure(-result, "the triggered operation could not start"));
    }
    return result != -FI_EAGAIN;
  };
  const auto cancelled = [this, stored] {
    abandon(stored->get(), Failure(FI_ECANCELED, "the operation was cancelled"));
  };
  return {this, context, false, try_start, cancelled};
}

int EndpointHandle::await_trigger(const Request& request) {
  if (!(caps() & FI_TRIGGER)) fail(FI_EOPNOTSUPP, "this endpoint lacks FI_TRIGGER");
  const auto& context =
      required(static_cast<fi_triggered_context*>(request.completion.context), "context");
  if (load<unsigned>(&context.event_type) != FI_TRIGGER_THRESHOLD) {
    fail(FI_ENOSYS, "the only trigger is FI_TRIGGER_THRESHOLD");
  }
  const fi_trigger_threshold& trigger = context.trigger.threshold;
  return domain().triggers().add(domain().own<Counter>(trigger.cntr, "a counter"),
                                 trigger.threshold, work_for(request, &context));
}

void EndpointHandle::note_refusal() {
  const Context* ctx = routes_.transmit ? routes_.transmit : routes_.receiving_context;
  if (ctx && ctx->has_foreign_owner()) return;  // an owner holds its lock, so we must not yield
  refusals_.note([ctx] { return ctx ? ctx->activity() : 0; });
}

[[gnu::noinline]] ssize_t EndpointHandle::submit_send(Kind kind, const void* buffer, size_t size,
                                                      fi_addr_t address, uint64_t tag,
                                                      uint64_t cq_data, void* context,
                                                      uint64_t flags) {
  const iovec whole{const_cast<void*>(buffer), size};
  Request request{kind, false, {context, flags}, address, {&whole, 1}, tag, 0, cq_data};
  return submit_located(request);
}

[[gnu::noinline]] ssize_t EndpointHandle::submit_receive(Kind kind, void* buffer, size_t size,
                                                         fi_addr_t address, uint64_t tag,
                                                         uint64_t ignore, void* context,
                                                         uint64_t flags) {
  const iovec whole{buffer, size};
  Request request{kind, true, {context, flags}, address, {&whole, 1}, tag, ignore};
  return submit_located(request);
}

void EndpointHandle::abandon(const Request& request, const Failure& failure) {
  if (!request.receives) {
    const Lock::Guard guard(routes_.transmit->lock());
    return routes_.transmit->completions().send_failed(
        request.completion, completion_flags(request.kind, !request.result.empty()), failure);
  }
  const Lock::Guard guard(routes_.receive->lock);
  if (const CompletionWriter* writer = routes_.receive->completions()) {
    writer->receive_failed(request.completion,
                           {request.completion.context, FI_RECV | message_flag(request.kind)},
                           failure);
  }
}

int EndpointHandle::control(int command, void* argument) {
  switch (command) {
    case FI_ENABLE: enable(); return 0;
    case FI_SETOPSFLAG:
      change_default_flags(required(static_cast<uint64_t*>(argument), "arg"));
      return 0;
    case FI_GETOPSFLAG: {
      uint64_t& flags = required(static_cast<uint64_t*>(argument), "arg");
      flags = names_transmit_side(flags) ? tx_flags_ : rx_flags_;
      return 0;
    }
    case FI_ALIAS: {
      const auto& alias = required(static_cast<struct fi_alias*>(argument), "arg");
      struct fid*& out = required(alias.fid, "alias_fid");
      const std::lock_guard guard(aliases_mutex_);
      out = &(new Alias(*this, alias.flags))->fid;
      return 0;
    }
    default: return Object::control(command, argument);
  }
}

ssize_t EndpointHandle::cancel(void* context) {
  if (domain_.triggers().cancel(context, this)) return 0;
  if (routes_.receive) {
    const Lock::Guard guard(routes_.receive->lock);
    if (routes_.receive->cancel(context)) return 0;
  }
  if (routes_.transmit) routes_.transmit->cancel(context);
  // It is no error if there is none: by fi_cancel(3), the operation's own completion tells the
  // outcome.
  return 0;
}

int EndpointHandle::get_option(int level, int name, void* value, size_t* size) {
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (const auto queues = receive_queues(); name == FI_OPT_MIN_MULTI_RECV && !queues.empty()) {
    const Lock::Guard guard(queues.front()->lock);
    return give_option(queues.front()->min_multi_recv, value, size);
  }
  return core_ ? core_->get_option(name, value, size) : -FI_ENOPROTOOPT;
}

int EndpointHandle::set_option(int level, int name, const void* value, size_t size) {
  // lnx passes every option to all its peers, and gives up on any refusal but -FI_ENOSYS.
  const int unknown = caps_ & FI_PEER ? -FI_ENOSYS : -FI_ENOPROTOOPT;
  if (level != FI_OPT_ENDPOINT) return unknown;
  if (name != FI_OPT_MIN_MULTI_RECV) {
    const int result = core_ ? core_->set_option(name, value, size) : -FI_ENOPROTOOPT;
    return result == -FI_ENOPROTOOPT ? unknown : result;
  }
  for (ReceiveQueue* queue : receive_queues()) {
    const Lock::Guard guard(queue->lock);
    queue->min_multi_recv = option_value<size_t>(value, size);
  }
  return 0;
}

ssize_t EndpointHandle::rx_size_left() {
  if (!routes_.receive) return -FI_EOPBADSTATE;
  const Lock::Guard guard(routes_.receive->lock);
  return static_cast<ssize_t>(std::min<size_t>(routes_.receive->room(), SSIZE_MAX));
}

ssize_t EndpointHandle::tx_size_left() {
  if (!routes_.transmit) return -FI_EOPBADSTATE;
  const Lock::Guard guard(routes_.transmit->lock());
  return static_cast<ssize_t>(routes_.transmit->send_room());
}

int EndpointHandle::get_name(void* out, size_t* size) {
  if (!core_) return -FI_ENOSYS;
  return core_->whole_address().copy_out(out, required(size, "addrlen")) ? 0 : -FI_ETOOSMALL;
}

int EndpointHandle::set_name(void* name, size_t size) {
  return core_ ? core_->set_name(name, size) : -FI_ENOSYS;
}

int EndpointHandle::join(const void* address, uint64_t flags, fid_mc** out, void* context) {
  const CollectiveCalls* calls = domain_.composition().collectives;
  if (!calls || !(flags & FI_COLLECTIVE)) return -FI_ENOSYS;  // there is no multicast
  const auto& members = required(static_cast<const fi_collective_addr*>(address), "addr");
  return calls->join(*this, members, flags & ~FI_COLLECTIVE, out, context);
}

int EndpointHandle::open_ops(const char* name, uint64_t flags, void** out, void* /*context*/) {
  const std::string_view wanted = &required(name, "name");
  const CollectiveCalls* calls = domain_.composition().collectives;
  void* table = wanted == NETSHM_OPS_STATS ? &stats_ops : nullptr;
  if (calls && wanted == calls->extension_name) table = calls->extension;
  if (!table) return -FI_ENOSYS;
  allow_flags(flags, 0, "fi_open_ops");
  required(out, "ops") = table;
  return 0;
}

}  // namespace netshm
