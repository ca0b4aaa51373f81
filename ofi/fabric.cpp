#include "ofi/fabric.hpp"

#include "ofi/domain.hpp"
#include "ofi/event_queue.hpp"
#include "ofi/wait_set.hpp"

namespace netshm {

fi_ops_fabric Fabric::fabric_ops = {
    .size = sizeof(fi_ops_fabric),
    .domain = entry<&Fabric::open_domain>,
    .passive_ep = kUnsupported,
    .eq_open = entry<&Fabric::open_event_queue>,
    .wait_open = entry<&Fabric::open_wait_set>,
    .trywait = entry<&Fabric::try_waiting, CallKind::polling>,
    .domain2 = entry<&Fabric::open_domain_with>,
};

Fabric::Fabric(const Composition& composition, const char* name, void* context)
    : Fid(FI_CLASS_FABRIC, context), composition_(composition), name_(name) {
  ops = &fabric_ops;
}

int Fabric::open_domain(fi_info* info, fid_domain** out, void* context) {
  required(required(info, "info").domain_attr, "info->domain_attr");
  return hand_out<Domain>(out, *this, *info, context);
}

int Fabric::open_domain_with(fi_info* info, fid_domain** out, uint64_t flags, void* context) {
  allow_flags(flags, FI_PEER, "fi_domain2");  // a peer needs nothing of its owner's domain
  return open_domain(info, out, context);
}

int Fabric::open_event_queue(fi_eq_attr* attr, fid_eq** out, void* context) {
  return hand_out<EventQueue>(out, *this, or_defaults(attr), context);
}

int Fabric::open_wait_set(fi_wait_attr* attr, fid_wait** out) {
  return hand_out<WaitSet>(out, *this, required(attr, "attr"));
}

int Fabric::try_waiting(struct fid** handles, int count) {
  if (count < 0) fail(FI_EINVAL, "fi_trywait: a negative count");
  if (count > 0) required(handles, "fids");
  return try_wait({handles, static_cast<size_t>(count)});
}

}  // namespace netshm
