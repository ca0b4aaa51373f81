#include "engine/describe.hpp"

#include "engine/session.hpp"

namespace netshm {
namespace {

// The text is built with the context locked, so it has a bound.
constexpr size_t kMostLines = 1000;

const char* name_of(Kind kind) {
  constexpr std::array kNames = {"message", "tagged message", "collective message", "write", "read",
                                 "atomic",  "response"};
  return kNames.at(static_cast<size_t>(kind));
}

const char* wait_of(const Outbound& op) {
  switch (op.stage) {
    case Outbound::Stage::queued:
      if (!op.owner->writer.is_open()) return "first contact";
      return op.owner->writer.channel.backlog ? "credit" : "earlier operations";
    case Outbound::Stage::writing:
    case Outbound::Stage::streaming: return "room in the channel";
    case Outbound::Stage::unacknowledged: return "an acknowledgement";
    case Outbound::Stage::collecting: return "its result";
    case Outbound::Stage::awaiting:
      if (is_matched(op.frame.kind)) return "a matching receive";
      break;
    case Outbound::Stage::awaiting_in_order: break;
  }
  return "the peer's progress";
}

std::string path_of(const Peer& peer) {
  if (peer.sessions.empty()) return peer.departed ? "closed" : "no channel";
  if (peer.route ? peer.route->path().on_node : !peer.remote) return "shm";
  return peer.detour ? text("net, not shm: {}", peer.detour) : "net";
}

}  // namespace

std::string describe(const PeerTable& peers, const Pool<Outbound>& sends,
                     const ReceiveQueue& receives, const UnexpectedPool& unexpected) {
  std::string out;
  const auto section = [&out](const auto& items, auto&& line_of) {
    size_t lines = 0;
    items.for_each([&](const auto& item) {
      if (++lines <= kMostLines) out += line_of(item) + '\n';
    });
    if (lines > kMostLines) out += text("... and {} more\n", lines - kMostLines);
  };
  section(peers, [](const Peer& peer) {
    return text("peer {}: {}; its inject size {}; {} unexpected messages", peer.to_text(),
                path_of(peer), peer.info.inject_size, peer.unexpected);
  });
  section(sends, [](const Outbound& op) {
    return text("send: {} of {} bytes, tag {:#x}, context {}, to {} waits for {}{}",
                name_of(op.frame.kind), op.request.size, op.frame.tag, op.completion.context,
                op.owner->peer.to_text(), wait_of(op),
                op.repeats > 0 ? text(", as do {} more behind it", op.repeats) : "");
  });
  section(receives.all(), [av = peers.av()](const Receive& receive) {
    const auto source = av && receive.queued() ? av->find(receive.source) : std::nullopt;
    return text("receive: {} of {} bytes, tag {:#x}, ignore {:#x}, context {}, waits for {}",
                name_of(receive.kind), receive.size(), receive.tag, receive.ignore,
                receive.completion.context,
                !receive.queued() ? "the rest of its message"
                : source          ? av->format().to_text(source->address)
                                  : "any sender");
  });
  section(unexpected.messages, [](const Unexpected& message) {
    return text("unexpected: {} of {} bytes, tag {:#x}, from {}", name_of(message.frame.kind),
                message.request.size, message.frame.tag, message.peer->to_text());
  });
  return out;
}

}  // namespace netshm
