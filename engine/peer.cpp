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

Peer* PeerTable::resolve(fi_addr_t address) {
  if (Peer* peer = cached(address)) return peer;
  auto known = resolved_.find(address);
  if (known == resolved_.end()) {
    const auto name = av_->find(address);
    if (!name) return nullptr;
    // Each question to a shared vector is a system call, and the index is known here.
    Peer* const found = find(*name, av_->index_of(address));
    Peer& peer = found ? *found : obtain(*name);
    // Another index here means that the address vector is changing. A shared one does so
    // unannounced.
    if (peer.names.index != av_->index_of(address) || av_->shared()) return &peer;
    known = resolved_.emplace(address, &peer).first;
  }
  recent_[slot_of(address)] = {address, known->second};
  return known->second;
}

/// The peer that has this name's entry of the address vector, or if `index` is none, that stranger.
Peer* PeerTable::find(const ContextAddress& name, fi_addr_t index) {
  Peer* found = nullptr;
  for_each_at(name, [&](Peer& peer) {
    // With another token it may still share the entry. The vector is asked, as it may have changed
    // since the peer was last refreshed.
    if (peer.name.address.token() != name.address.token() &&
        (index == FI_ADDR_NOTAVAIL || av_->names_of(peer.name.address).index != index)) {
      return;
    }
    // An entry without a token covers all who have had the port, and leads to the latest.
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
  if (peer.stranger()) return;
  const fi_addr_t address = av_->with_context(peer.names.index, peer.name.context);
  resolved_.erase(address);
  recent_[slot_of(address)] = {};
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
