// Which receive gets which message, and what happens when they do not fit.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

TEST(Matching, TheOldestFittingReceiveWins) {
  run_nodes(1, {}, [](Node& node) {
    // Exact and wildcard receives live in different places, which must not change their order.
    const Call receives[] = {{.tag = 0x21},
                             {.tag = 0x10, .ignore = 0x0f},
                             {.peer = node.self, .tag = 0x11},
                             {.ignore = ~0ULL},
                             {.tag = 0x11}};
    std::array<uint64_t, 5> words{};
    for (size_t i = 0; i < words.size(); ++i) {
      Call call = receives[i];
      call.bytes = bytes_of(words[i]);
      FI_CHECK(receive_tagged(node, call));
    }
    uint64_t number = 0;
    for (const uint64_t tag : {0x11, 0x11, 0x11, 0x11, 0x21}) {
      ++number;
      FI_POST(fi_tinject(node, &number, sizeof number, node.self, tag));
    }
    node.cq.drain(words.size());
    EXPECT_EQ(words, (std::array<uint64_t, 5>{5, 1, 2, 3, 4}));
  });
}

TEST(Matching, TheOldestFittingMessageWins) {
  run_nodes(1, {}, [](Node& node) {
    for (const uint64_t tag : {0x21, 0x12, 0x11, 0x13, 0x99}) {
      FI_POST(fi_tinject(node, nullptr, 0, node.self, tag));
    }
    await_unexpected(node, 0x99);
    const auto matched = [&](uint64_t tag, uint64_t ignore) {
      FI_CHECK(receive_tagged(node, {.tag = tag, .ignore = ignore}));
      return node.cq.next().tag;
    };
    EXPECT_EQ(matched(0x11, 0), 0x11U);
    EXPECT_EQ(matched(0x1f, 0x0f), 0x12U);
    EXPECT_EQ(matched(0, ~0ULL), 0x21U);
    EXPECT_EQ(matched(0, ~0ULL), 0x13U);
  });
}

TEST(Matching, TaggedAndUntaggedNeverMeet) {
  run_nodes(1, {}, [](Node& node) {
    FI_CHECK(receive_tagged(node, {.ignore = ~0ULL}));
    FI_POST(fi_inject(node, nullptr, 0, node.self));
    EXPECT_TRUE(node.cq.stays_empty());
    FI_CHECK(receive_untagged(node, {}));
    EXPECT_EQ(node.cq.next().flags, FI_RECV | FI_MSG);
  });
}

TEST(Matching, ThirtyThousandUnexpectedAreTakenInReverse) {
  run_pair({}, [](Node& node) {
    constexpr uint64_t kCount = 30'000;
    if (node.first()) {
      for (uint64_t tag = 1; tag <= kCount; ++tag)
        FI_POST(fi_tinject(node, &tag, 8, node.other, tag));
      return;
    }
    await_unexpected(node, kCount);
    for (uint64_t tag = kCount; tag > 0; --tag) {
      ASSERT_TRUE(same_bytes(node.receive(8, tag), bytes_of(tag)));
    }
  });
}

TEST(Matching, ADirectedReceiveTakesItsSendersMessage) {
  run_ranks(3, [](Rank& rank) {
    Node node(rank, with_remote_rank(rank, 2));
    std::array<Bytes, 3> buffers = {Bytes(8), Bytes(8), Bytes(8)};
    for (const int from : {2, 1, 0}) node.post_receive(buffers[from], 0, node.peers[from]);
    rank.barrier();
    for (const fi_addr_t peer : node.peers) node.send(peer, pattern(rank.id(), 8));
    for (const int from : {0, 1, 2}) {
      EXPECT_EQ(node.cq.wait(&buffers[from]).source, node.peers[from]);
      EXPECT_TRUE(holds_pattern(buffers[from], from));
    }
    rank.barrier();
  });
}

TEST(Matching, TheSourceIsIgnoredWithoutTheCapability) {
  run_pair({.caps = FI_TAGGED}, [](Node& node) {
    node.send(node.other, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(node.receive(8, 0, node.self), 1));
  });
}

