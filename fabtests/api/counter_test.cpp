// Counters, and the operations that they trigger.
#include <rdma/fi_trigger.h>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

TEST(Counters, AreSetAndAddedTo) {
  run_alone([] {
    Domain domain;
    const Counter counter(domain);
    FI_CHECK(fi_cntr_set(counter, 10));
    FI_CHECK(fi_cntr_add(counter, 5));
    FI_CHECK(fi_cntr_seterr(counter, 3));
    FI_CHECK(fi_cntr_adderr(counter, 1));
    EXPECT_EQ(counter.value(), 15U);
    EXPECT_EQ(counter.errors(), 4U);
    EXPECT_EQ(fi_cntr_wait(counter, 15, 0), 0);
    EXPECT_EQ(fi_cntr_wait(counter, 16, 0), -FI_ETIMEDOUT);
  });
}

TEST(Counters, CountEachOfTheSixEventsWithoutTheQueue) {
  const Config config{.caps = kDefaultCaps | FI_RMA_EVENT,
                      .cq_bind_flags = FI_SELECTIVE_COMPLETION,
                      .enable = false};
  run_pair(config, [](Node& node) {
    // Per round: a send; a write and an atomic; a read and two fetching atomics.
    const std::pair<uint64_t, uint64_t> events[] = {{FI_SEND, 1},  {FI_RECV, 1},
                                                    {FI_WRITE, 2}, {FI_REMOTE_WRITE, 2},
                                                    {FI_READ, 3},  {FI_REMOTE_READ, 3}};
    std::vector<Counter*> counters;
    for (const auto& event : events) counters.push_back(&node.bind_counter(event.first));
    node.connect();
    Region region(node.domain, kProtocolSizes.back());
    const Remote at = node.exchange(region);
    uint64_t rounds = 0;
    for (const size_t size : kProtocolSizes) {
      Bytes out(size), in(size), fetched(size);
      std::array<uint64_t, 3> words{};
      node.post_receive(in);
      node.post_send(node.other, out);
      FI_CHECK(write_remote(node, {.bytes = out, .peer = node.other, .remote = at}));
      FI_POST(fi_inject_atomic(node, &words[0], 1, node.other, at.addr, at.key, FI_UINT64, FI_SUM));
      FI_CHECK(read_remote(node, {.bytes = fetched, .peer = node.other, .remote = at}));
      FI_POST(fi_fetch_atomic(node, &words[0], 1, nullptr, &words[1], nullptr, node.other, at.addr,
                              at.key, FI_UINT64, FI_SUM, nullptr));
      FI_POST(fi_compare_atomic(node, &words[0], 1, nullptr, &words[0], nullptr, &words[2], nullptr,
                                node.other, at.addr, at.key, FI_UINT64, FI_CSWAP, nullptr));
      ++rounds;
      for (size_t i = 0; i < counters.size(); ++i) {
        ASSERT_EQ(fi_cntr_wait(*counters[i], rounds * events[i].second, patience_ms()), 0) << i;
        EXPECT_EQ(counters[i]->value(), rounds * events[i].second) << i;
      }
      node.rank.barrier();
    }
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(Counters, CountInjectsAndErrors) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    const Counter& sends = node.bind_counter(FI_SEND);
    const Counter& failures = node.bind_counter(FI_RECV | FI_READ);
    node.connect();
    Bytes bytes(4);
    node.post_receive(bytes);
    FI_POST(fi_tinject(node, "too long", 9, node.self, 0));
    FI_CHECK(read_remote(node, {.bytes = bytes, .peer = node.self, .remote = {0, 12345}}));
    wait_until("two errors", [&] { return failures.errors() == 2; });
    sends.reach(1);
    EXPECT_EQ(failures.value(), 0U);
    EXPECT_EQ(sends.errors(), 0U);
  });
}

TEST(Counters, ARegionCountsWritesToItAlone) {
  run_nodes(1, {.caps = kDefaultCaps | FI_RMA_EVENT}, [](Node& node) {
    const Counter counter(node.domain);
    Region counted(node.domain, kMiB, Region::kAllAccess, FI_RMA_EVENT);
    Region other(node.domain, kMiB);
    FI_CHECK(fi_mr_bind(counted.mr, counter.fid(), FI_REMOTE_WRITE));
    FI_CHECK(fi_mr_enable(counted.mr));
    EXPECT_EQ(fi_close(counter.fid()), -FI_EBUSY);
    for (const size_t size : {size_t{8}, kMiB}) {
      Bytes bytes(size);
      for (const Region* region : {&counted, &other}) {
        FI_CHECK(write_remote(node, {.bytes = bytes,
                                     .peer = node.self,
                                     .remote = region->remote(),
                                     .flags = FI_DELIVERY_COMPLETE}));
        node.cq.drain(1);
        FI_CHECK(
            read_remote(node, {.bytes = bytes, .peer = node.self, .remote = region->remote()}));
        node.cq.drain(1);
      }
    }
    fetch_add(node, node.self, counted.remote(), 1);
    EXPECT_EQ(counter.value(), 3U);
  });
}

