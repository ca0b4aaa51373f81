// Two contexts on real shared memory, one of which also writes whatever it likes: frames, records,
// its pool, the slots of direct copies, and the words that steer a reader.
#include "tests/fuzz/script.hpp"
#include "tests/support/neighbour.hpp"

/// The hostile peer is this very process, so its word on where to write must not be taken.
extern "C" ssize_t __wrap_process_vm_writev(pid_t, const iovec* local, size_t count, const iovec*,
                                            size_t, unsigned long) {
  const netshm::IoList source(std::span(local, count));
  source.gather(std::vector<std::byte>(source.size()).data());  // all of it must be readable
  return static_cast<ssize_t>(source.size());
}

namespace netshm::test {
namespace {

using shm::Layout;
using shm::Link;

class Side : public Neighbour {
 public:
  Side(Bench& bench, fi_addr_t other, Rig::Handler handler)
      : Neighbour(bench, std::move(handler)), other_(other) {}
  /// So that the context has nothing to drain.
  ~Side() {
    if (link()) link()->abort(FI_ESHUTDOWN, "the input is over");
    ctx.progress();
  }

  Link* link() {
    const auto& sessions = ctx.peers().resolve(other_)->sessions;
    if (sessions.empty()) return nullptr;
    return static_cast<Link*>(&static_cast<const Session&>(sessions.front()).channel());
  }
  bool linked() { return link() && link()->inbox.open && link()->outbox.is_open(); }

  Layout* layout = &transport.layout();

 private:
  const fi_addr_t other_;
};

void write_record(Script& script, Link& link) {
  std::vector<std::byte> content;
  for (size_t i = script.below(20); i > 0; --i) Script::append(content, uint32_t(script.number()));
  std::byte* room = link.outbox.ring.reserve(content.size());
  if (!room) return;
  copy_bytes(room, content);
  link.outbox.ring.publish(shm::RecordType(script.below(6)), content.size());
}

void scribble(Script& script, Layout& layout) {
  // To claim a piece and stall makes the other side wait, by design, so that bit stays clear.
  constexpr uint64_t kAtAPiece = 1ULL << 60;
  const uint64_t value = script.number();
  switch (script.below(9)) {
    case 0: layout.summary = value; break;
    case 1: layout.pending[script.below(layout.pending.size())] = value; break;
    case 2: layout.armed = layout.unpolled[0] = value; break;
    case 3: layout.controls[0].consumed = layout.controls[0].wants_room = value; break;
    case 4:
      layout.slots[script.below(4)].state = (layout.slots[0].state ^ value) & ~kAtAPiece;
      break;
    case 5: store(&layout.pool[script.below(1024)], value); break;
    case 6: layout.controls[0].may_move = value; break;
    default: layout.rings[0][script.below(32)].header ^= value << script.below(64);
  }
}

void play(Script& script) {
  const shm::NameFormat format;
  Bench bench(format);
  Victim victim(bench, 1);
  Victim accomplice(bench, 2);
  Side reader(bench, 1, victim.handler());
  Side hostile(bench, 0, accomplice.handler());
  hostile.send(0, {}, 9);
  for (int round = 0; round < 3; ++round) {
    reader.hear();
    hostile.hear();
  }
  insist(reader.linked() && hostile.linked(), "the link did not open");

  for (int step = 0; step < 64 && !script.over() && reader.linked() && hostile.linked(); ++step) {
    switch (script.below(10)) {
      case 0: write_record(script, *hostile.link()); break;
      case 1: scribble(script, *reader.layout); break;
      case 2: scribble(script, *hostile.layout); break;
      case 3: victim.act(script, reader, 1); break;
      case 4: accomplice.act(script, hostile, 0); break;
      case 5: hostile.ctx.progress(); break;
      case 6: reader.ctx.arm(false); break;
      default: hostile.link()->write({}, script.frame(), {});
    }
    if (script.below(4) != 0) reader.ctx.progress();
  }
  reader.ctx.progress();
}

}  // namespace
}  // namespace netshm::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  netshm::test::Script script(data, size);
  netshm::test::play(script);
  return 0;
}
