// What an engine tells of itself.
#include "engine/engine.hpp"

namespace netshm {
namespace {

// The text is built with the engine locked, so it has a bound.
constexpr size_t kMostLines = 1000;

const char* name_of(Kind kind) {
  constexpr std::array kNames = {"message", "tagged message", "collective message", "write", "read",
                                 "atomic",  "answer"};
  return kNames.at(static_cast<size_t>(kind));
}

const char* wait_of(const Outbound& op) {
  switch (op.stage) {
    case Outbound::Stage::queued:
      if (!op.channel->open) return "first contact";
      return op.channel->credit <= 0 ? "credit" : "earlier operations";
    case Outbound::Stage::writing:
    case Outbound::Stage::streaming: return "room in the channel";
    case Outbound::Stage::unreleased: return "an acknowledgement";
    case Outbound::Stage::collecting: return "its result";
    case Outbound::Stage::awaiting:
    case Outbound::Stage::briefly_awaiting: break;
  }
  return is_matched(op.frame.kind) ? "a matching receive" : "the peer's progress";
}

std::string path_of(const Peer& peer) {
  if (!peer.route) return peer.departed ? "closed" : "no channel";
  if (peer.route->instant) return "shm";
  return peer.detour ? text("net, not shm: {}", peer.detour) : "net";
}

}  // namespace

netshm_stats Engine::statistics() {
  const Lock::Guard guard(lock());
  netshm_stats stats{};
  if (nic_) stats.net = nic_->statistics();
  if (local_) stats.shm = local_->statistics();
  stats.unexpected_messages = matchmaker.held_messages();
  stats.unexpected_bytes = matchmaker.held_bytes();
  stats.posted_receives = matchmaker.queue().posted();
  for (const Channel& channel : channels_) stats.pending_sends += channel.pending;
  sender.for_each([&](const Outbound& op) { stats.pending_sends += op.repeats; });
  return stats;
}

std::string Engine::describe() {
  const Lock::Guard guard(lock());
  std::string out;
  const auto section = [&out](auto&& for_each, auto&& line) {
    size_t lines = 0;
    for_each([&](const auto& item) {
      if (++lines <= kMostLines) out += line(item) + '\n';
    });
    if (lines > kMostLines) out += text("... and {} more\n", lines - kMostLines);
  };
  section([this](auto&& visit) { peers.for_each(visit); },
          [this](const Peer& peer) {
            return text("peer {}: {}; its inject size {}; {} unexpected messages",
                        peers.name_of(peer), path_of(peer), peer.inject_size, peer.unexpected);
          });
  section([this](auto&& visit) { sender.for_each(visit); },
          [this](const Outbound& op) {
            return text("send: {} of {} bytes, tag {:#x}, context {}, to {} waits for {}{}",
                        name_of(op.frame.kind), op.ticket.size, op.frame.tag, op.ending.context,
                        peers.name_of(*op.channel->peer), wait_of(op),
                        op.repeats > 0 ? text(", as do {} more behind it", op.repeats) : "");
          });
  section([this](auto&& visit) { matchmaker.queue().for_each_receive(visit); },
          [this](const Receive& receive) {
            const auto source = av_ ? av_->find(receive.source) : std::nullopt;
            return text(
                "receive: {} of {} bytes, tag {:#x}, ignore {:#x}, context {}, waits for {}",
                name_of(receive.kind), receive.buffers.size(), receive.tag, receive.ignore,
                receive.ending.context,
                !receive.age_hook.is_linked() ? "the rest of its message"
                : source                      ? av_->format().to_text(source->address)
                                              : "any sender");
          });
  return out;
}

}  // namespace netshm
