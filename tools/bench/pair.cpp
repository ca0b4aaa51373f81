#include "tools/bench/pair.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <filesystem>

namespace netshm::tool {
namespace {

Endpoint::Config adapt(Endpoint::Config config, const Rank& rank) {
  const bool idle = rank.index >= kPair;
  if (config.waiting == Waiting::kSpin && (idle || rank.shares_its_core()))
    config.waiting = Waiting::kYield;
  if (idle) config.memory = 0;
  config.on_gpu = !idle && rank.contender.on_gpu;
  config.shareable = !idle && rank.contender.shareable;
  config.selective_completion = rank.contender.more || rank.contender.as_mpi;
  config.forbid_shared_memory = idle && rank.contender.idle_peer == Contender::Neighbour::kRemote;
  return config;
}

/// Has this process's TCP connections use CUBIC, as most clusters do. BBR paces by a timer even on
/// a link without a queue, which would flatter netshm. The kernel refuses a descriptor that is no
/// TCP socket, and it may refuse CUBIC to an unprivileged process.
void prefer_cubic() {
  constexpr std::string_view kName = "cubic";
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kName.data(), kName.size());
  }
}

Needs adapt(Needs needs, const Rank& rank) {
  needs.addresses += Neighbours::count(rank.contender);
  return needs;
}

}  // namespace

PairWorkload::PairWorkload(const Rank& rank, const Needs& needs, Endpoint::Config config)
    : BatchWorkload(rank),
      domain_(rank, adapt(needs, rank)),
      endpoint_(domain_, adapt(config, rank)),
      neighbours_(rank, domain_, endpoint_),
      peers_(meet_all(rank, domain_, endpoint_)) {
  if (rank.ranks > kPair) {
    greet(peers_[rank.index ^ kPair], rank.index < kPair);
    rank.barrier(endpoint_.idle());
  }
  if (rank.index < kPair) {
    partner_ = peers_[rank.index ^ 1];
    greet(partner_, leads());
    if (rank.contender.is_tcp()) prefer_cubic();
  }
  rank.barrier(endpoint_.idle());
}

void PairWorkload::greet(fi_addr_t peer, bool first) {
  if (!first) endpoint_.hear();
  endpoint_.tell(peer, 0);
  if (first) endpoint_.hear();
}

std::string PairWorkload::take_path() {
  const auto before = std::exchange(stats_, endpoint_.stats());
  return path_between(before, stats_);
}

}  // namespace netshm::tool
