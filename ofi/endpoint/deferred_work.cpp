#include "ofi/endpoint/deferred_work.hpp"

#include "ofi/endpoint/atomic_calls.hpp"
#include "ofi/endpoint/calls.hpp"

namespace netshm {
namespace {

/// A request with copies of its arrays, and of its data if that was injected.
class StoredRequest {
 public:
  explicit StoredRequest(const Request& request)
      : request_(request),
        data_(request.data.begin(), request.data.end()),
        result_(request.result.begin(), request.result.end()),
        compare_(request.compare.begin(), request.compare.end()),
        remote_(request.remote.begin(), request.remote.end()) {
    if (request.completion.flags & FI_INJECT) {
      const IoList source(request.data);
      injected_.resize(source.size());
      source.gather(injected_.data());
      data_ = {{injected_.data(), injected_.size()}};
    }
    request_.data = data_;
    request_.result = result_;
    request_.compare = compare_;
    request_.remote = remote_;
  }

  const Request& get() const { return request_; }

 private:
  Request request_;
  std::vector<iovec> data_, result_, compare_;
  std::vector<fi_rma_iov> remote_;
  std::vector<std::byte> injected_;
};

Triggers::Work work_for(EndpointHandle& endpoint, const Request& request, const void* context) {
  const auto stored = std::make_shared<StoredRequest>(request);
  const auto start = [&endpoint, stored] {
    const int result = guarded<int>([&] { return endpoint.start(stored->get()); });
    if (result != 0 && result != -FI_EAGAIN) {
      endpoint.abandon(stored->get(), Failure(-result, "the triggered operation could not start"));
    }
    return result != -FI_EAGAIN;
  };
  const auto cancelled = [&endpoint, stored] {
    endpoint.abandon(stored->get(), Failure(FI_ECANCELED, "the operation was cancelled"));
  };
  return {&endpoint, context, false, start, cancelled};
}

Counter& counter_of(const Domain& domain, const fid_cntr* handle) {
  auto* counter = object_behind<Counter>(handle);
  if (!counter || &counter->domain() != &domain) fail(FI_EINVAL, "not a counter of this domain");
  return *counter;
}

EndpointHandle& endpoint_of(const Domain& domain, const fid_ep* handle) {
  auto* endpoint = object_behind<EndpointHandle>(handle);
  if (!endpoint || &endpoint->domain() != &domain)
    fail(FI_EINVAL, "not an endpoint of this domain");
  return *endpoint;
}

/// Deferred work counts on its own completion counter, and on none of the endpoint's.
Triggers::Work transfer_work(Domain& domain, const fi_deferred_work& work, const fid_ep* handle,
                             Request request) {
  EndpointHandle& endpoint = endpoint_of(domain, handle);
  endpoint.check(request);
  request.completion.listener = &null_listener;
  if (work.completion_cntr) request.completion.listener = &counter_of(domain, work.completion_cntr);
  return work_for(endpoint, request, &work);
}

template <class Op>
Triggers::Work atomic_work(Domain& domain, const fi_deferred_work& work, atomics::Family family,
                           const Op& op, const fi_msg_fetch& fetch, const fi_msg_compare& compare) {
  return transfer_work(domain, work, op.ep,
                       AtomicRequest(family, op.msg, fetch, compare, user_flags(op.flags)).get());
}

Triggers::Work counter_work(Domain& domain, const fi_deferred_work& work) {
  if (work.completion_cntr) fail(FI_EINVAL, "a counter operation has no completion counter");
  const Use counter(&counter_of(domain, work.op.cntr->cntr));
  return {nullptr, &work, true,
          [counter, value = work.op.cntr->value, adds = work.op_type == FI_OP_CNTR_ADD] {
            counter->change(&Counter::Values::successes, value, adds);
            return true;
          }};
}

Triggers::Work deferred(Domain& domain, const fi_deferred_work& work) {
  using atomics::Family;
  const auto& op = work.op;
  required(op.msg, "op");
  const auto type = load<unsigned>(&work.op_type);
  switch (type) {
    case FI_OP_RECV:
    case FI_OP_SEND:
      return transfer_work(domain, work, op.msg->ep,
                           request_of(op.msg->msg, type == FI_OP_RECV, op.msg->flags));
    case FI_OP_TRECV:
    case FI_OP_TSEND:
      return transfer_work(domain, work, op.tagged->ep,
                           request_of(op.tagged->msg, type == FI_OP_TRECV, op.tagged->flags));
    case FI_OP_READ:
    case FI_OP_WRITE:
      return transfer_work(
          domain, work, op.rma->ep,
          request_of(op.rma->msg, type == FI_OP_READ ? Kind::read : Kind::write, op.rma->flags));
    case FI_OP_ATOMIC: return atomic_work(domain, work, Family::plain, *op.atomic, {}, {});
    case FI_OP_FETCH_ATOMIC:
      return atomic_work(domain, work, Family::fetching, *op.fetch_atomic, op.fetch_atomic->fetch,
                         {});
    case FI_OP_COMPARE_ATOMIC:
      return atomic_work(domain, work, Family::comparing, *op.compare_atomic,
                         op.compare_atomic->fetch, op.compare_atomic->compare);
    case FI_OP_CNTR_SET:
    case FI_OP_CNTR_ADD: return counter_work(domain, work);
    default: fail(FI_ENOSYS, "deferred work of the unknown type {}", type);
  }
}

}  // namespace

int await_trigger(EndpointHandle& endpoint, const Request& request) {
  if (!(endpoint.caps() & FI_TRIGGER)) fail(FI_EOPNOTSUPP, "this endpoint lacks FI_TRIGGER");
  const auto& context =
      required(static_cast<fi_triggered_context*>(request.completion.context), "context");
  if (load<unsigned>(&context.event_type) != FI_TRIGGER_THRESHOLD) {
    fail(FI_ENOSYS, "the only trigger is FI_TRIGGER_THRESHOLD");
  }
  const fi_trigger_threshold& trigger = context.trigger.threshold;
  return endpoint.domain().triggers().add(counter_of(endpoint.domain(), trigger.cntr),
                                          trigger.threshold, work_for(endpoint, request, &context));
}

int control_deferred_work(Domain& domain, int command, void* argument) {
  const auto* work = static_cast<const fi_deferred_work*>(argument);
  if (command == FI_QUEUE_WORK) {
    Counter& counter = counter_of(domain, required(work, "work").triggering_cntr);
    Triggers::Work queued = deferred(domain, *work);
    queued.counts_errors = true;
    return domain.triggers().add(counter, work->threshold, std::move(queued));
  }
  if (command == FI_CANCEL_WORK) {
    return domain.triggers().cancel(&required(work, "work")) ? 0 : -FI_ENOENT;
  }
  const fid_cntr* only = work ? work->triggering_cntr : nullptr;
  // Triggered calls, which do not count errors, are not the deferred queue's to flush.
  domain.triggers().remove_if([only](const auto& queued, const Counter& counter) {
    return queued.counts_errors && (!only || only == &counter);
  });
  return 0;
}

}  // namespace netshm
