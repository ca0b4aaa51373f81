// fi_trigger(3): from deferred work requests to a domain's Triggers.
#include "ofi/endpoint/calls.hpp"

namespace netshm {
namespace {

/// Deferred work counts on its own completion counter, and on none of the endpoint's.
Triggers::Work transfer_work(Domain& domain, const fi_deferred_work& work, const fid_ep* handle,
                             Request request, const Descriptors& descs) {
  auto& endpoint = domain.own<EndpointHandle>(handle, "an endpoint");
  endpoint.check(request);
  Counter* counter =
      work.completion_cntr ? &domain.own<Counter>(work.completion_cntr, "a counter") : nullptr;
  request.completion.listener = &null_listener;
  if (counter) {
    counter->follow_domain();
    request.completion.listener = &counter->as_listener(request.completion.flags & FI_MULTI_RECV);
  }
  endpoint.locate(request, descs);
  Triggers::Work queued = endpoint.work_for(request, &work);
  queued.reports_to = counter;
  return queued;
}

template <class Op>
Triggers::Work message_work(Domain& domain, const fi_deferred_work& work, const Op& op, Kind kind,
                            bool receives) {
  return transfer_work(domain, work, op.ep,
                       request_of(as_tagged(op.msg), kind, receives, user_flags(op.flags)),
                       {op.msg.desc});
}

template <class Op>
Triggers::Work atomic_work(Domain& domain, const fi_deferred_work& work, atomics::Family family,
                           const Op& op, const fi_msg_fetch& fetch, const fi_msg_compare& compare) {
  return transfer_work(domain, work, op.ep,
                       AtomicRequest(family, op.msg, fetch, compare, user_flags(op.flags)).get(),
                       {op.msg.desc, fetch.desc, compare.desc});
}

Triggers::Work counter_work(Domain& domain, const fi_deferred_work& work) {
  if (work.completion_cntr) fail(FI_EINVAL, "a counter operation has no completion counter");
  const Use<Counter> counter = &domain.own<Counter>(work.op.cntr->cntr, "a counter");
  counter->follow_domain();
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
    case FI_OP_SEND: return message_work(domain, work, *op.msg, Kind::message, type == FI_OP_RECV);
    case FI_OP_TRECV:
    case FI_OP_TSEND:
      return message_work(domain, work, *op.tagged, Kind::tagged, type == FI_OP_TRECV);
    case FI_OP_READ:
    case FI_OP_WRITE:
      return transfer_work(domain, work, op.rma->ep,
                           request_of(op.rma->msg, type == FI_OP_READ ? Kind::read : Kind::write,
                                      user_flags(op.rma->flags)),
                           {op.rma->msg.desc});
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

int control_deferred_work(Domain& domain, int command, void* argument) {
  const auto* work = static_cast<const fi_deferred_work*>(argument);
  if (command == FI_QUEUE_WORK) {
    Counter& counter = domain.own<Counter>(required(work, "work").triggering_cntr, "a counter");
    Triggers::Work queued = deferred(domain, *work);
    queued.counts_errors = true;
    domain.tie_to_process();
    return domain.triggers().add(counter, work->threshold, std::move(queued));
  }
  if (command == FI_CANCEL_WORK) {
    return domain.triggers().cancel(&required(work, "work")) ? 0 : -FI_ENOENT;
  }
  const fid_cntr* only = work ? work->triggering_cntr : nullptr;
  // FI_FLUSH_WORK spares calls made with FI_TRIGGER, which are the work that counts no errors.
  domain.triggers().remove_if([only](const auto& queued, const Counter& counter) {
    return queued.counts_errors && (!only || only == &counter);
  });
  return 0;
}

}  // namespace netshm
