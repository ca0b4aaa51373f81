// Operations that counters trigger, and deferred work.
#include <rdma/fi_trigger.h>

#include "fabtests/api/sleeper.hpp"

namespace fabtest {
namespace {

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

TEST(Trigger, AThresholdThatWasReachedOutlastsAReset) {
  run_nodes(1, triggering(false), [](Node& node) {
    const Counter& sends = node.bind_counter(FI_SEND);
    node.connect();
    Region region(node.domain, 8);
    for (int round = 0; round < 20; ++round) {
      fi_triggered_context context = when(sends, 1);
      FI_CHECK(write_remote(node, {.bytes = region.bytes,
                                   .peer = node.self,
                                   .remote = region.remote(),
                                   .context = &context,
                                   .flags = FI_TRIGGER}));
      node.send(node.self, {});
      FI_CHECK(fi_cntr_set(sends, 0));
      node.cq.wait(&context);
    }
  });
}

TEST(Trigger, OneThatFindsNoRoomLetsSleepersSleepAndStartsLater) {
  Config config = triggering();
  config.cq.wait_obj = FI_WAIT_FD;
  run_nodes(1, config, [](Node& node) {
    const Counter counter(node.domain);
    while (fi_trecv(node, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr) == 0) {
    }
    fi_triggered_context context = when(counter, 1);
    FI_CHECK(receive_tagged(node, {.tag = 2, .context = &context, .flags = FI_TRIGGER}));
    FI_CHECK(fi_cntr_add(counter, 1));
    FI_CHECK(fi_cntr_set(counter, 0));
    fid* cq = node.cq.fid();
    int refusals = 0;
    for (int i = 0; i < 100; ++i) refusals += fi_trywait(node.domain.fabric, &cq, 1) != 0;
    EXPECT_LT(refusals, 10);
    node.send(node.self, {}, 1);
    node.send(node.self, {}, 2);
    node.cq.wait(&context);
  });
}

TEST(Trigger, AnInjectedSwapKeepsItsComparand) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter counter(node.domain);
    Region region(node.domain, 8);
    region.at<uint64_t>() = 5;
    uint64_t operand = 9, comparand = 5, fetched = 0;
    const fi_ioc operands{&operand, 1}, comparands{&comparand, 1};
    fi_ioc results{&fetched, 1};
    const fi_rma_ioc word{region.remote().addr, 1, region.remote().key};
    fi_triggered_context context = when(counter, 1);
    const fi_msg_atomic swap{&operands, nullptr,   1,        node.self, &word,
                             1,         FI_UINT64, FI_CSWAP, &context};
    FI_CHECK(fi_compare_atomicmsg(node, &swap, &comparands, nullptr, 1, &results, nullptr, 1,
                                  FI_INJECT | FI_TRIGGER));
    operand = comparand = 0;
    FI_CHECK(fi_cntr_add(counter, 1));
    node.cq.wait(&context);
    EXPECT_EQ(region.at<uint64_t>(), 9U);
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

TEST(DeferredWork, AMultiReceiveOutlivesItsCompletionCounter) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter start(node.domain);
    std::optional<Counter> received(node.domain);
    Bytes bytes(kMiB);
    const iovec part{bytes.data(), bytes.size()};
    fi_op_msg receive{
        node, {&part, nullptr, 1, FI_ADDR_UNSPEC, &bytes}, FI_MULTI_RECV | FI_COMPLETION};
    fi_deferred_work work{{}, 0, start, *received, FI_OP_RECV, {.msg = &receive}};
    FI_CHECK(control_work(node, FI_QUEUE_WORK, &work));
    const auto send_one = [&] {
      FI_POST(fi_inject(node, "x", 1, node.self));
      node.cq.wait(&bytes);
    };
    send_one();
    received.reset();
    const Counter successor(node.domain);  // which probably has the same memory
    send_one();
    EXPECT_EQ(successor.value(), 0U);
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

// A receive of a word from anybody, with tag 0.
struct DeferredReceive {
  DeferredReceive(Domain& domain, fid_ep* ep, const Counter& trigger, size_t threshold,
                  const Counter& done)
      : op{ep, {&whole, nullptr, 1, FI_ADDR_UNSPEC}}, work{{},   threshold,   trigger,
                                                           done, FI_OP_TRECV, {.tagged = &op}} {
    FI_CHECK(fi_control(domain.domain.fid(), FI_QUEUE_WORK, &work));
  }

