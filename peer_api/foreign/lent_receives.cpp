// The owner's shared receive context, in the place of our own matching.
#include "peer_api/foreign/lent_receives.hpp"

#include "core/object.hpp"
#include "engine/matchmaker.hpp"

namespace netshm::foreign {
namespace {

size_t table_index(Kind kind) { return kind == Kind::tagged ? 1 : 0; }

Unexpected& message_of(const RxEntry& entry) {
  return *static_cast<Unexpected*>(entry.peer_context);
}

}  // namespace

LentReceives::LentReceives(Srx& srx)
    : SrxPeerOps{sizeof(SrxPeerOps), {on_start, on_start}, {on_discard, on_discard}}, srx_(srx) {
  required(srx.owner_ops, "owner_ops");
  srx.peer_ops = this;
  queue.owner = this;
}

Receive* LentReceives::match(const Frame& frame, size_t size, const Peer& sender, void*& entry) {
  if (frame.kind != Kind::message && frame.kind != Kind::tagged) return nullptr;
  queue.reserve();  // a receive that the owner has given out cannot be given back
  MatchAttr attr{sender.names.source, size, frame.tag};
  RxEntry* found = nullptr;
  const int result = srx_.owner_ops->get[table_index(frame.kind)](&srx_, &attr, &found);
  // The owner has no room for another entry. The message stays where it is, for a later poll.
  if (result != 0 && result != -FI_ENOENT) throw std::bad_alloc();
  found->srx = &srx_;  // lnx leaves it unset
  if (result == 0) return &receive_for(frame.kind, *found);
  entry = found;
  return nullptr;
}

Receive& LentReceives::receive_for(Kind kind, RxEntry& entry) {
  // The owner cuts a multi-receive buffer up, and reports its release when the last entry is freed.
  Receive& receive = queue.make(kind, {entry.buffers, std::min(entry.count, limits::kIovecs)},
                                {entry.context, entry.flags & FI_COMPLETION});
  receive.owner_entry = &entry;
  return receive;
}

void LentReceives::keep(Unexpected& message) {
  auto& entry = *static_cast<RxEntry*>(message.claim);
  entry.peer_context = &message;
  if (message.frame.flags & Frame::kCqData) {  // for FI_PEEK, which the owner answers by itself
    entry.flags |= FI_REMOTE_CQ_DATA;
    entry.cq_data = message.frame.data;
  }
  srx_.owner_ops->queue[table_index(message.frame.kind)](&entry);
}

void LentReceives::give_back(void* entry) {
  srx_.owner_ops->free_entry(static_cast<RxEntry*>(entry));
}

void LentReceives::sources_changed() { srx_.owner_ops->for_each_unknown_source(&srx_, source_of); }

// Called back from sources_changed(), so with the lock held.
fi_addr_t LentReceives::source_of(RxEntry* entry) noexcept {
  // lnx also asks about the entries of its other peers.
  const bool ours = entry->srx && entry->srx->peer_ops && *entry->srx->peer_ops->start == on_start;
  return ours ? message_of(*entry).peer->names.source : entry->source;
}

LentReceives& LentReceives::behind(const RxEntry& entry) {
  return *static_cast<LentReceives*>(entry.srx->peer_ops);
}

int LentReceives::on_start(RxEntry* entry) noexcept {
  return guarded<int>([&] {
    LentReceives& self = behind(*entry);
    const Lock::Guard guard(self.queue.lock);
    if (!self.queue.owner) fail(FI_EOPBADSTATE, "this message was dropped with its endpoint");
    Unexpected& message = message_of(*entry);
    message.owner->reserve();
    message.owner->deliver(message, self.receive_for(message.frame.kind, *entry));
    return 0;
  });
}

// The owner frees a discarded entry itself.
int LentReceives::on_discard(RxEntry* entry) noexcept {
  return guarded<int>([&] {
    LentReceives& self = behind(*entry);
    const Lock::Guard guard(self.queue.lock);
    if (self.queue.owner) message_of(*entry).owner->discard(message_of(*entry));
    return 0;
  });
}

}  // namespace netshm::foreign