TEST(Matching, MessagesMayComeBeforeTheirSendersAreInserted) {
  run_ranks(3, [](Rank& rank) {
    Endpoint endpoint(with_remote_rank(rank, 2));
    const std::vector<Bytes> names = rank.gather_bytes(endpoint.name());
    if (rank.id() != 0) {
      const fi_addr_t receiver = endpoint.av.insert(names[0]);
      const Bytes large = pattern(rank.id(), kMiB);
      endpoint.post_send(receiver, large);
      endpoint.send(receiver, pattern(rank.id(), 8));
      endpoint.send(receiver, {}, rank.id());
      endpoint.cq.wait(&large);
    } else {
      for (const uint64_t tag : {1, 2}) {
        FI_CHECK(receive_tagged(endpoint, {.tag = tag}));
        EXPECT_EQ(endpoint.cq.next().source, FI_ADDR_NOTAVAIL);
      }
      EXPECT_EQ(endpoint.av.insert(names[2]), 0U);
      EXPECT_EQ(endpoint.av.insert(names[1]), 1U);
      for (const int sender : {1, 2}) {
        EXPECT_TRUE(same_bytes(endpoint.receive(kMiB, 0, 2 - sender), pattern(sender, kMiB)));
        EXPECT_TRUE(same_bytes(endpoint.receive(kMiB, 0, 2 - sender), pattern(sender, 8)));
      }
    }
    rank.barrier();
  });
}

TEST(Truncation, DeliversThePrefixAndSparesTheNextMessage) {
  run_pair({}, [](Node& node) {
    for (const size_t size : kProtocolSizes) {
      for (const size_t room : {size / 2, size_t{0}}) {
        for (const Arrival arrival : kArrivals) {
          SCOPED_TRACE(testing::Message() << size << " into " << room);
          const Bytes message = pattern(size, size);
          Bytes bytes(size, kUntouched);
          const auto prefix = std::span(bytes).first(room);
          stage(node, arrival, message, [&] { FI_CHECK(receive_tagged(node, {prefix})); });
          if (node.first()) {
            node.cq.wait(&message);
            node.send(node.other, pattern(1, 50), 1);
            continue;
          }
          const Completion done = node.cq.next();
          EXPECT_EQ(done.err, FI_ETRUNC);
          EXPECT_EQ(done.flags, FI_RECV | FI_TAGGED);
          EXPECT_EQ(done.len, room);
          EXPECT_EQ(done.olen, size - room);
          EXPECT_TRUE(holds_pattern(prefix, size));
          EXPECT_EQ(node.receive(50, 1), pattern(1, 50));
          EXPECT_TRUE(holds_only(std::span(bytes).subspan(room), kUntouched));
        }
      }
    }
  });
}

Completion probe(Node& node, fi_context& context, uint64_t flags, std::span<uint8_t> bytes = {}) {
  FI_CHECK(receive_tagged(node, {.bytes = bytes, .tag = 7, .context = &context, .flags = flags}));
  return node.cq.outcome(&context);
}

// Rank 0 sends two messages of each size with tag 7; rank 1 has both before `take` runs.
void with_two_waiting(const std::function<void(Node&, size_t)>& take) {
  run_pair({}, [&](Node& node) {
    for (const size_t size : kProtocolSizes) {
      SCOPED_TRACE(size);
      if (node.first()) {
        const std::array<Bytes, 2> messages = {pattern(1, size), pattern(2, size)};
        for (const Bytes& each : messages) {
          FI_POST(fi_tsenddata(node, each.data(), size, nullptr, 99, node.other, 7, nullptr));
        }
        node.send(node.other, {}, 8);
        node.cq.drain(messages.size());
      } else {
        node.receive(0, 8);
        take(node, size);
        fi_context context;
        EXPECT_EQ(probe(node, context, FI_PEEK).err, FI_ENOMSG);
      }
      node.rank.barrier();
    }
  });
}

// libfabric's own fi_rdm_tagged_peek leaves err_data to chance.
TEST(Peek, ThatFindsNothingWritesNoErrorData) {
  run_pair({}, [](Node& node) {
    fi_context context;
    FI_CHECK(receive_tagged(node, {.tag = 7, .context = &context, .flags = FI_PEEK}));
    fi_cq_tagged_entry entry;
    ASSERT_EQ(FI_RETRY(fi_cq_read(node.cq, &entry, 1)), -FI_EAVAIL);
    Bytes bystander = pattern(1, 64);
    fi_cq_err_entry error{.err_data = bystander.data(), .err_data_size = bystander.size()};
    ASSERT_EQ(fi_cq_readerr(node.cq, &error, 0), 1);
    EXPECT_EQ(error.err, FI_ENOMSG);
    EXPECT_EQ(error.err_data_size, 0U);
    EXPECT_EQ(bystander, pattern(1, 64));
    EXPECT_STREQ(fi_cq_strerror(node.cq, error.prov_errno, error.err_data, nullptr, 0),
                 "no matching message has arrived");
  });
}