  uint64_t word = 0;
  iovec whole{&word, sizeof word};
  fi_op_tagged op;
  fi_deferred_work work;
};

TEST(DeferredWork, WaitingOnItsCounterAloneMakesProgress) {
  run_pair(triggering(), [](Node& node) {
    node.send(node.other, {}, 1);
    node.receive(0, 1);
    uint64_t seven = 7;
    if (node.first()) {
      node.rank.await("queued");
      doze_for(300ms);  // the receiver's progress thread has gone to rest by then
      FI_POST(fi_tinject(node, &seven, sizeof seven, node.other, 0));
      return;
    }
    const Counter trigger(node.domain), done(node.domain);
    const DeferredReceive receive(node.domain, node, trigger, 0, done);
    node.rank.publish("queued");
    EXPECT_EQ(fi_cntr_wait(done, 1, patience_ms()), 0);
    EXPECT_EQ(receive.word, seven);
  });
}

TEST(DeferredWork, HoldsItsCounterUntilItStartsAndOutlivesItThen) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter trigger(node.domain);
    Counter done(node.domain);
    const DeferredReceive receive(node.domain, node, trigger, 1, done);
    ASSERT_EQ(fi_close(done.fid()), -FI_EBUSY);
    FI_CHECK(fi_cntr_add(trigger, 1));
    done.close();
    const Counter heir(node.domain);  // perhaps in the same memory
    node.send(node.self, Bytes(8, 1));
    wait_until("the message", [&] { return node.stats().posted_receives == 0; });
    EXPECT_NE(receive.word, 0U);
    EXPECT_EQ(heir.value(), 0U);
  });
}

TEST(DeferredWork, OutlivesItsCounterInASharedContextThatServesNobodyYet) {
  run_alone([] {
    Endpoint endpoint(triggering(false));
    Fid<fid_ep>& shared = endpoint.keep<Fid<fid_ep>>();
    FI_CHECK(fi_srx_context(endpoint.domain, nullptr, shared.out(), nullptr));
    const Counter trigger(endpoint.domain);
    Counter done(endpoint.domain);
    const DeferredReceive receive(endpoint.domain, shared, trigger, 0, done);
    done.close();
    const Counter heir(endpoint.domain);
    FI_CHECK(fi_ep_bind(endpoint, shared.fid(), 0));
    endpoint.enable();
    endpoint.send(endpoint.av.insert(endpoint.name()), Bytes(8, 1));
    wait_until("the message", [&] { return endpoint.stats().posted_receives == 0; });
    EXPECT_NE(receive.word, 0U);
    EXPECT_EQ(heir.value(), 0U);
  });
}

TEST(DeferredWork, RunsOnAnErrorThoughATriggeredCallWaitsOn) {
  run_nodes(1, triggering(), [](Node& node) {
    const Counter counter(node.domain), sum(node.domain);
    fi_triggered_context context = when(counter, 1);
    FI_CHECK(send_tagged(node, {.peer = node.self, .context = &context, .flags = FI_TRIGGER}));
    fi_op_cntr add{sum, 1};
    fi_deferred_work work{{}, 1, counter, nullptr, FI_OP_CNTR_ADD, {.cntr = &add}};
    FI_CHECK(control_work(node, FI_QUEUE_WORK, &work));
    FI_CHECK(fi_cntr_adderr(counter, 1));
    EXPECT_EQ(sum.value(), 1U);
    EXPECT_TRUE(node.cq.stays_empty());
    node.ep.close();
  });
}

TEST(DeferredWorkThreads, ItsCountersCloseAsSoonAsItHasCounted) {
  run_alone([] {
    Domain domain({.caps = triggering().caps, .threading = FI_THREAD_SAFE});
    for (int round = 0; round < 300 && !testing::Test::HasFailure(); ++round) {
      Counter trigger(domain), sum(domain);
      fi_op_cntr add{sum, 1};
      fi_deferred_work work{{}, 1, trigger, nullptr, FI_OP_CNTR_ADD, {.cntr = &add}};
      FI_CHECK(fi_control(domain.domain.fid(), FI_QUEUE_WORK, &work));
      run_threads(2, [&](int thread) {
        if (thread == 1) return void(FI_CHECK(fi_cntr_add(trigger, 1)));
        FI_CHECK(fi_cntr_wait(sum, 1, patience_ms()));
        sum.close();
      });
    }
  });
}

}  // namespace
}  // namespace fabtest
