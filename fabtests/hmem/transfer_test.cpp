// Transfers with descriptors, on allocations of the driver. All of these run on a real GPU too.
#include <netshm/collective.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_trigger.h>

#include <random>

#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

// Calls `body` with this rank's kind of memory, where rank 0 has the source.
void for_each_crossing(Node& node, const std::function<void(Where, size_t)>& body) {
  for (const auto& [from, to] : kCrossings) {
    for (const size_t size : kDeviceSizes) {
      SCOPED_TRACE(testing::Message() << size << " bytes from " << from << " to " << to);
      body(node.first() ? from : to, size);
      node.rank.barrier();
    }
  }
}

void check_message(Node& node, Where where, size_t size, size_t room, bool expected) {
  Buffer buffer(node.domain, where, node.first() ? pattern(size, size) : Bytes(room));
  if (!node.first() && expected) buffer.receive(node);
  node.rank.barrier();
  if (node.first()) buffer.send(node);
  pass_marker(node);
  if (!node.first() && !expected) buffer.receive(node);
  const Completion done = node.cq.outcome(&buffer);
  EXPECT_EQ(done.err, !node.first() && room < size ? FI_ETRUNC : 0);
  if (node.first()) return;
  EXPECT_EQ(done.len + done.olen, size);
  Bytes wanted = pattern(size, size);
  wanted.resize(room);
  EXPECT_TRUE(same_bytes(buffer.contents(), wanted));
}

TEST(Device, MessagesArriveExpectedOrNotAndWholeOrTruncated) {
  run_pair(device_config(), [](Node& node) {
    for_each_crossing(node, [&](Where where, size_t size) {
      for (const bool expected : {true, false}) {
        check_message(node, where, size, size + 5, expected);
        check_message(node, where, size, size / 2, expected);
      }
    });
  });
}

TEST(Device, IovecsMixKinds) {
  run_pair(device_config(), [](Node& node) {
    for (const size_t size : kDeviceSizes) {
      const Bytes whole = pattern(size, size);
      const size_t step = node.first() ? size / 4 : size / 3;
      std::deque<Buffer> buffers;
      std::vector<iovec> parts;
      std::vector<void*> descs;
      for (size_t i = 0; i < 4; ++i) {
        const Bytes part(whole.data() + i * step, whole.data() + (i == 3 ? size : (i + 1) * step));
        const auto where = Where((i + node.rank.id()) % 2);
        Buffer& buffer =
            buffers.emplace_back(node.domain, where, node.first() ? part : Bytes(part.size()));
        parts.push_back(buffer.part());
        descs.push_back(where == kDevice ? buffer.desc() : nullptr);
      }
      FI_POST(node.first() ? fi_sendv(node, parts.data(), descs.data(), 4, node.other, &parts)
                           : fi_recvv(node, parts.data(), descs.data(), 4, node.other, &parts));
      node.cq.wait(&parts);
      Bytes all;
      for (Buffer& buffer : buffers) std::ranges::copy(buffer.contents(), std::back_inserter(all));
      EXPECT_TRUE(same_bytes(all, whole));
    }
  });
}

TEST(Device, AMultiReceiveBufferPacksMessages) {
  run_pair(device_config(), [](Node& node) {
    Bytes all;
    for (const size_t size : kDeviceSizes)
      std::ranges::copy(pattern(size, size), std::back_inserter(all));
    Buffer buffer(node.domain, kDevice, node.first() ? all : Bytes(all.size()));
    const iovec whole = buffer.part();
    void* desc = buffer.desc();
    const fi_msg message{&whole, &desc, 1, node.other, &buffer};
    if (!node.first()) FI_POST(fi_recvmsg(node, &message, FI_MULTI_RECV));
    auto* next = static_cast<uint8_t*>(buffer.data());
    for (const size_t size : kDeviceSizes) {
      if (node.first()) FI_POST(fi_send(node, next, size, desc, node.other, &buffer));
      const Completion done = node.cq.wait(&buffer);
      EXPECT_TRUE(node.first() || (done.buf == next && done.len == size));
      next += size;
      node.rank.barrier();
    }
    EXPECT_TRUE(same_bytes(buffer.contents(), all));
  });
}

