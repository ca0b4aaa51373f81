#pragma once

#include "prov_shm/names.hpp"
#include "prov_shm/transport.hpp"
#include "tests/simulation/thread.hpp"
#include "tests/support/bench.hpp"

namespace netshm::test {

/// Who may call it.
struct Guarded {
  Secret key;
  Token token = Token::unknown;
  std::string user_key;
};

struct NeighbourHardware {
  explicit NeighbourHardware(const Guarded& by)
      : name(shm::NameFormat::name_for({}).with_token(by.token)),
        transport({.name = name, .key = by.key}, 0, {.user_key = by.user_key}) {}

  SimulatedThread thread{Clock::now};
  const Address name;
  shm::ShmTransport transport;
};

/// A context on real shared memory, whose progress thread the test plays.
class Neighbour : public NeighbourHardware, public Rig {
 public:
  explicit Neighbour(Bench& bench, Handler handler = {}, const Guarded& by = {})
      : NeighbourHardware(by), Rig(bench, {}, std::move(handler)) {
    bench.insert(name);
    ctx.start(bench.av, {&transport}, thread);
    thread.run(false);  // which starts to listen
  }

  /// Takes what its sockets have. The transport passes over descriptors that are not its own.
  void hear() { hear_as_far_as(*this); }
  /// The same if many descriptors have been opened since its own.
  void hear_as_far_as(const Neighbour& newest) {
    const Lock::Guard guard(ctx.lock());
    for (int fd = 0; fd < newest.transport.wait_fds().front() + 32; ++fd) transport.on_event(fd);
  }
  void progress() {
    hear();
    ctx.progress();
  }
};

}  // namespace netshm::test
