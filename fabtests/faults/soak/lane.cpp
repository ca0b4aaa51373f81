#include "fabtests/faults/soak/lane.hpp"

namespace fabtest::soak {
namespace {

// A tag is a lane, a server, and the number of the call.
constexpr uint64_t kCallBits = (1ULL << 48) - 1;
constexpr uint64_t kNeverSent = 1ULL << 63;

}  // namespace

Lane::Lane(Stage& stage, size_t id, Port& port, std::vector<size_t> servers)
    : stage_(stage), id_(id), port_(port), servers_(std::move(servers)), random_(id) {}

void Lane::run() {
  std::array<Clock::time_point, kServers> succeeded;
  succeeded.fill(Clock::time_point::max());
  for (const size_t server : servers_) succeeded.at(server) = {};

  for (; !stage_.calls_end; ++calls_) {
    server_ = servers_[random_() % servers_.size()];
    life_ = stage_.servers.at(server_).life;
    began_ = Clock::now();
    if (const Error error = call(random_() % (kLargestCall >> random_() % 16))) {
      judge(*error);
    } else {
      succeeded.at(server_) = began_;
      stage_.last_success.at(id_) = std::ranges::min(succeeded);
      if (std::exchange(known_.at(server_).life, life_) != life_) known_.at(server_).count.reset();
    }
    began_ = Clock::time_point::max();
    // Back to back, after a pause, or after so long that every timer has stopped.
    const uint32_t dice = random_() % 2000;
    std::this_thread::sleep_for(dice == 0 ? 450ms : dice % 2 * dice * 2us);
  }
}

Clock::duration Lane::waited() const {
  const auto now = Clock::now();
  const Clock::time_point began = began_;
  const auto since = std::max(began, stage_.servers.at(server_).disturbed_until.load());
  return since < now && began == began_.load() ? now - since : 0s;
}

// A call may fail if its server was down meanwhile. So may the first one to a successor, which
// brings the news.
void Lane::judge(const Completion& error) {
  Acquaintance& known = known_.at(server_);
  if (same_life() && life_ % 2 == 1 && known.life == life_) {
    throw Failure(numbered("an error without a cause in lane", id_) + ": " + error.text);
  }
  known = {life_, std::nullopt};
  ++errors_;
}

Lane::Error Lane::call(size_t size) {
  switch (random_() % 6) {
    case 0: return write_and_read(size);
    case 1: return increment();
    case 2:
    case 3: return echo(size, true);
    default: return echo(size, false);
  }
}

// A receive from anybody outlives a server, so a directed one beside it watches for the death.
Lane::Error Lane::echo(size_t size, bool from_anybody) {
  const uint64_t tag = id_ << 56 | server_ << 48 | calls_;
  const Bytes out = pattern(tag, size);
  Bytes watch;
  std::set<const void*> pending{&out};
  const auto listen = [&] {
    const fi_addr_t from = from_anybody ? FI_ADDR_UNSPEC : address();
    FI_POST(fi_trecv(port_.ep, in_.data(), in_.size(), nullptr, from, tag, kCallBits, &in_));
    pending.insert(&in_);
  };
  listen();
  if (from_anybody) {
    port_.post_receive(watch, kNeverSent, address());
    pending.insert(&watch);
  }
  constexpr std::array<uint64_t, 4> kLevels{0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
                                            FI_MATCH_COMPLETE};
  const uint64_t level = kLevels[random_() % kLevels.size()];
  post_flagged_send(port_, address(), out, tag, level);

  Error error;
  for (bool cancelled = false; !pending.empty();) {
    const Completion done = await(pending);
    if (!done.op_context) {
      // The lost send may be ours. If it is not, a later call drops the second echo.
      if (level == 0 && !cancelled && pending.insert(&out).second)
        post_flagged_send(port_, address(), out, tag, FI_TRANSMIT_COMPLETE);
      continue;
    }
    pending.erase(done.op_context);
    const bool arrived = done.err == 0 && done.op_context == &in_;
    if (arrived && (!holds_pattern({in_.data(), done.len}, done.tag) ||
                    (done.tag == tag && done.len != size))) {
      throw Failure(numbered("a wrong echo in lane", id_));
    }
    if (done.err != 0 && !error && !(cancelled && done.err == FI_ECANCELED)) error = done;
    if (arrived && done.tag != tag) {  // of a call that had failed on this side
      if (!error) listen();
    } else if ((error || arrived) && !std::exchange(cancelled, true)) {
      for (Bytes* receive : {&in_, &watch}) {
        if (pending.contains(receive)) fi_cancel(port_.ep.fid(), receive);
      }
    }
  }
  return error;
}

Lane::Error Lane::write_and_read(size_t size) {
  const Bytes out = pattern(calls_, size);
  Bytes back(size);
  post_write(port_, address(), out, own_part(8));
  if (Error error = finish(out)) return error;
  post_read(port_, address(), back, own_part(8));
  if (Error error = finish(back)) return error;
  if (same_life() && back != out) throw Failure(numbered("a wrong read in lane", id_));
  return {};
}

Lane::Error Lane::increment() {
  Bytes fetched(8);
  post_increment(port_, address(), fetched, own_part(0));
  if (Error error = finish(fetched)) return error;
  uint64_t before = 0;
  memcpy(&before, fetched.data(), sizeof before);
  Acquaintance& known = known_.at(server_);
  if (same_life() && known.life == life_ && known.count && before != *known.count) {
    throw Failure(numbered("an atomic was lost or repeated in lane", id_));
  }
  known.count = before + 1;
  return {};
}

Completion Lane::await(const std::set<const void*>& contexts) {
  Completion done = port_.await(contexts, losses_);
  const auto was_killed = [](const Stage::Server& server) { return server.life > 1; };
  if (!done.op_context && std::ranges::none_of(stage_.servers, was_killed))
    throw Failure(numbered("a send was lost without a cause in lane", id_));
  return done;
}

Lane::Error Lane::finish(const Bytes& operation) {
  Completion done{};
  while (!done.op_context) done = await({&operation});
  return done.err == 0 ? Error() : done;
}

Remote Lane::own_part(size_t offset) const {
  return {id_ * (kLargestCall + 8) + offset, stage_.servers.at(server_).region_key};
}

}  // namespace fabtest::soak
