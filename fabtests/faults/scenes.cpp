#include "fabtests/faults/scenes.hpp"

namespace fabtest {

RankBody as_node(const NodeBody& body, const Config& config) {
  return [=](Rank& rank) {
    Node node(rank, config);
    body(node);
    if (!testing::Test::HasFailure()) rank.barrier();
  };
}

RankBody as_node(const RankBody& prepare, const NodeBody& body) {
  return [=](Rank& rank) {
    prepare(rank);
    as_node(body)(rank);
  };
}

void SideBySide::start(const std::string& name, const std::function<void()>& body) {
  jobs_.emplace_back(1).start(0, [&](Rank&) {
    SCOPED_TRACE(name);
    if (target().on_loopback() && !enter_private_network()) throw Failure("no network namespace");
    try {
      body();
    } catch (const Failure& failure) {
      ADD_FAILURE() << failure.what();
    }
  });
}

void SideBySide::join() {
  for (Job& job : jobs_) job.join();
}

void live_until_killed() {
  if (!testing::Test::HasFailure()) progress_for(scaled(kPatience));
  throw Failure("the rank has failed, or was never killed");
}

Config at_port(const char* port) {
  return {.node = target().on_loopback() ? "127.0.0.1" : nullptr, .service = port};
}

void TwoHosts::run(const NodeBody& on_first, const NodeBody& on_second) const {
  Job job(2);
  job.start(0, as_node(on_first), &first);
  job.start(1, as_node(on_second), &second);
  job.join();
}

std::string firewall(const std::string& rule) {
  return "nft 'table inet fault { chain in { type filter hook input priority 0; " + rule +
         "; }; }'";
}

void drop_arrivals(const std::string& match) {
  shell(firewall("meta l4proto { udp, tcp } " + match + " drop"));
}

void stop_dropping() { shell(kRemoveFirewall); }

Bytes name_of_other(Node& node) {
  return node.rank.gather_bytes(node.name()).at(1 - node.rank.id());
}

void greet(Node& node) {
  constexpr uint64_t kGreeting = 0x6e11;
  Bytes in(8);
  node.post_receive(in, kGreeting);
  const Bytes out = pattern(node.rank.id(), 8);
  post_acknowledged_send(node, node.other, out, kGreeting);
  node.cq.wait(&out);
  node.cq.wait(&in);
  EXPECT_TRUE(holds_pattern(in, 1 - node.rank.id()));
  node.rank.barrier();
}

void exchange_every_size(Node& node) {
  const size_t me = node.rank.id();
  const size_t inject = node.inject_size();
  for (const size_t size : {size_t{0}, size_t{8}, size_t{1200}, size_t{1500}, inject, inject + 1,
                            64 * kKiB + 1, kMiB, kRendezvous + 3}) {
    const Bytes out = pattern(size + me, size);
    Bytes in(size);
    node.post_send(node.other, out, size);
    node.post_receive(in, size, node.other);
    EXPECT_EQ(node.cq.wait(&in).len, size);
    node.cq.wait(&out);
    EXPECT_TRUE(holds_pattern(in, size + 1 - me));
  }

  Region mine(node.domain, kMiB);
  const Remote theirs = node.exchange(mine);
  Bytes out = pattern(me, kMiB);
  Bytes back(kMiB);
  post_write(node, node.other, out, theirs);
  node.cq.wait(&out);
  post_read(node, node.other, back, theirs);
  node.cq.wait(&back);
  node.rank.barrier();
  EXPECT_TRUE(holds_pattern(mine.bytes, 1 - me));
  EXPECT_TRUE(holds_pattern(back, me));
}

void send_until_it_arrives(Endpoint& from, fi_addr_t to, uint64_t tag) {
  const Bytes empty;
  wait_until("a send to succeed", [&] {
    post_acknowledged_send(from, to, empty, tag);
    return from.cq.outcome(&empty).err == 0;
  });
}

void post_flagged_send(Endpoint& from, fi_addr_t to, const Bytes& bytes, uint64_t tag,
                       uint64_t flags) {
  auto& context = const_cast<Bytes&>(bytes);
  const iovec source{context.data(), bytes.size()};
  const fi_msg_tagged message{&source, nullptr, 1, to, tag, 0, &context};
  FI_POST(fi_tsendmsg(from.ep, &message, flags | FI_COMPLETION));
}

void post_acknowledged_send(Endpoint& from, fi_addr_t to, const Bytes& bytes, uint64_t tag) {
  post_flagged_send(from, to, bytes, tag, FI_TRANSMIT_COMPLETE);
}

void post_write(Endpoint& from, fi_addr_t to, const Bytes& bytes, Remote remote, uint64_t flags) {
  auto& context = const_cast<Bytes&>(bytes);
  const iovec source{context.data(), bytes.size()};
  const fi_rma_iov destination{remote.addr, bytes.size(), remote.key};
  const fi_msg_rma write{&source, nullptr, 1, to, &destination, 1, &context};
  FI_POST(fi_writemsg(from.ep, &write, flags | FI_COMPLETION));
}

void post_read(Endpoint& from, fi_addr_t to, Bytes& bytes, Remote remote) {
  FI_POST(
      fi_read(from.ep, bytes.data(), bytes.size(), nullptr, to, remote.addr, remote.key, &bytes));
}

void post_increment(Endpoint& from, fi_addr_t to, Bytes& bytes, Remote remote) {
  static constexpr uint64_t kOne = 1;
  FI_POST(fi_fetch_atomic(from.ep, &kOne, 1, nullptr, bytes.data(), nullptr, to, remote.addr,
                          remote.key, FI_UINT64, FI_SUM, &bytes));
}

void expect_resident_below(size_t bytes) {
  if (kSanitized) return;  // the sanitizer's own memory would count too
  EXPECT_LT(resident_bytes(), bytes);
}

void expect_only_shm(const Endpoint& endpoint) {
  EXPECT_GT(endpoint.stats().shm.tx_bytes, 0U);
  EXPECT_EQ(endpoint.stats().net.tx_bytes, 0U);
}

void expect_only_net(const Endpoint& endpoint) {
  EXPECT_GT(endpoint.stats().net.tx_bytes, 0U);
  EXPECT_EQ(endpoint.stats().shm.tx_bytes, 0U);
}

testing::AssertionResult blames(const Completion& completion, const Av& av, const Bytes& name) {
  char printed[128];
  size_t size = sizeof printed;
  std::string_view address = fi_av_straddr(av, name.data(), printed, &size);
  address.remove_prefix(address.find("://") + 3);
  if (completion.err == 0) return testing::AssertionFailure() << "the operation succeeded";
  if (completion.text.find(address) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << completion.text << "\" does not name " << address;
}

std::string numbered(const char* event, uint64_t number) {
  return event + (" " + std::to_string(number));
}

}  // namespace fabtest
