// Reads and writes, and the order between operations.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr size_t kMargin = 11;

// Runs `initiate` on rank 0 and then `inspect` on rank 1, whose region starts as `initial`.
void with_target(Node& node, const Bytes& initial, const std::function<void(Remote)>& initiate,
                 const std::function<void(Region&)>& inspect = {}) {
  Region region(node.domain, initial.size());
  std::ranges::copy(initial, region.bytes.begin());
  const Remote remote = node.exchange(region);
  if (node.first()) initiate(remote);
  node.rank.barrier();
  if (!node.first() && inspect) inspect(region);
  node.rank.barrier();
}

std::vector<fi_rma_iov> remote_pieces_of(Remote remote, Bytes& bytes, size_t count) {
  std::vector<fi_rma_iov> pieces;
  for (const iovec& piece : pieces_of(bytes, count)) {
    pieces.push_back({remote.addr, piece.iov_len, remote.key});
    remote.addr += piece.iov_len;
  }
  return pieces;
}

template <class Function>
ssize_t transfer_in_pieces(Function function, Node& node, Bytes& bytes, Remote remote) {
  const auto local = pieces_of(bytes, 3);
  const auto targets = remote_pieces_of(remote, bytes, 4);
  const fi_msg_rma message{local.data(), nullptr, 3, node.other, targets.data(), 4, &bytes};
  return function(node, &message, 0);
}

struct RmaCall {
  const char* name;
  ssize_t (*call)(Node& node, Bytes& bytes, Remote remote);
  bool injects = false;
  bool has_data = false;
};

// clang-format off
const RmaCall kWriteCalls[] = {
    {"fi_write", [](Node& n, Bytes& b, Remote r) {
       return fi_write(n, b.data(), b.size(), nullptr, n.other, r.addr, r.key, &b); }},
    {"fi_writev", [](Node& n, Bytes& b, Remote r) {
       return fi_writev(n, pieces_of(b, 4).data(), nullptr, 4, n.other, r.addr, r.key, &b); }},
    {"fi_writemsg", [](Node& n, Bytes& b, Remote r) {
       return transfer_in_pieces(fi_writemsg, n, b, r); }},
    {"fi_writedata", [](Node& n, Bytes& b, Remote r) {
       return fi_writedata(n, b.data(), b.size(), nullptr, 42, n.other, r.addr, r.key, &b); },
     false, true},
    {"fi_inject_write", [](Node& n, Bytes& b, Remote r) {
       return fi_inject_write(n, b.data(), b.size(), n.other, r.addr, r.key); }, true},
    {"fi_inject_writedata", [](Node& n, Bytes& b, Remote r) {
       return fi_inject_writedata(n, b.data(), b.size(), 42, n.other, r.addr, r.key); }, true, true},
};

const RmaCall kReadCalls[] = {
    {"fi_read", [](Node& n, Bytes& b, Remote r) {
       return fi_read(n, b.data(), b.size(), nullptr, n.other, r.addr, r.key, &b); }},
    {"fi_readv", [](Node& n, Bytes& b, Remote r) {
       return fi_readv(n, pieces_of(b, 4).data(), nullptr, 4, n.other, r.addr, r.key, &b); }},
    {"fi_readmsg", [](Node& n, Bytes& b, Remote r) {
       return transfer_in_pieces(fi_readmsg, n, b, r); }},
};
// clang-format on

std::vector<size_t> rma_sizes(const Node& node) {
  std::vector<size_t> sizes = {0, 1, node.inject_size(), 65536};
  sizes.insert(sizes.end(), kProtocolSizes.begin(), kProtocolSizes.end());
  return sizes;
}

