// Two engines on real shared memory, one of which also writes whatever it likes: frames, records,
// its pool, the slots of direct copies, and the words that steer a reader.
#include "prov_shm/names.hpp"
#include "prov_shm/transport.hpp"
#include "tests/fuzz/script.hpp"

/// The hostile peer is this very process, so its word on where to write must not be taken.
extern "C" ssize_t __wrap_process_vm_writev(pid_t, const iovec* local, size_t count, const iovec*,
                                            size_t, unsigned long) {
  const netshm::IoList source(std::span(local, count));
  source.gather(std::vector<std::byte>(source.size()).data());  // all of it must be readable
  return static_cast<ssize_t>(source.size());
}

namespace netshm::test {
namespace {

using shm::Link;
using shm::Region;

class Side : public Rig {
 public:
  Side(Bench& bench, fi_addr_t other, Rig::Handler handler)
      : Rig(bench, {}, std::move(handler)), other_(other) {
    const Address name = shm::NameFormat::name_for({});
    auto transport = std::make_unique<shm::ShmTransport>(TransportConfig{name}, 0, Settings{});
    region = &transport->region();
    bench.insert(name);
    engine.start(bench.av, nullptr, std::move(transport), nullptr);
  }
  /// So that the engine has nothing to linger for.
  ~Side() {
    if (link()) link()->abort(FI_ESHUTDOWN, "the input is over");
    engine.progress();
  }

  Link* link() { return static_cast<Link*>(engine.peers.resolve(other_)->route); }
  bool linked() { return link() && link()->phase == Link::Phase::open; }
  /// Plays the keeper. The transport passes over descriptors that are not its own.
  void hear_greetings() {
    for (int fd = engine.doorbell_fd(); fd < engine.doorbell_fd() + 16; ++fd)
      engine.on_local_event(fd);
  }

  Region* region;

 private:
  const fi_addr_t other_;
};

void write_record(Script& script, Link& link) {
  std::vector<std::byte> content;
  for (size_t i = script.below(20); i > 0; --i) Script::append(content, uint32_t(script.number()));
  std::byte* room = link.out.reserve(content.size());
  if (!room) return;
  copy_bytes(room, content);
  link.out.publish(shm::RecordType(script.below(5)), content.size());
}

void scribble(Script& script, Region& region) {
  // To claim a piece and stall makes the other side wait, by design, so those two bits stay clear.
  constexpr uint64_t kAtAPiece = 3ULL << 60;
  const uint64_t value = script.number();
  switch (script.below(8)) {
    case 0: region.summary = value; break;
    case 1: region.pending[script.below(region.pending.size())] = value; break;
    case 2: region.armed = region.unpolled[0] = value; break;
    case 3: region.controls[0].consumed = region.controls[0].wants_room = value; break;
    case 4:
      region.slots[script.below(4)].state = (region.slots[0].state ^ value) & ~kAtAPiece;
      break;
    case 5: store(&region.pool[script.below(1024)], value); break;
    default: region.lines[script.below(32)].header ^= value << script.below(64);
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
    reader.hear_greetings();
    hostile.hear_greetings();
  }
  insist(reader.linked() && hostile.linked(), "the link did not open");

  for (int step = 0; step < 64 && !script.over() && reader.linked() && hostile.linked(); ++step) {
    switch (script.below(10)) {
      case 0: write_record(script, *hostile.link()); break;
      case 1: scribble(script, *reader.region); break;
      case 2: scribble(script, *hostile.region); break;
      case 3: victim.act(script, reader, 1); break;
      case 4: accomplice.act(script, hostile, 0); break;
      case 5: hostile.engine.progress(); break;
      case 6: reader.engine.arm(false); break;
      default: hostile.link()->write({}, script.frame(), false);
    }
    if (script.below(4) != 0) reader.engine.progress();
  }
  reader.engine.progress();
}

}  // namespace
}  // namespace netshm::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  netshm::test::Script script(data, size);
  netshm::test::play(script);
  return 0;
}