TEST(Peek, DescribesAMessageAndLeavesIt) {
  with_two_waiting([](Node& node, size_t size) {
    fi_context context;
    const Completion seen = probe(node, context, FI_PEEK);
    EXPECT_EQ(seen.err, 0);
    EXPECT_EQ(seen.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(std::tuple(seen.len, seen.tag, seen.data), std::tuple(size, 7U, 99U));
    EXPECT_EQ(seen.source, node.other);
    for (const uint64_t seed : {1, 2}) EXPECT_TRUE(holds_pattern(node.receive(size, 7), seed));
  });
}

TEST(Peek, AClaimedMessageGoesToItsContextAlone) {
  with_two_waiting([](Node& node, size_t size) {
    fi_context context;
    EXPECT_EQ(probe(node, context, FI_PEEK | FI_CLAIM).len, size);
    EXPECT_TRUE(holds_pattern(node.receive(size, 7), 2));
    Bytes bytes(size);
    // Open MPI names neither the right source nor the tag here.
    FI_CHECK(receive_tagged(
        node, {.bytes = bytes, .peer = node.self, .context = &context, .flags = FI_CLAIM}));
    EXPECT_EQ(node.cq.wait(&context).len, size);
    EXPECT_TRUE(holds_pattern(bytes, 1));
  });
}

TEST(Peek, DiscardingCompletesTheSend) {
  with_two_waiting([](Node& node, size_t) {
    fi_context context;
    EXPECT_EQ(probe(node, context, FI_PEEK | FI_DISCARD).err, 0);
    EXPECT_EQ(probe(node, context, FI_PEEK | FI_CLAIM).err, 0);
    Bytes bytes(8, kUntouched);
    EXPECT_EQ(probe(node, context, FI_CLAIM | FI_DISCARD, bytes).err, 0);
    EXPECT_TRUE(holds_only(bytes, kUntouched));
  });
}

TEST(Cancel, AnUnmatchedReceiveCompletesOnceAndTakesNothing) {
  run_nodes(1, {}, [](Node& node) {
    const Call shapes[] = {{}, {.peer = node.self}, {.ignore = ~0ULL}};
    Bytes bytes(8, kUntouched);
    for (const auto receive : {receive_tagged, receive_untagged}) {
      for (Call call : shapes) {
        call.bytes = bytes;
        call.context = &bytes;
        FI_CHECK(receive(node, call));
        EXPECT_EQ(fi_cancel(node.ep.fid(), &bytes), 0);
        const Completion done = node.cq.outcome(&bytes);
        EXPECT_EQ(done.err, FI_ECANCELED);
        EXPECT_EQ(done.flags, FI_RECV | (receive == receive_tagged ? FI_TAGGED : FI_MSG));
        fi_cancel(node.ep.fid(), &bytes);  // now an unknown context
      }
    }
    node.send(node.self, pattern(1, 8));
    EXPECT_TRUE(node.cq.stays_empty());
    EXPECT_TRUE(holds_only(bytes, kUntouched));
  });
}

TEST(Cancel, AReceiveInMidTransferCompletesOnce) {
  run_pair({}, [](Node& node) {
    const Bytes message = pattern(1, 16 * kMiB);
    Bytes bytes(message.size());
    stage(node, Arrival::kUnexpected, message, [&] { node.post_receive(bytes); });
    node.first() ? void(node.rank.await("matched", Meanwhile::kIdle))
                 : node.rank.publish("matched");
    EXPECT_EQ(fi_cancel(node.ep.fid(), node.first() ? const_cast<Bytes*>(&message) : &bytes), 0);
    EXPECT_EQ(node.cq.next().err, 0);
    EXPECT_TRUE(node.first() || bytes == message);
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

}  // namespace
}  // namespace fabtest