void check_write(Node& node, const RmaCall& write, size_t size) {
  const auto initiate = [&](Remote remote) {
    Bytes bytes = pattern(size, size);
    FI_POST(write.call(node, bytes, remote + kMargin));
    if (!write.injects) {
      EXPECT_EQ(node.cq.wait(&bytes).flags, FI_RMA | FI_WRITE);
    }
    std::ranges::fill(bytes, 0);
    if (write.has_data) return;
    FI_CHECK(send_tagged(node, {.peer = node.other, .flags = FI_FENCE | FI_DELIVERY_COMPLETE}));
    node.cq.drain(1);
  };
  const auto inspect = [&](Region& region) {
    const Completion done = node.cq.next();
    if (write.has_data) {
      EXPECT_EQ(done.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
      EXPECT_EQ(std::tuple(done.data, done.len, done.source), std::tuple(42U, size, node.other));
      EXPECT_EQ(done.op_context, nullptr);
    }
    Bytes wanted(region.bytes.size(), kUntouched);
    fill_pattern(std::span(wanted).subspan(kMargin, size), size);
    EXPECT_TRUE(same_bytes(region.bytes, wanted));
  };
  if (!node.first() && !write.has_data) FI_CHECK(receive_tagged(node, {}));
  with_target(node, Bytes(size + 2 * kMargin, kUntouched), initiate, inspect);
}

TEST(Rma, EveryWriteCallChangesItsBytesAlone) {
  run_pair({.caps = kDefaultCaps | FI_FENCE}, [](Node& node) {
    for (const RmaCall& write : kWriteCalls) {
      for (const size_t size : rma_sizes(node)) {
        SCOPED_TRACE(testing::Message() << write.name << ", " << size);
        if (!write.injects || size <= node.inject_size()) check_write(node, write, size);
      }
    }
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(Rma, EveryReadCallFetchesItsBytes) {
  run_pair({}, [](Node& node) {
    const Bytes contents = pattern(1, kProtocolSizes.back() + kMargin);
    with_target(node, contents, [&](Remote remote) {
      for (const RmaCall& read : kReadCalls) {
        for (const size_t size : rma_sizes(node)) {
          Bytes bytes(size);
          FI_POST(read.call(node, bytes, remote + kMargin));
          EXPECT_EQ(node.cq.wait(&bytes).flags, FI_RMA | FI_READ);
          EXPECT_TRUE(same_bytes(bytes, std::span(contents).subspan(kMargin, size))) << read.name;
        }
      }
    });
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(Rma, OneOperationMaySpanRegions) {
  run_nodes(1, {}, [](Node& node) {
    for (const size_t size : kProtocolSizes) {
      Region left(node.domain, size);
      Region right(node.domain, size);
      Bytes bytes = pattern(1, 2 * size);
      const iovec local{bytes.data(), bytes.size()};
      const fi_rma_iov targets[] = {{right.remote().addr, size, right.remote().key},
                                    {left.remote().addr, size, left.remote().key}};
      const fi_msg_rma message{&local, nullptr, 1, node.self, targets, 2};
      FI_POST(fi_writemsg(node, &message, FI_DELIVERY_COMPLETE));
      node.cq.drain(1);
      EXPECT_TRUE(same_bytes(right.bytes, std::span(bytes).first(size)));
      EXPECT_TRUE(same_bytes(left.bytes, std::span(bytes).last(size)));
      std::ranges::fill(bytes, 0);
      FI_POST(fi_readmsg(node, &message, 0));
      node.cq.drain(1);
      EXPECT_TRUE(holds_pattern(bytes, 1));
    }
  });
}

// Large and small operations on the same bytes, all posted at once: the small would overtake.
void check_order(Node& node, uint64_t flags) {
  constexpr size_t kLarge = kMiB;
  with_target(node, Bytes(kLarge), [&](Remote remote) {
    Bytes large = pattern(1, kLarge);
    Bytes small = pattern(2, 64);
    Bytes later = pattern(3, 64);
    Bytes early_read(small.size());
    Bytes whole_read(kLarge);
    const Remote end = remote + (kLarge - small.size());
    FI_CHECK(write_remote(node, {.bytes = large, .peer = node.other, .remote = remote}));
    FI_CHECK(read_remote(node,
                         {.bytes = early_read, .peer = node.other, .remote = end, .flags = flags}));
    FI_CHECK(
        write_remote(node, {.bytes = large, .peer = node.other, .remote = remote, .flags = flags}));
    FI_CHECK(
        write_remote(node, {.bytes = small, .peer = node.other, .remote = end, .flags = flags}));
    FI_CHECK(read_remote(
        node, {.bytes = whole_read, .peer = node.other, .remote = remote, .flags = flags}));
    FI_CHECK(
        write_remote(node, {.bytes = later, .peer = node.other, .remote = end, .flags = flags}));
    node.cq.drain(6);
    EXPECT_TRUE(same_bytes(early_read, std::span(large).last(64))) << "read after write";
    EXPECT_TRUE(same_bytes(std::span(whole_read).last(64), small)) << "write after write or read";
  });
}

Config ordered(uint64_t order) {
  return {.hints = [order](fi_info& hints) {
    hints.tx_attr->msg_order = hints.rx_attr->msg_order = order;
  }};
}

TEST(Rma, AFenceOrdersEverything) {
  run_pair({.caps = kDefaultCaps | FI_FENCE}, [](Node& node) { check_order(node, FI_FENCE); });
}

TEST(Rma, TheHintsMayAskForOrder) {
  for (const uint64_t order : {FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_WAR | FI_ORDER_RAR,
                               FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_RMA_WAR}) {
    run_pair(ordered(order), [](Node& node) {
      const fi_ep_attr& limits = *node.info().ep_attr;
      ASSERT_GE(std::min({limits.max_order_raw_size, limits.max_order_war_size,
                          limits.max_order_waw_size}),
                kMiB);
      check_order(node, 0);
    });
  }
}

TEST(Rma, ASendAfterAWriteAnnouncesIt) {
  run_pair(ordered(FI_ORDER_SAW), [](Node& node) {
    Region region(node.domain, 4 * kMiB);
    const Remote remote = node.exchange(region);
    Bytes bytes = pattern(1, region.bytes.size());
    if (node.first()) {
      FI_CHECK(write_remote(
          node, {.bytes = bytes, .peer = node.other, .remote = remote, .context = &bytes}));
      node.send(node.other, {});
      node.cq.wait(&bytes);
    } else {
      node.receive(0);
      EXPECT_TRUE(same_bytes(region.bytes, bytes));
    }
    node.rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
