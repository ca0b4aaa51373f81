#include "engine/peer.hpp"

namespace netshm {

Peer* PeerTable::resolve(fi_addr_t address) {
  if (Peer* peer = cached(address)) return peer;
  auto known = resolved_.find(address);
  if (known == resolved_.end()) {
    const auto name = av_->find(address);
    if (!name) return nullptr;
    Peer& peer = obtain(*name);
    // A stranger here means that the address vector is changing. A shared one does so unannounced.
    if (peer.stranger() || av_->shared()) return &peer;
    known = resolved_.emplace(address, &peer).first;
  }
  recent_[slot_of(address)] = {address, known->second};
  return known->second;
}

Peer* PeerTable::find(const ContextAddress& name) {
  const auto found = peers_.find(name);
  return found == peers_.end() ? nullptr : &found->second;
}

Peer& PeerTable::obtain(const ContextAddress& name) {
  if (Peer* peer = find(name)) return *peer;
  Peer& peer = peers_.emplace(name, Peer{name, av_->names_of(name.address)}).first->second;
  contexts_ = std::max<uint8_t>(contexts_, name.context + 1);
  strangers_ += peer.stranger();
  return peer;
}

void PeerTable::release_if_unused(Peer& peer) {
  if (!peer.stranger() || !peer.sessions.empty() || peer.unexpected > 0) return;
  --strangers_;
  peers_.erase(peers_.find(peer.name));
}

bool PeerTable::refresh(Peer& peer) {
  const AddressVector::Names names = av_->names_of(peer.name.address);
  if (names.index == peer.names.index && names.source == peer.names.source) return false;
  if (!peer.stranger()) {
    const fi_addr_t address = av_->with_context(peer.names.index, peer.name.context);
    resolved_.erase(address);
    recent_[slot_of(address)] = {};
  }
  strangers_ -= peer.stranger();
  peer.names = names;
  strangers_ += peer.stranger();
  return true;
}

std::string PeerTable::name_of(const Peer& peer) const {
  const std::string address = av_->format().to_text(peer.name.address);
  return peer.name.context == 0 ? address : text("{} context {}", address, peer.name.context);
}

Failure PeerTable::failure_of(const Peer& peer, int error, std::string_view cause) const noexcept {
  try {
    return {error, text("peer {}: {}", name_of(peer), cause)};
  } catch (const std::exception&) {
    return {error, cause};
  }
}

}  // namespace netshm
