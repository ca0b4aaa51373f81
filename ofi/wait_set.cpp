#include "ofi/wait_set.hpp"

namespace netshm {
namespace {

/// Waitable checks the rest, so this may still be no value of its type.
const fi_wait_obj& wait_set_kind(const fi_wait_attr& attr) {
  allow_flags(attr.flags, 0, "fi_wait_open");
  const auto kind = load<unsigned>(&attr.wait_obj);
  if (kind == FI_WAIT_NONE || kind == FI_WAIT_SET) fail(FI_EINVAL, "fi_wait_open: no wait object");
  return attr.wait_obj;
}

}  // namespace

fi_ops_wait WaitSet::wait_ops = {.size = sizeof(fi_ops_wait),
                                 .wait = entry<&WaitSet::wait, CallKind::blocking>};

WaitSet::WaitSet(Object& fabric, const fi_wait_attr& attr)
    : AbstractWaitSet(FI_CLASS_WAIT, nullptr, &fabric, wait_set_kind(attr), nullptr, nullptr) {
  ops = &wait_ops;
}

int WaitSet::wait(int timeout) {
  bool news = false;  // has_news() reports a change only once
  const auto done = [&] { return news = news || has_news(Asker::wait); };
  return wait_until(timeout, BlockingCall::OnSignal::goes_on, done) ? 0 : -FI_ETIMEDOUT;
}

}  // namespace netshm
