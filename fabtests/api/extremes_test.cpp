// The least and the greatest value that each argument may have.
#include <rdma/fi_trigger.h>

#include <climits>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

TEST(Extremes, ACounterHoldsAnyValueAndWraps) {
  run_alone([] {
    Domain domain;
    const Counter counter(domain);
    FI_CHECK(fi_cntr_set(counter, UINT64_MAX));
    FI_CHECK(fi_cntr_seterr(counter, UINT64_MAX));
    EXPECT_EQ(std::pair(counter.value(), counter.errors()), std::pair(UINT64_MAX, UINT64_MAX));
    for (const int timeout : {INT_MIN, -1, 0, INT_MAX}) {
      EXPECT_EQ(fi_cntr_wait(counter, UINT64_MAX, timeout), 0);
      EXPECT_EQ(fi_cntr_wait(counter, 0, timeout), 0);
    }
    FI_CHECK(fi_cntr_add(counter, 3));
    FI_CHECK(fi_cntr_adderr(counter, UINT64_MAX));
    EXPECT_EQ(std::pair(counter.value(), counter.errors()), std::pair(2UL, UINT64_MAX - 1));
  });
}

TEST(Extremes, DeferredWorkTakesAnyThreshold) {
  run_alone([] {
    Domain domain;
    const Counter trigger(domain);
    const Counter result(domain);
    fi_op_cntr add{result, 1};
    for (const uint64_t threshold : {uint64_t{0}, UINT64_MAX}) {
      fi_deferred_work work{.threshold = threshold,
                            .triggering_cntr = trigger,
                            .op_type = FI_OP_CNTR_ADD,
                            .op = {.cntr = &add}};
      FI_CHECK(fi_control(domain.domain.fid(), FI_QUEUE_WORK, &work));
      FI_CHECK(fi_cntr_set(trigger, threshold > 0 ? threshold - 1 : 0));
      EXPECT_EQ(result.value(), 1U);
      if (threshold > 0) FI_CHECK(fi_cntr_adderr(trigger, 5));  // the sum is beyond 64 bits
    }
    EXPECT_EQ(result.value(), 2U);
  });
}

TEST(Extremes, SizesInAttributesAreOnlyHints) {
  for (const size_t size : {size_t{1}, SIZE_MAX}) {
    const Config config{.av = {.type = FI_AV_TABLE, .count = size, .ep_per_node = size},
                        .cq = {.size = size,
                               .format = FI_CQ_FORMAT_TAGGED,
                               .wait_obj = FI_WAIT_UNSPEC,
                               .wait_cond = FI_CQ_COND_THRESHOLD}};
    run_nodes(1, config, [size](Node& node) {
      Fid<fid_eq> eq;
      fi_eq_attr attr{.size = size, .flags = FI_WRITE};
      FI_CHECK(fi_eq_open(node.domain.fabric, &attr, eq.out(), nullptr));
      uint32_t event = 0;
      EXPECT_EQ(fi_eq_write(eq, UINT32_MAX, nullptr, 0, 0), 0);
      EXPECT_EQ(fi_eq_read(eq, &event, nullptr, 0, 0), 0);
      EXPECT_EQ(event, UINT32_MAX);

      fi_cq_tagged_entry entry;
      FI_CHECK(receive_tagged(node, {}));
      FI_POST(fi_tinject(node, nullptr, 0, node.self, 0));
      EXPECT_EQ(fi_cq_sread(node.cq, nullptr, 0, nullptr, INT_MAX), 0);
      EXPECT_EQ(fi_cq_sread(node.cq, &entry, SIZE_MAX, nullptr, INT_MIN), 1);
      EXPECT_EQ(fi_cq_read(node.cq, &entry, SIZE_MAX), -FI_EAGAIN);
      EXPECT_EQ(fi_cq_sread(node.cq, &entry, 0, reinterpret_cast<void*>(SIZE_MAX), 0), -FI_EAGAIN);
    });
  }
}

TEST(Extremes, TagsDataAndContextsUseAllTheirBits) {
  run_nodes(1, {}, [](Node& node) {
    void* const context = reinterpret_cast<void*>(UINTPTR_MAX);
    for (const size_t size : kProtocolSizes) {
      for (const uint64_t ignore : {uint64_t{0}, UINT64_MAX}) {
        Bytes out = pattern(1, size);
        Bytes in(size);
        // A receive may claim more room than any message needs.
        FI_POST(fi_trecv(node, in.data(), SSIZE_MAX, nullptr, node.self, ~ignore, ignore, context));
        FI_POST(fi_tsenddata(node, out.data(), size, nullptr, UINT64_MAX, node.self, UINT64_MAX,
                             nullptr));
        const Completion done = node.cq.wait(context);
        EXPECT_EQ(std::tuple(done.tag, done.data, done.len),
                  std::tuple(UINT64_MAX, UINT64_MAX, size));
        EXPECT_TRUE(holds_pattern(in, 1));
        node.cq.wait(nullptr);
      }
    }
  });
}

