#include "peer_api/foreign/adapter.hpp"

#include "core/base/c_boundary.hpp"
#include "peer_api/foreign/abi.hpp"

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

class OwnersCq final : public CompletionOwner {
 public:
  explicit OwnersCq(Cq& cq) : cq_(cq) {}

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

/// Matches through the owner's fid_peer_srx. This object is also that context's table of peer
/// operations, so a callback finds it from entry->srx->peer_ops.
class OwnersSrx final : public ReceiveOwner, SrxPeerOps {
 public:
  OwnersSrx(Srx& srx, const hmem::Locator& locator)
      : SrxPeerOps{sizeof(SrxPeerOps), {on_start, on_start}, {on_discard, on_discard}},
        srx_(srx),
        locator_(locator) {
    required(srx.owner_ops, "owner_ops");
  }

  void attach(Holder& holder) override {
    holder_ = &holder;
    srx_.peer_ops = this;
  }

  Entry match(const Message& message) override {
    MatchAttr attr{message.source, message.size, message.tag};
    RxEntry* found = nullptr;
    const int result = srx_.owner_ops->get[message.tagged](&srx_, &attr, &found);
    if (result != 0 && result != -FI_ENOENT) throw std::bad_alloc();
    found->srx = &srx_;  // lnx leaves it unset
    return result == 0 ? receive_in(*found) : Entry{found};
  }

  void keep(void* handle, const Message& message, void* held) override {
    auto& entry = *static_cast<RxEntry*>(handle);
    entry.peer_context = held;
    if (message.cq_data) {  // for FI_PEEK, which the owner answers by itself
      entry.flags |= FI_REMOTE_CQ_DATA;
      entry.cq_data = *message.cq_data;
    }
    srx_.owner_ops->queue[message.tagged](&entry);
  }

  void give_back(void* entry) override { srx_.owner_ops->free_entry(static_cast<RxEntry*>(entry)); }
  void sources_changed() override { srx_.owner_ops->for_each_unknown_source(&srx_, source_of); }

 private:
  /// FI_MULTI_RECV is not passed on: the owner cuts up such a buffer, and reports its release.
  Entry receive_in(RxEntry& entry) const {
    const std::span<const iovec> buffers(entry.buffers, std::min(entry.count, limits::kIovecs));
    return {&entry,
            true,
            buffers,
            entry.context,
            entry.flags & FI_COMPLETION,
            locator_.of(buffers, entry.descriptors)};
  }
  static OwnersSrx& of(const RxEntry& entry) {
    return *static_cast<OwnersSrx*>(entry.srx->peer_ops);
  }
  static Holder& holder_of(const RxEntry& entry) { return *of(entry).holder_; }

  static int on_start(RxEntry* entry) noexcept {
    return guarded<int>([&] {
      holder_of(*entry).start(entry->peer_context, of(*entry).receive_in(*entry));
      return 0;
    });
  }
  /// The owner frees a discarded entry itself.
  static int on_discard(RxEntry* entry) noexcept {
    return guarded<int>([&] {
      holder_of(*entry).discard(entry->peer_context);
      return 0;
    });
  }
  static fi_addr_t source_of(RxEntry* entry) noexcept {
    // lnx also asks about the entries of its other peers.
    const Srx* srx = entry->srx;
    const bool ours = srx && srx->peer_ops && *srx->peer_ops->start == on_start;
    return ours ? holder_of(*entry).source_of(entry->peer_context) : entry->source;
  }

  Srx& srx_;
  const hmem::Locator& locator_;
  Holder* holder_ = nullptr;
};

}  // namespace

std::unique_ptr<CompletionOwner> cq_owner(void* context) {
  return std::make_unique<OwnersCq>(lent_in<Cq>(context));
}

std::function<void(bool succeeded)> counter_owner(void* context) {
  Cntr* counter = &lent_in<Cntr>(context);
  return [counter](bool succeeded) {
    (succeeded ? counter->ops->count : counter->ops->count_error)(counter);
  };
}

std::unique_ptr<ReceiveOwner> receive_owner(void* context, const hmem::Locator& locator) {
  return std::make_unique<OwnersSrx>(lent_in<Srx>(context), locator);
}

}  // namespace netshm::foreign
