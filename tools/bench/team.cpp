#include "tools/bench/team.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <csignal>

#include "tools/bench/rank.hpp"
#include "tools/bench/workload.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

bool can_duel(const Contender& one, const Contender& other, const Parameters& parameters,
              const BenchOptions& options) {
  return find_test(parameters.test).duels && options.server.empty() &&
         one.can_share_a_process_with(other);
}

Team::Team(const std::vector<Contender>& contenders, const Parameters& parameters,
           const BenchOptions& options)
    : patience_(options.timeout * find_test(parameters.test).timeouts +
                parameters.duration * kMostPhases * contenders.size()) {
  const Contender& first = contenders.front();
  Assignment assignment{first, parameters};
  assignment.spans_hosts = !options.server.empty();
  if (can_duel(first, first, parameters, options)) {
    assignment.rivals.assign(contenders.begin() + 1, contenders.end());
    assignment.handoff = &handoff_.emplace();
  }
  const Placement sites = place_ranks(first, parameters);
  assignment.ranks = sites.size();
  for (; assignment.index < sites.size(); ++assignment.index) {
    assignment.site = sites[assignment.index];
    if (assignment.site == 1 && !options.server.empty()) {
      channels_.emplace_back(tcp_connect(options.server));
      channels_.back().send(Frame::Kind::kSetup, assignment.encode());
    } else {
      auto ends = socket_pair();
      children_.emplace_back([&] { return rank_main(assignment, options.sites, ends.second); });
      channels_.emplace_back(std::move(ends.first));
    }
  }
  serve();
}

Team::~Team() {
  channels_.clear();
  if (!in_order_) {
    // Signal all ranks before waiting for any: one that still spins would hold up the rest.
    for (const Child& child : children_) child.signal(SIGTERM);
  }
  const auto deadline = after(Seconds(in_order_ ? 5 : 1));
  for (Child& child : children_) child.wait(deadline);
}

std::vector<Sample> Team::run(size_t size) {
  for (const Channel& channel : channels_) channel.send(Frame::Kind::kJob, fmt::to_string(size));
  std::vector<Sample> samples;
  for (const std::string& text : unpack(serve())) samples.push_back(Sample::parse(text));
  return samples;
}

std::string Team::serve() {
  in_order_ = false;
  const auto deadline = after(patience_);
  for (;;) {
    const std::vector<Frame> frames = collect(deadline);
    std::vector<std::string> bodies;
    for (const Frame& frame : frames) {
      if (frame.kind != frames[0].kind) throw std::runtime_error("the ranks are out of step");
      bodies.push_back(frame.body);
    }
    if (frames[0].kind == Frame::Kind::kDone) {
      in_order_ = true;
      return bodies[0];
    }
    const std::string all = pack(bodies);
    for (const Channel& channel : channels_) channel.send(Frame::Kind::kGather, all);
  }
}

std::vector<Frame> Team::collect(Clock::time_point deadline) {
  std::vector<pollfd> awaited;
  awaited.reserve(channels_.size());
  for (const Channel& channel : channels_) awaited.push_back({channel.socket().get(), POLLIN});

  std::vector<Frame> frames(channels_.size());
  for (size_t missing = frames.size(); missing > 0;) {
    if (poll(awaited.data(), awaited.size(), milliseconds_until(deadline)) == 0) {
      throw std::runtime_error(fmt::format("no result after {:.3g} s", patience_.count()));
    }
    for (size_t rank = 0; rank < awaited.size(); ++rank) {
      if (std::exchange(awaited[rank].revents, 0) == 0) continue;
      auto frame = channels_[rank].receive();
      if (!frame) throw std::runtime_error(fmt::format("rank {} died", rank));
      if (frame->kind == Frame::Kind::kUnavailable) throw Unavailable(frame->body);
      if (frame->kind == Frame::Kind::kFailed) {
        throw std::runtime_error(fmt::format("rank {}: {}", rank, frame->body));
      }
      frames[rank] = std::move(*frame);
      awaited[rank].fd = -1;
      --missing;
    }
  }
  return frames;
}

}  // namespace netshm::tool
