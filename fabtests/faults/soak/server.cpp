// A server echoes messages from anybody, and lends each lane a part of a region.
#include <iostream>

#include "fabtests/faults/soak/port.hpp"

namespace fabtest::soak {
namespace {

void echo(Endpoint& endpoint, const Stage& stage) {
  auto& buffers = endpoint.keep<std::vector<Bytes>>(2 * kLanes, Bytes(kLargestCall));
  const auto listen = [&](Bytes& in) {
    FI_POST(fi_trecv(endpoint.ep, in.data(), in.size(), nullptr, FI_ADDR_UNSPEC, 0, ~0ULL, &in));
  };
  for (Bytes& buffer : buffers) listen(buffer);
  while (!stage.servers_end) {
    const std::optional<Completion> done = sleep_in_sread(endpoint.cq);
    if (!done) continue;
    // Nothing is ever done to the caller, until it closes.
    if (done->err != 0 && !stage.calls_end)
      throw Failure("an error without a cause: " + done->text);
    Bytes& buffer = *static_cast<Bytes*>(done->op_context);
    if (done->err != 0 || (done->flags & FI_SEND) != 0) {
      listen(buffer);
    } else {
      FI_POST(fi_tsend(endpoint.ep, buffer.data(), done->len, nullptr, done->source, done->tag,
                       &buffer));
    }
  }
}

}  // namespace

void run_server(Rank& rank, Stage& stage, size_t index) {
  const std::string port = std::to_string(7000 + index);
  Config config = sleeping(at_port(port.c_str()));
  config.enable = false;
  Endpoint endpoint(config);
  const Region& region = endpoint.keep<Region>(endpoint.domain, kLanes * (kLargestCall + 8));
  for (size_t i = 0; i < kPorts; ++i) {
    endpoint.av.insert(rank.await(numbered("port", i), Meanwhile::kIdle));
  }
  endpoint.enable();

  Stage::Server& server = stage.servers.at(index);
  server.region_key = region.remote().key;
  if (server.life == 0) rank.publish(numbered("server", index), endpoint.name());
  server.disturbed_until = Clock::now();
  ++server.life;

  const std::jthread prompter([&](const std::stop_token& stop) {
    while (!stage.stuck && !stage.servers_end && !stop.stop_requested()) usleep(20'000);
    if (stage.stuck) std::cout << "server " << index << ":\n" << endpoint.describe() << std::flush;
    if (stage.servers_end) fi_cq_signal(endpoint.cq);
  });
  echo(endpoint, stage);
}

}  // namespace fabtest::soak