Config triggering(bool enable = true) {
  return {.caps = kDefaultCaps | FI_TRIGGER | FI_RMA_EVENT, .enable = enable};
}

fi_triggered_context when(const Counter& counter, size_t threshold) {
  return {FI_TRIGGER_THRESHOLD, {.threshold = {counter, threshold}}};
}

TEST(Trigger, OperationsStartInThresholdOrderThenInPostingOrder) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter counter(node.domain);
    std::array contexts = {when(counter, 3), when(counter, 1), when(counter, 9), when(counter, 3),
                           when(counter, 0)};
    for (uint64_t tag = 0; tag < contexts.size(); ++tag) {
      FI_CHECK(send_tagged(
          node, {.peer = node.self, .tag = tag, .context = &contexts[tag], .flags = FI_TRIGGER}));
    }
    const auto expect_tags = [&](std::initializer_list<uint64_t> tags) {
      for (const uint64_t tag : tags) {
        FI_CHECK(receive_tagged(node, {.ignore = ~0ULL}));
        EXPECT_EQ(node.cq.wait(nullptr).tag, tag);
        node.cq.wait(&contexts[tag]);
      }
      EXPECT_TRUE(node.cq.stays_empty());
    };
    expect_tags({4});
    FI_CHECK(fi_cntr_add(counter, 5));
    expect_tags({1, 0, 3});
    FI_CHECK(fi_cntr_set(counter, 9));
    expect_tags({2});
  });
}

