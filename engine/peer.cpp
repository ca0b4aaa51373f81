#include "engine/peer.hpp"

namespace netshm {

std::string Peer::to_text() const {
  const std::string address = format->to_text(name.address);
  return name.context == 0 ? address : text("{} context {}", address, name.context);
}

Failure Peer::failure(int error, std::string_view cause) const noexcept {
  try {
    return {error, text("peer {}: {}", to_text(), cause)};
  } catch (const std::exception&) {
    return {error, cause};
  }
}

void PeerTable::use(AddressVector& av) {
  av_ = &av;
  index_mask_ = av.index_of(UINT64_MAX);
  context_shift_ = std::min(std::countr_one(index_mask_), 63);
}

Peer* PeerTable::resolve(fi_addr_t address) {
  if (Peer* peer = cached(address)) return peer;
  const auto name = av_->find(address);
  if (!name) return nullptr;
  // obtain() would ask the vector for the index, which for a shared vector is a system call.
  const fi_addr_t index = av_->index_of(address);
  Peer* const found = find(*name, index);
  Peer& peer = found ? *found : obtain(*name);
  // If the peer has another index, the vector is in the middle of a change. A shared vector changes
  // without telling us, so its answers are never kept.
  if (peer.names.index == index && !av_->shared()) slot_for(index, name->context) = &peer;
  return &peer;
}

Peer*& PeerTable::slot_for(size_t index, size_t context) {
  if (context > 0 && context >= by_context_.size()) by_context_.resize(context + 1);
  std::vector<Peer*>& row = context == 0 ? by_index_ : by_context_[context];
  if (index >= row.size()) row.resize(index + 1);
  return row[index];
}

/// The peer that has this name's entry of the address vector, or if `index` is none, that stranger.
Peer* PeerTable::find(const ContextAddress& name, fi_addr_t index) {
  Peer* found = nullptr;
  for_each_at(name, [&](Peer& peer) {
    // A peer with another token may still share the entry. The vector is asked, as it may have
    // changed since the peer was last refreshed.
    if (peer.name.address.token() != name.address.token() &&
        (index == FI_ADDR_NOTAVAIL || av_->names_of(peer.name.address).index != index)) {
      return;
    }
    // An entry without a token fits every endpoint that has had the port, and means the latest.
    if (!found || peer.known_since > found->known_since) found = &peer;
  });
  return found;
}

Peer& PeerTable::obtain(const ContextAddress& name) {
  const AddressVector::Names names = av_->names_of(name.address);
  if (Peer* peer = find(name, names.index)) return *peer;
  Peer& peer = peers_.emplace(name, Peer{name, names, &av_->format()})->second;
  contexts_ = std::max<uint8_t>(contexts_, name.context + 1);
  strangers_ += peer.stranger();
  return peer;
}

ContextAddress PeerTable::listed_name(const Peer& peer) const {
  const auto entry = peer.stranger() ? std::nullopt : av_->find(peer.names.index);
  const bool is_its_entry = entry && entry->address.may_be(peer.name.address);
  return is_its_entry ? ContextAddress{entry->address, peer.name.context} : peer.name;
}

void PeerTable::release_if_unused(Peer& peer) {
  if (!peer.stranger() || !peer.sessions.empty() || peer.unexpected > 0) return;
  --strangers_;
  auto place = peers_.find(peer.name);
  while (&place->second != &peer) ++place;
  peers_.erase(place);
}

void PeerTable::forget_resolution(const Peer& peer) {
  if (!peer.stranger() && cached(av_->with_context(peer.names.index, peer.name.context)))
    slot_for(peer.names.index, peer.name.context) = nullptr;
}

bool PeerTable::refresh(Peer& peer) {
  const AddressVector::Names names = av_->names_of(peer.name.address);
  if (names.index == peer.names.index && names.source == peer.names.source) return false;
  forget_resolution(peer);
  strangers_ -= peer.stranger();
  peer.names = names;
  strangers_ += peer.stranger();
  forget_resolution(peer);  // its new entry may have led to an earlier holder of its port
  return true;
}

}  // namespace netshm
