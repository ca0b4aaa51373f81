#include "peer_api/foreign/owner.hpp"

#include "peer_api/foreign/lent_receives.hpp"

namespace netshm::foreign {
namespace {

template <class Lent>
Lent& lent_in(void* context) {
  if (!owners_speak_our_layout()) {
    fail(FI_ENOSYS, "FI_PEER needs libfabric 2.3 or later; {}.{} has an older peer layout",
         FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
  }
  return required(required(static_cast<Context<Lent>*>(context), "context").lent, "peer object");
}

class LentQueue final : public CompletionOwner {
 public:
  explicit LentQueue(Cq& cq) : cq_(cq) {}

  void write(const Completion& entry, const Failure* failure) noexcept override {
    if (!failure) {
      cq_.ops->write(&cq_, entry.context, entry.flags, entry.size, entry.buffer, entry.data,
                     entry.tag, entry.source);
      return;
    }
    const abi::CqErrorEntry error{
        entry.context,     entry.flags,    entry.size,     entry.buffer, entry.data, entry.tag,
        failure->overflow, failure->error, failure->error, nullptr,      0,          entry.source};
    cq_.ops->write_error(&cq_, &error);
  }

 private:
  Cq& cq_;
};

}  // namespace

std::unique_ptr<CompletionOwner> cq_owner(void* context) {
  return std::make_unique<LentQueue>(lent_in<Cq>(context));
}

Counter::Owner counter_owner(void* context) {
  Cntr* counter = &lent_in<Cntr>(context);
  return [counter](bool succeeded) {
    (succeeded ? counter->ops->count : counter->ops->count_error)(counter);
  };
}

std::shared_ptr<ReceiveQueue> receive_queue(void* context) {
  const auto receives = std::make_shared<LentReceives>(lent_in<Srx>(context));
  return {receives, &receives->queue};
}

}  // namespace netshm::foreign
