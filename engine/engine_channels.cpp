// Which channel leads to a peer, and what happens when one ends.
#include "engine/engine.hpp"

namespace netshm {

// Beyond this many peers outside the address vector, the dead ones are looked for.
constexpr size_t kManyStrangers = 4096;

Channel& Engine::route_to(Peer& peer) {
  if (peer.route) [[likely]]
    return *peer.route;
  if (av_->shared()) refresh(peer);
  Channel* channel = local_ ? local_->connect(peer) : nullptr;
  if (!channel) channel = nic_->connect(peer);
  attach(*channel, peer);
  return *channel;
}

void Engine::attach(Channel& channel, Peer& peer) {
  if (!peer.route) peer.route = &channel;
  if (channel.peer) return;
  channel.peer = &peer;
  ++peer.channels;
  channels_.push_back(channel);
}

void Engine::detach(Channel& channel) {
  Peer& peer = *channel.peer;
  if (peer.route == &channel) peer.route = nullptr;
  --peer.channels;
  channel.stats.peers -= channel.open;
  channel.open = false;
  channel.pump_hook.unlink();
  channel.engine_hook.unlink();
}

void Engine::adopt(Channel& channel, const ContextAddress& name) {
  attach(channel, peers.obtain(name));
  if (peers.strangers() > kManyStrangers || av_->shared()) deputy.keep_watch();
}

void Engine::opened(Channel& channel, size_t peer_inject_size) {
  channel.stats.peers += !channel.open;
  channel.open = true;
  channel.peer->inject_size = peer_inject_size;
  channel.peer->departed = false;
  sender.schedule(channel);
}

void Engine::refused(Channel& channel, int error, const char* cause) {
  Peer& peer = *channel.peer;
  peer.detour = cause;
  Channel* detour = nullptr;
  if (nic_) {
    succeeds([&] {
      log::info("{} is not on shared memory: {}", peers.name_of(peer), cause);
      detour = nic_->connect(peer);
    });
  }
  if (!detour) return closed(channel, Fate::lost, error, cause);
  detach(channel);
  attach(*detour, peer);
  sender.reroute(channel, *detour);
}

void Engine::closed(Channel& channel, Fate fate, int error, std::string_view cause) noexcept {
  Peer& peer = *channel.peer;
  const Failure failure = blame(peer, error, cause);
  if (fate == Fate::lost || (channel.pending > 0 && !cause.empty()))
    log::warn("{}", failure.text());
  channel.express = false;
  receiver.close(channel, failure);
  matchmaker.orphan(channel, error);
  sender.close(channel, failure);
  budget.reset(channel);
  detach(channel);

  if (fate == Fate::departed) {
    peer.departed = true;
    // Directed receives look after context 0.
    if (peer.name.context != 0 && !peer.stranger()) {
      succeeds([&] { peers.obtain({peer.name.address}).departed = true; });
    }
  } else if (fate == Fate::lost && peer.channels == 0 && !peer.stranger()) {
    const fi_addr_t index = peer.names.index;
    matchmaker.queue().fail_if([index](const Receive& receive) { return receive.source == index; },
                               failure);
  }
  refused_ = true;  // so that the next progress wakes whoever waits for room
  stir();
  peers.release_if_unused(peer);
}

void Engine::outlived(const Peer& peer, Time born) {
  if (peer.stranger()) return;
  matchmaker.queue().fail_if(
      [&](const Receive& receive) {
        return receive.source == peer.names.index && receive.posted < born;
      },
      blame(peer, FI_ECONNRESET, "it has restarted, or given us up"));
}

bool Engine::restart(Channel& channel) {
  if (!Sender::replayable(channel)) return false;
  matchmaker.orphan(channel, FI_ECONNRESET);
  budget.reset(channel);
  sender.restart(channel);
  return true;
}

bool Engine::sweep() {
  if (!nic_ && !local_) return true;  // not started yet
  bool again = false;
  const bool weed = peers.strangers() > kManyStrangers;
  for (Channel& channel : channels_) {
    const bool waited_for = !channel.outbounds.empty() || !channel.inbounds.empty();
    if (waited_for || (weed && channel.peer->stranger())) channel.probe();
    again |= waited_for && !channel.instant;
  }
  if (av_->shared()) {
    peers.for_each([this](Peer& peer) { refresh(peer); });
    again |= peers.strangers() > 0;
  }

  const auto sources = matchmaker.queue().awaited_sources();
  if (!sources) return again;
  for (const fi_addr_t source : *sources) {
    Peer* peer = peers.resolve(source);
    if (!peer) continue;
    if (!peer->departed) {
      route_to(*peer).probe();
      continue;
    }
    // An application may expect a peer that left properly to come back. A collective may not.
    matchmaker.queue().fail_if(
        [source](const Receive& receive) {
          return receive.source == source && receive.kind == Kind::collective;
        },
        blame(*peer, FI_ECONNRESET, "it closed its endpoint"));
  }
  return true;
}

void Engine::refresh(Peer& peer) {
  if (peers.refresh(peer) && peer.unexpected > 0) matchmaker.queue().sources_changed();
}

void Engine::address_changed(const Address& address) {
  const Lock::Guard guard(lock());
  for (uint8_t context = 0; context < peers.contexts(); ++context) {
    if (Peer* peer = peers.find({address, context})) refresh(*peer);
    // Looked up again, as delivering its messages may have released it.
    if (Peer* peer = peers.find({address, context})) peers.release_if_unused(*peer);
  }
}

Failure Engine::blame(const Peer& peer, int error, std::string_view cause) const noexcept {
  try {
    return {error, text("peer {}: {}", peers.name_of(peer), cause)};
  } catch (const std::exception&) {
    return {error, cause};
  }
}

}  // namespace netshm
