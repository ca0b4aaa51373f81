// Completion queues: formats, selective completion, completion levels and errors.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

TEST(CompletionQueue, EveryFormatFillsItsEntriesAndNoMore) {
  const std::pair<fi_cq_format, size_t> formats[] = {
      {FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
      {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
      {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
      {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}};
  for (const auto& format : formats) {
    run_nodes(1, {.cq = {.format = format.first}}, [size = format.second](Node& node) {
      std::array<uint64_t, 3> words{};
      for (uint64_t& word : words) {
        FI_POST(fi_trecv(node, &word, 8, nullptr, FI_ADDR_UNSPEC, 5, 0, &word));
        FI_POST(fi_tinjectdata(node, "payload", 8, 77, node.self, 5));
      }
      Bytes entries((words.size() + 1) * size, kUntouched);
      size_t count = 0;
      wait_until("three entries", [&] {
        count += std::max<ssize_t>(0, fi_cq_read(node.cq, &entries[count * size], 3 - count));
        return count == words.size();
      });
      for (size_t i = 0; i < count; ++i) {
        fi_cq_tagged_entry wanted{&words[i], FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 8, {}, 77, 5};
        fi_cq_tagged_entry got = wanted;
        memcpy(&got, &entries[i * size], size);
        wanted.buf = got.buf;  // defined for multi-receive buffers only
        EXPECT_EQ(memcmp(&got, &wanted, sizeof got), 0) << "entry " << i << " of size " << size;
      }
      EXPECT_TRUE(holds_only(std::span(entries).last(size), kUntouched));
    });
  }
}

TEST(CompletionQueue, ASmallOneIsNeverOverrun) {
  run_nodes(1, {.cq = {.size = 4, .format = FI_CQ_FORMAT_TAGGED}}, [](Node& node) {
    std::vector<Bytes> buffers(3000, Bytes(8));
    const Bytes message = pattern(1, 8);
    for (Bytes& buffer : buffers) node.post_receive(buffer);
    for (size_t i = 0; i < buffers.size(); ++i) node.post_send(node.self, message);
    node.cq.drain(2 * buffers.size());
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(CompletionQueue, EachDirectionMayHaveItsOwn) {
  run_alone([] {
    Domain domain;
    Av av(domain);
    Cq sends(domain);
    Cq receives(domain);
    Fid<fid_ep> ep;
    FI_CHECK(fi_endpoint(domain, domain.info.get(), ep.out(), nullptr));
    FI_CHECK(fi_ep_bind(ep, av.fid(), 0));
    FI_CHECK(fi_ep_bind(ep, sends.fid(), FI_TRANSMIT));
    FI_CHECK(fi_ep_bind(ep, receives.fid(), FI_RECV));
    FI_CHECK(fi_enable(ep));
    FI_CHECK(receive_tagged(ep, {}));
    FI_CHECK(send_tagged(ep, {.peer = av.insert(name_of(ep.fid()))}));
    EXPECT_EQ(sends.next().flags, FI_SEND | FI_TAGGED);
    EXPECT_EQ(receives.next().flags, FI_RECV | FI_TAGGED);
  });
}

TEST(CompletionQueue, SelectiveReportsWhatIsAskedForAndEveryError) {
  run_pair({.cq_bind_flags = FI_SELECTIVE_COMPLETION}, [](Node& node) {
    for (const size_t size : kProtocolSizes) {
      Bytes message = pattern(size, size);
      Bytes quiet(size);
      Bytes small(size / 2);
      Bytes loud(size);
      if (node.first()) {
        node.post_send(node.other, message);
        node.post_send(node.other, message);
        FI_CHECK(send_tagged(
            node,
            {.bytes = message, .peer = node.other, .context = &loud, .flags = FI_COMPLETION}));
      } else {
        node.post_receive(quiet);
        node.post_receive(small);
        FI_CHECK(receive_tagged(node, {.bytes = loud, .context = &loud, .flags = FI_COMPLETION}));
        EXPECT_EQ(node.cq.outcome(&small).err, FI_ETRUNC);
      }
      node.cq.wait(&loud);
      wait_until("the quiet operations", [&] {
        const netshm_stats stats = node.stats();
        return stats.pending_sends == 0 && (node.first() || quiet == message);
      });
      node.rank.barrier();
      EXPECT_FALSE(node.cq.poll());
    }
  });
}

TEST(CompletionQueue, AnErrorBlocksReadsUntilItIsTaken) {
  run_nodes(1, {}, [](Node& node) {
    fi_cq_err_entry error{};
    fi_cq_tagged_entry entry;
    EXPECT_EQ(fi_cq_readerr(node.cq, &error, 0), -FI_EAGAIN);
    Bytes bytes(4);
    node.post_receive(bytes);
    FI_POST(fi_tinject(node, "too long", 9, node.self, 0));
    EXPECT_EQ(FI_RETRY(fi_cq_read(node.cq, &entry, 1)), -FI_EAVAIL);
    EXPECT_EQ(fi_cq_read(node.cq, &entry, 1), -FI_EAVAIL);
    ASSERT_EQ(fi_cq_readerr(node.cq, &error, 0), 1);
    EXPECT_EQ(error.op_context, &bytes);
    EXPECT_EQ(fi_cq_read(node.cq, &entry, 1), -FI_EAGAIN);

    const std::string text = fi_cq_strerror(node.cq, error.prov_errno, error.err_data, nullptr, 0);
    EXPECT_GT(text.size(), 8U);
    char cut[6];
    fi_cq_strerror(node.cq, error.prov_errno, error.err_data, cut, sizeof cut);
    EXPECT_EQ(cut, text.substr(0, sizeof cut - 1));
  });
}

TEST(CompletionLevel, TheBufferIsFreeAtEveryLevel) {
  run_pair({}, [](Node& node) {
    for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
      for (const size_t size : kProtocolSizes) {
        if (node.first()) {
          Bytes message = pattern(level, size);
          FI_CHECK(send_tagged(node, {.bytes = message, .peer = node.other, .flags = level}));
          node.cq.drain(1);
          std::ranges::fill(message, 0);
        } else {
          EXPECT_TRUE(same_bytes(node.receive(size), pattern(level, size)));
        }
      }
    }
  });
}

TEST(CompletionLevel, ATransmittedMessageOutlivesItsSender) {
  run_ranks(2, [](Rank& rank) {
    Node node(rank);
    if (node.first()) {
      node.send(node.other, pattern(1, 100));
      node.ep.close();
    }
    rank.barrier();
    if (!node.first()) {
      EXPECT_TRUE(same_bytes(node.receive(100), pattern(1, 100)));
    }
  });
}

// Rank 1 stays out of libfabric from the moment that rank 0 has its completion.
TEST(CompletionLevel, DeliveredDataIsVisibleAtTheTarget) {
  run_pair({}, [](Node& node) {
    Region region(node.domain, kProtocolSizes.back());
    const Remote remote = node.exchange(region);
    for (const auto operation : {send_tagged, write_remote, add_remote}) {
      for (const size_t size : kProtocolSizes) {
        if (operation == add_remote && size > 9000) continue;
        const auto landing = std::span(region.bytes).first(size);
        Bytes message = pattern(size, size);
        std::ranges::fill(landing, 0);
        if (!node.first() && operation == send_tagged) FI_CHECK(receive_tagged(node, {landing}));
        node.rank.barrier();
        if (node.first()) {
          FI_CHECK(operation(node, {.bytes = message,
                                    .peer = node.other,
                                    .remote = remote,
                                    .flags = FI_DELIVERY_COMPLETE}));
        } else {
          usleep(3000);  // long enough for an acknowledgement to pass for delivery
        }
        const std::string done = std::to_string(size) + std::to_string(uintptr_t(operation));
        if (node.first()) {
          node.cq.drain(1);
          node.rank.publish(done);
        } else {
          node.rank.await(done);
          EXPECT_TRUE(same_bytes(landing, message));
        }
      }
    }
  });
}

TEST(CompletionLevel, AMatchCompleteSendWaitsForItsReceive) {
  run_pair({}, [](Node& node) {
    Bytes message = pattern(1, 8);
    if (node.first()) {
      FI_CHECK(
          send_tagged(node, {.bytes = message, .peer = node.other, .flags = FI_MATCH_COMPLETE}));
      EXPECT_TRUE(node.cq.stays_empty(30ms));
      node.rank.barrier();
      node.cq.drain(1);
    } else {
      node.rank.barrier();
      EXPECT_EQ(node.receive(8), message);
    }
  });
}

}  // namespace
}  // namespace fabtest