// The target calls nothing, so its progress thread does the copies, with no context of its own.
TEST(Device, RmaNeedsNoHelpFromTheTarget) {
  run_pair(device_config(), [](Node& node) {
    for_each_crossing(node, [&](Where where, size_t size) {
      Buffer buffer(node.domain, where, pattern(node.rank.id(), size));
      Buffer fetched(node.domain, where, size);
      const Remote remote = exchange(node, buffer);
      if (node.first()) {
        fetched.read(node, remote);
        node.cq.wait(&fetched);
        EXPECT_TRUE(holds_pattern(fetched.contents(), 1));
        buffer.write(node, remote);
        node.cq.wait(&buffer);
      }
      node.rank.barrier(Meanwhile::kIdle);
      EXPECT_TRUE(holds_pattern(buffer.contents(), 0));
    });
  });
}

TEST(Device, CopiesGoOnWhileTheApplicationCapturesAGraph) {
  run_pair(device_config(), [](Node& node) {
    for_each_crossing(node, [&](Where where, size_t size) {
      Buffer buffer(node.domain, where, pattern(node.rank.id(), size));
      stand_in().capture_graph(true);
      pass(node, buffer);
      stand_in().capture_graph(false);
      EXPECT_TRUE(holds_pattern(buffer.contents(), 0));
    });
  });
}

Bytes words_of(uint64_t value, size_t count) {
  const std::vector<uint64_t> words(count, value);
  const auto* bytes = reinterpret_cast<const uint8_t*>(words.data());
  return {bytes, bytes + count * sizeof value};
}

TEST(Device, AtomicsTakeEveryBufferFromEitherKind) {
  run_pair(device_config(), [](Node& node) {
    for (const auto& [local, far] : kCrossings) {
      for (const size_t count : {1, 5000}) {
        Buffer target(node.domain, far, words_of(5, count));
        Buffer operand(node.domain, local, words_of(2, count));
        Buffer compare(node.domain, local, words_of(9, count));
        Buffer result(node.domain, local, count * 8);
        const Remote remote = exchange(node, target);
        FI_POST(fi_atomic(node, operand.data(), count, operand.desc(), node.other, remote.addr,
                          remote.key, FI_UINT64, FI_SUM, nullptr));
        FI_POST(fi_fetch_atomic(node, operand.data(), count, operand.desc(), result.data(),
                                result.desc(), node.other, remote.addr, remote.key, FI_UINT64,
                                FI_SUM, nullptr));
        node.cq.drain(2);
        EXPECT_TRUE(same_bytes(result.contents(), words_of(7, count)));
        FI_POST(fi_compare_atomic(node, operand.data(), count, operand.desc(), compare.data(),
                                  compare.desc(), result.data(), result.desc(), node.other,
                                  remote.addr, remote.key, FI_UINT64, FI_CSWAP, nullptr));
        node.cq.drain(1);
        EXPECT_TRUE(same_bytes(result.contents(), words_of(9, count)));
        node.rank.barrier();
        EXPECT_TRUE(same_bytes(target.contents(), words_of(2, count)));
      }
    }
  });
}