TEST(Trigger, AnArrivalForwardsItsOwnData) {
  run_pair(triggering(false), [](Node& node) {
    const Counter& arrivals = node.bind_counter(FI_RECV);
    node.connect();
    Region region(node.domain, 100'000);
    const Remote remote = node.exchange(region);
    if (node.first()) {
      node.send(node.other, pattern(1, region.bytes.size()));
      EXPECT_EQ(node.cq.wait(nullptr).data, 7U);
      EXPECT_TRUE(holds_pattern(region.bytes, 1));
    } else {
      fi_triggered_context context = when(arrivals, 1);
      FI_CHECK(write_remote(node, {.bytes = region.bytes,
                                   .peer = node.other,
                                   .remote = remote,
                                   .data = 7,
                                   .context = &context,
                                   .flags = FI_TRIGGER | FI_REMOTE_CQ_DATA}));
      node.post_receive(region.bytes);
      node.cq.wait(&context);
    }
  });
}

TEST(Trigger, AWaitingOperationIsCancelledOrDroppedAtClose) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter counter(node.domain);
    std::array contexts = {when(counter, 1), when(counter, 2)};
    for (auto& context : contexts) {
      FI_CHECK(send_tagged(node, {.peer = node.self, .context = &context, .flags = FI_TRIGGER}));
    }
    FI_CHECK(fi_cancel(node.ep.fid(), &contexts[0]));
    EXPECT_EQ(node.cq.outcome(&contexts[0]).err, FI_ECANCELED);
    node.ep.close();
    FI_CHECK(fi_cntr_add(counter, 2));
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(Trigger, TensOfThousandsAreCancelledOneByOne) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter counter(node.domain);
    std::vector contexts(60'000, when(counter, 1));
    for (auto& context : contexts) {
      FI_CHECK(send_tagged(node, {.peer = node.self, .context = &context, .flags = FI_TRIGGER}));
    }
    for (size_t i = contexts.size(); i-- > 1;) {
      FI_CHECK(fi_cancel(node.ep.fid(), &contexts[i]));
      ASSERT_EQ(node.cq.next().op_context, &contexts[i]);
    }
    FI_CHECK(fi_cntr_add(counter, 1));
    node.cq.wait(&contexts[0]);
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

int control_work(Node& node, int command, void* argument) {
  return fi_control(node.domain.domain.fid(), command, argument);
}

// Each request waits for the one before it, so one push runs them all, in order.
TEST(DeferredWork, EveryKindRunsInAChain) {
  const Config config{.caps = triggering().caps, .hints = [](fi_info& hints) {
                        hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
                      }};
  run_nodes(1, config, [](Node& node) {
    const Counter chain(node.domain);
    const Counter received(node.domain);
    const Counter last(node.domain);
    Region region(node.domain, 8);
    uint64_t five = 5, fifteen = 15, fetched = 0, compared = 0, read = 0, untagged = 0, tagged = 0;
    const iovec five_iov{&five, 8}, read_iov{&read, 8}, untagged_iov{&untagged, 8},
        tagged_iov{&tagged, 8};
    fi_ioc five_ioc{&five, 1}, fifteen_ioc{&fifteen, 1}, fetched_ioc{&fetched, 1},
        compared_ioc{&compared, 1};
    const fi_rma_iov bytes{region.remote().addr, 8, region.remote().key};
    const fi_rma_ioc word{bytes.addr, 1, bytes.key};
    const fi_msg_atomic sum{&five_ioc, nullptr, 1, node.self, &word, 1, FI_UINT64, FI_SUM};
    fi_msg_atomic swap = sum;
    swap.op = FI_CSWAP;

    fi_op_rma write{node, {&five_iov, nullptr, 1, node.self, &bytes, 1}, FI_DELIVERY_COMPLETE};
    fi_op_atomic add{node, sum, FI_DELIVERY_COMPLETE};
    fi_op_fetch_atomic fetch{node, sum, {&fetched_ioc, nullptr, 1}};
    fi_op_compare_atomic compare{
        node, swap, {&compared_ioc, nullptr, 1}, {&fifteen_ioc, nullptr, 1}};
    fi_op_rma get{node, {&read_iov, nullptr, 1, node.self, &bytes, 1}};
    fi_op_msg send{node, {&read_iov, nullptr, 1, node.self}};
    fi_op_tagged tsend{node, {&read_iov, nullptr, 1, node.self, 3, 0, &tsend}, FI_COMPLETION};
    fi_op_msg receive{node, {&untagged_iov, nullptr, 1, FI_ADDR_UNSPEC}};
    fi_op_tagged treceive{node, {&tagged_iov, nullptr, 1, FI_ADDR_UNSPEC, 3}};
    fi_op_cntr set{last, 40}, raise{last, 2};
    fi_deferred_work work[] = {
        {{}, 1, chain, chain, FI_OP_WRITE, {.rma = &write}},
        {{}, 2, chain, chain, FI_OP_ATOMIC, {.atomic = &add}},
        {{}, 3, chain, chain, FI_OP_FETCH_ATOMIC, {.fetch_atomic = &fetch}},
        {{}, 4, chain, chain, FI_OP_COMPARE_ATOMIC, {.compare_atomic = &compare}},
        {{}, 5, chain, chain, FI_OP_READ, {.rma = &get}},
        {{}, 6, chain, chain, FI_OP_SEND, {.msg = &send}},
        {{}, 7, chain, chain, FI_OP_TSEND, {.tagged = &tsend}},
        {{}, 8, chain, received, FI_OP_RECV, {.msg = &receive}},
        {{}, 1, received, received, FI_OP_TRECV, {.tagged = &treceive}},
        {{}, 2, received, nullptr, FI_OP_CNTR_SET, {.cntr = &set}},
        {{}, 2, received, nullptr, FI_OP_CNTR_ADD, {.cntr = &raise}}};
    for (fi_deferred_work& each : work) FI_CHECK(control_work(node, FI_QUEUE_WORK, &each));
    progress_for(5ms);
    EXPECT_EQ(region.at<uint64_t>(), 0U);

    FI_CHECK(fi_cntr_adderr(chain, 1));  // errors count towards a threshold
    last.reach(42);
    EXPECT_EQ((std::array{fetched, compared, read, untagged, tagged}),
              (std::array<uint64_t, 5>{10, 15, 5, 5, 5}));
    EXPECT_EQ(node.cq.next().flags, FI_SEND | FI_TAGGED);  // the one that asked
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(DeferredWork, IsCancelledSinglyByCounterOrAltogether) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter first(node.domain);
    const Counter second(node.domain);
    const Counter sum(node.domain);
    fi_op_cntr adds[] = {{sum, 1}, {sum, 10}, {sum, 100}, {sum, 1000}};
    fi_deferred_work work[] = {{{}, 1, first, nullptr, FI_OP_CNTR_ADD, {.cntr = &adds[0]}},
                               {{}, 1, first, nullptr, FI_OP_CNTR_ADD, {.cntr = &adds[1]}},
                               {{}, 1, second, nullptr, FI_OP_CNTR_ADD, {.cntr = &adds[2]}},
                               {{}, 2, first, nullptr, FI_OP_CNTR_ADD, {.cntr = &adds[3]}}};
    for (fi_deferred_work& each : work) FI_CHECK(control_work(node, FI_QUEUE_WORK, &each));
    EXPECT_EQ(control_work(node, FI_CANCEL_WORK, &work[0]), 0);
    EXPECT_EQ(control_work(node, FI_CANCEL_WORK, &work[0]), -FI_ENOENT);
    EXPECT_EQ(control_work(node, FI_FLUSH_WORK, &work[2]), 0);
    FI_CHECK(fi_cntr_add(first, 1));
    FI_CHECK(fi_cntr_add(second, 1));
    sum.reach(10);
    EXPECT_EQ(control_work(node, FI_FLUSH_WORK, nullptr), 0);
    FI_CHECK(fi_cntr_add(first, 1));
    progress_for(5ms);
    EXPECT_EQ(sum.value(), 10U);
  });
}

}  // namespace
}  // namespace fabtest
