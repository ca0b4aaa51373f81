#include "fabtests/support/endpoint.hpp"

#include "fabtests/support/device_view.hpp"

namespace fabtest {

Bytes name_of(fid* endpoint) {
  Bytes name(256);
  size_t size = name.size();
  FI_CHECK(fi_getname(endpoint, name.data(), &size));
  name.resize(size);
  return name;
}

static netshm_ops_stats& stats_ops_of(fid* endpoint) {
  netshm_ops_stats* ops = nullptr;
  FI_CHECK(fi_open_ops(endpoint, NETSHM_OPS_STATS, 0, reinterpret_cast<void**>(&ops), nullptr));
  return *ops;
}

netshm_stats stats_of(fid* endpoint) {
  netshm_stats stats{};
  FI_CHECK(stats_ops_of(endpoint).read(endpoint, &stats, sizeof stats));
  return stats;
}

std::string description_of(fid* endpoint) {
  std::array<char, 4096> start{};
  FI_CHECK(stats_ops_of(endpoint).describe(endpoint, start.data(), start.size()));
  return start.data();
}

Endpoint::Endpoint(const Config& config) : Endpoint(std::make_shared<Domain>(config), config) {}

Endpoint::Endpoint(std::shared_ptr<Domain> shared, const Config& config)
    : domain_(std::move(shared)),
      av_(std::make_shared<Av>(*domain_, config.av)),
      cq_(std::make_shared<Cq>(*domain_, config.cq)) {
  open(config);
}

Endpoint::Endpoint(const Endpoint& sibling, const Config& config)
    : domain_(sibling.domain_), av_(sibling.av_), cq_(sibling.cq_) {
  open(config);
}

void Endpoint::open(const Config& config) {
  FI_CHECK(fi_endpoint(domain, &info(), ep.out(), nullptr));
  use_provider_views(*ep);
  FI_CHECK(fi_ep_bind(ep, av.fid(), 0));
  FI_CHECK(fi_ep_bind(ep, cq.fid(), FI_TRANSMIT | FI_RECV | config.cq_bind_flags));
  if (config.shared_memory) {
    const bool permitted = *config.shared_memory;
    FI_CHECK(fi_setopt(ep.fid(), FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted,
                       sizeof permitted));
  }
  if (config.enable) enable();
}

Counter& Endpoint::bind_counter(uint64_t events, fi_cntr_attr attr) {
  Counter& counter = keep<Counter>(domain, attr);
  FI_CHECK(fi_ep_bind(ep, counter.fid(), events));
  return counter;
}

void Endpoint::send(fi_addr_t to, std::span<const uint8_t> bytes, uint64_t tag) {
  fi_context2 context;
  FI_POST(fi_tsend(ep, bytes.data(), bytes.size(), nullptr, to, tag, &context));
  cq.wait(&context);
}

Bytes Endpoint::receive(size_t capacity, uint64_t tag, fi_addr_t from) {
  Bytes bytes(capacity);
  post_receive(bytes, tag, from);
  bytes.resize(cq.wait(&bytes).len);
  return bytes;
}

void Endpoint::post_send(fi_addr_t to, const Bytes& bytes, uint64_t tag) {
  FI_POST(fi_tsend(ep, bytes.data(), bytes.size(), nullptr, to, tag, const_cast<Bytes*>(&bytes)));
}

void Endpoint::post_receive(Bytes& bytes, uint64_t tag, fi_addr_t from) {
  FI_POST(fi_trecv(ep, bytes.data(), bytes.size(), nullptr, from, tag, 0, &bytes));
}

Node::Node(Rank& self, const Config& config) : Endpoint(config), rank(self) {
  if (config.enable) insert_all();
}

void Node::connect() {
  enable();
  insert_all();
}

void Node::insert_all() {
  for (const Bytes& each : rank.gather_bytes(name())) peers.push_back(av.insert(each));
  self = peers[rank.id()];
  other = peers[(rank.id() + 1) % rank.size()];
  rank.barrier();
}

Remote Node::exchange(const Region& mine) {
  return rank.gather(mine.remote())[(rank.id() + 1) % rank.size()];
}

void run_nodes(int count, const Config& config, const NodeBody& body, const Host* host) {
  const auto rank_body = [&](Rank& rank) {
    Node node(rank, config);
    body(node);
    if (!testing::Test::HasFailure()) rank.barrier();
  };
  run_ranks(count, rank_body, host);
}

void run_pair(const Config& config, const NodeBody& body) { run_nodes(2, config, body); }

void run_pair(const Config& config, const NodeBody& first, const NodeBody& second) {
  run_pair(config, [&](Node& node) { (node.first() ? first : second)(node); });
}

}  // namespace fabtest