// More transfers at once than there are pinned chunks or streams, in both directions.
TEST(Device, ASeededCrowdOfTransfersAllArrive) {
  run_pair(device_config(), [](Node& node) {
    std::mt19937_64 random(env_number("NETSHM_TEST_SEED", 1));
    std::deque<Buffer> sources, targets;
    constexpr size_t kTransfers = 90;
    for (size_t n = 0; n < kTransfers; ++n) {
      const size_t size = 1 + random() % (700'000 >> random() % 3 * 4);
      const auto [from, to] = kCrossings[random() % kCrossings.size()];
      sources.emplace_back(node.domain, from, pattern(n, size));
      targets.emplace_back(node.domain, to, size);
    }
    std::vector<std::pair<Remote, Remote>> remotes;
    for (size_t n = 0; n < kTransfers; ++n) {
      const Remote source = exchange(node, sources[n]);
      remotes.emplace_back(source, exchange(node, targets[n]));
    }
    for (size_t n = 0; n < kTransfers; ++n) {
      if (n % 3 == 0) sources[n].send(node, n);
      if (n % 3 == 1) sources[n].write(node, remotes[n].second);
      if (n % 3 == 2) targets[n].read(node, remotes[n].first);
    }
    for (size_t n = 0; n < kTransfers; n += 3) targets[n].receive(node, n);
    node.cq.drain(kTransfers + kTransfers / 3);
    node.rank.barrier();
    for (size_t n = 0; n < kTransfers; ++n)
      EXPECT_TRUE(holds_pattern(targets[n].contents(), n)) << n;
  });
}

TEST(Device, WithoutMrHmemBuffersNeedNoDescriptorAndCanBeInjected) {
  run_pair({.caps = kDefaultCaps | FI_HMEM}, [](Node& node) {
    EXPECT_EQ(node.info().domain_attr->mr_mode & FI_MR_HMEM, 0);
    Buffer buffer(node.domain, kDevice, pattern(node.rank.id(), 100));
    buffer.region.close();
    if (node.first()) {
      FI_POST(fi_tinject(node, buffer.data(), 100, node.other, 0));
    } else {
      FI_POST(fi_trecv(node, buffer.data(), 100, nullptr, node.other, 0, 0, nullptr));
      node.cq.drain(1);
    }
    EXPECT_TRUE(holds_pattern(buffer.contents(), 0));
  });
}

TEST(Device, DeferredWorkKeepsItsDescriptors) {
  run_pair(device_config({.caps = kDefaultCaps | FI_TRIGGER}), [](Node& node) {
    Buffer buffer(node.domain, kDevice, pattern(node.rank.id(), 50'000));
    const Counter trigger(node.domain);
    const iovec whole = buffer.part();
    void* desc = buffer.desc();
    fi_op_tagged op{node, {&whole, &desc, 1, node.other, 0, 0, &buffer}, FI_COMPLETION};
    fi_deferred_work work{.threshold = 1, .triggering_cntr = trigger};
    work.op_type = node.first() ? FI_OP_TSEND : FI_OP_TRECV;
    work.op.tagged = &op;
    FI_CHECK(fi_control(node.domain.domain.fid(), FI_QUEUE_WORK, &work));
    FI_CHECK(fi_cntr_add(trigger, 1));
    node.cq.wait(&buffer);
    EXPECT_TRUE(holds_pattern(buffer.contents(), 0));
  });
}

TEST(Device, AnAllreduceSums) {
  if (!target().has_net()) GTEST_SKIP() << "shm has no collectives";
  run_nodes(3, device_config({.caps = FI_TAGGED | FI_COLLECTIVE}), [](Node& node) {
    netshm_ops_collective* ops = nullptr;
    FI_CHECK(fi_open_ops(node.ep.fid(), NETSHM_OPS_COLLECTIVE, 0, reinterpret_cast<void**>(&ops),
                         nullptr));
    const netshm_group_attr attr{1, 3, size_t(node.rank.id()), node.peers.data()};
    Fid<fid_mc> group;
    FI_CHECK(ops->create_group(node.ep.fid(), &attr, group.out(), nullptr));
    for (const auto& [from, to] : kCrossings) {
      for (const size_t count : {3, 150'000}) {
        Buffer source(node.domain, from, words_of(1 + node.rank.id(), count));
        Buffer result(node.domain, to, count * 8);
        FI_POST(fi_allreduce(node, source.data(), count, source.desc(), result.data(),
                             result.desc(), fi_mc_addr(group), FI_UINT64, FI_SUM, 0, &result));
        node.cq.wait(&result);
        EXPECT_TRUE(same_bytes(result.contents(), words_of(6, count)));
      }
    }
    node.rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