TEST(Extremes, EveryTransferMayBeEmpty) {
  run_nodes(1, {.mr_mode = 0}, [](Node& node) {
    Fid<fid_mr> empty;
    constexpr uint64_t kKey = UINT64_MAX - 1;
    FI_CHECK(
        fi_mr_reg(node.domain, nullptr, 0, Region::kAllAccess, 0, kKey, 0, empty.out(), nullptr));
    const fi_addr_t to = node.self;
    FI_POST(fi_recvv(node, nullptr, nullptr, 0, to, nullptr));
    FI_POST(fi_sendv(node, nullptr, nullptr, 0, to, nullptr));
    FI_POST(fi_write(node, nullptr, 0, nullptr, to, 0, kKey, nullptr));
    FI_POST(fi_writev(node, nullptr, nullptr, 0, to, 0, kKey, nullptr));
    FI_POST(fi_read(node, nullptr, 0, nullptr, to, 0, kKey, nullptr));
    FI_POST(fi_readv(node, nullptr, nullptr, 0, to, 0, kKey, nullptr));
    FI_POST(fi_atomic(node, nullptr, 0, nullptr, to, 0, kKey, FI_UINT64, FI_SUM, nullptr));
    FI_POST(fi_fetch_atomic(node, nullptr, 0, nullptr, nullptr, nullptr, to, 0, kKey, FI_UINT64,
                            FI_SUM, nullptr));
    FI_POST(fi_compare_atomic(node, nullptr, 0, nullptr, nullptr, nullptr, nullptr, nullptr, to, 0,
                              kKey, FI_UINT64, FI_CSWAP, nullptr));
    FI_POST(fi_inject_write(node, nullptr, 0, to, 0, kKey));
    FI_POST(fi_inject_writedata(node, nullptr, 0, 1, to, 0, kKey));  // the target hears of this one
    const fi_msg_rma nowhere{.addr = to};
    FI_POST(fi_writemsg(node, &nowhere, 0));
    FI_POST(fi_readmsg(node, &nowhere, 0));
    node.cq.drain(12);
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(Extremes, AMultiReceiveTakesAnyMinimum) {
  for (const size_t least : {size_t{0}, SIZE_MAX}) {
    run_nodes(1, {}, [least](Node& node) {
      FI_CHECK(set_option(node.ep.fid(), FI_OPT_MIN_MULTI_RECV, least));
      Bytes in(16);
      FI_CHECK(receive_untagged(node, {.bytes = in, .context = &in, .flags = FI_MULTI_RECV}));
      size_t messages = 0;
      for (bool released = false; !released; ++messages) {
        FI_POST(fi_inject(node, "1234567", 8, node.self));
        released = node.cq.wait(&in).flags & FI_MULTI_RECV;
      }
      EXPECT_EQ(messages, least == 0 ? 2U : 1U);
    });
  }
}

TEST(Extremes, LimitsMayBeLoweredToNothing) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    for (int option = FI_OPT_MAX_MSG_SIZE; option <= FI_OPT_INJECT_ATOMIC_SIZE; ++option) {
      FI_CHECK(set_option(node.ep.fid(), option, size_t{0}));
    }
    node.connect();
    EXPECT_EQ(fi_tinject(node, "", 1, node.self, 0), -FI_EMSGSIZE);
    node.send(node.self, {});
    EXPECT_EQ(node.receive(0).size(), 0U);
  });
}

TEST(Extremes, ListsAndBuffersMayHaveNoRoom) {
  run_nodes(1, {}, [](Node& node) {
    EXPECT_EQ(fi_av_insert(node.av, nullptr, 0, nullptr, 0, nullptr), 0);
    EXPECT_EQ(fi_av_insertsym(node.av, "host1", 0, "1", 0, nullptr, 0, nullptr), 0);
    EXPECT_EQ(fi_av_remove(node.av, nullptr, 0, 0), 0);
    EXPECT_EQ(fi_trywait(node.domain.fabric, nullptr, 0), 0);
    const Bytes name = node.name();
    for (const size_t room : {0, 1}) {
      std::array<char, 2> text = {'?', '?'};
      size_t size = room;
      EXPECT_EQ(fi_av_lookup(node.av, node.self, text.data(), &size), 0);
      EXPECT_EQ(std::exchange(size, room), name.size());
      EXPECT_EQ(fi_getname(node.ep.fid(), text.data(), &size), -FI_ETOOSMALL);
      size = room;
      fi_av_straddr(node.av, name.data(), text.data(), &size);
      EXPECT_NE(fi_cq_strerror(node.cq, INT_MIN, nullptr, text.data(), room), nullptr);
      FI_CHECK(receive_tagged(node, {.context = &text}));
      fi_cancel(node.ep.fid(), &text);
      fi_cq_err_entry error{.err_data = text.data(), .err_data_size = room};
      EXPECT_EQ(fi_cq_readerr(node.cq, &error, 0), 1);
      EXPECT_EQ(text[room], '?');
    }
  });
}

TEST(Extremes, AnAddressMayLeaveAnyNumberOfBitsToContexts) {
  for (const int bits : {0, 1, 32, 63}) {
    run_nodes(1, {.av = {.type = FI_AV_TABLE, .rx_ctx_bits = bits}}, [bits](Node& node) {
      const Endpoint second(node, {});
      const Endpoint third(node, {});
      node.av.insert(second.name());
      EXPECT_EQ(fi_av_insert(node.av, third.name().data(), 1, nullptr, 0, nullptr), bits < 63);
      node.send(node.self, pattern(1, 8));
      EXPECT_TRUE(holds_pattern(node.receive(8, 0, node.self), 1));
    });
  }
}

TEST(Extremes, ASharedReceiveContextTakesAnySize) {
  run_alone([] {
    Domain domain;
    for (const size_t size : {size_t{0}, SIZE_MAX}) {
      fi_rx_attr attr{.size = size};
      Fid<fid_ep> shared;
      FI_CHECK(fi_srx_context(domain, &attr, shared.out(), nullptr));
      FI_CHECK(receive_tagged(shared, {}));
      EXPECT_GT(shared->ops->rx_size_left(shared), 0);
    }
  });
}

}  // namespace
}  // namespace fabtest
