// Queues that are longer than usual, or full: nothing hangs, and only those wait who fill them.
#include <poll.h>

#include <list>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr size_t kMany = kSanitized ? 150'000 : 1'000'000;
constexpr size_t kLong = 2 * kMiB;  // a rendezvous on every path
constexpr uint64_t kWanted = 1;
constexpr uint64_t kUnwanted = 2;
constexpr auto kBigJob = 60s;
const Config kForThreads{.threading = FI_THREAD_SAFE,
                         .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}};

// Takes so many completions, which may be truncated receives.
void reap(Endpoint& endpoint, size_t count) {
  std::array<fi_cq_tagged_entry, 256> entries;
  const auto done = [&] {
    const ssize_t taken = fi_cq_read(endpoint.cq, entries.data(), std::min(count, entries.size()));
    if (taken == -FI_EAVAIL) {
      fi_cq_err_entry error{};
      count -= FI_CHECK(fi_cq_readerr(endpoint.cq, &error, 0));
      if (error.err != FI_ETRUNC) throw Failure(fi_strerror(error.err));
    } else if (taken != -FI_EAGAIN) {
      count -= FI_CHECK(taken);
    }
    return taken != -FI_EAGAIN;
  };
  while (count > 0) idle_until("a completion", done);
}

// Injects until it has been refused for a while. Returns how many were accepted.
size_t inject_until_refused(Endpoint& from, fi_addr_t to, size_t size = 1) {
  const Bytes bytes(size);
  size_t accepted = 0;
  for (auto last = Clock::now(); Clock::now() - last < scaled(100ms);) {
    if (fi_tinject(from, bytes.data(), size, to, kUnwanted) == -FI_EAGAIN) {
      doze_for(1ms);
    } else if (++accepted % 64 == 0) {
      last = Clock::now();
    }
  }
  return accepted;
}

void take_unwanted(Endpoint& endpoint, size_t count) {
  for (size_t i = 0; i < count; ++i)
    FI_CHECK(fi_trecv(endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, kUnwanted, 0, nullptr));
  reap(endpoint, count);
}

TEST(Queues, HoldAMillionReceives) {
  const auto receiver = [](Node& node) {
    std::vector<uint32_t> numbers(kMany);
    for (uint32_t& each : numbers)
      ASSERT_EQ(fi_trecv(node, &each, sizeof each, nullptr, node.other, 0, 0, nullptr), 0);
    node.rank.publish("posted");
    reap(node, kMany);
    for (uint32_t i = 0; i < kMany; ++i) ASSERT_EQ(numbers[i], i);
  };
  run_pair({}, receiver, [](Node& node) {
    node.rank.await("posted", Meanwhile::kDoze);
    for (uint32_t i = 0; i < kMany; ++i) FI_POST(fi_tinject(node, &i, sizeof i, node.other, 0));
  });
}

// As an MPI's barrier follows its MPI_Isends. The receives are short, to spare the copies.
TEST(Queues, HoldAMillionLongSendsAheadOfTheOneThatIsAwaited) {
  const auto sender = [](Node& node) {
    const Bytes bytes(kLong);
    for (size_t i = 0; i < kMany; ++i)
      ASSERT_EQ(fi_tsend(node, bytes.data(), kLong, nullptr, node.other, kUnwanted, nullptr), 0);
    ASSERT_EQ(fi_tinject(node, nullptr, 0, node.other, kWanted), 0);
    wait_until(
        "the peer", [&] { return node.rank.published("matched"); }, kBigJob);
    reap(node, kMany);
  };
  run_pair({}, sender, [](Node& node) {
    Bytes nothing;
    node.post_receive(nothing, kWanted, node.other);
    EXPECT_EQ(node.cq.outcome(&nothing, kBigJob).err, 0);
    node.rank.publish("matched");
    take_unwanted(node, kMany);
  });
}

TEST(Queues, LetABacklogGrowForAReceiverThatProbes) {
  constexpr size_t kAhead = 200'000;
  const auto sender = [](Node& node) {
    for (size_t i = 0; i < kAhead; ++i)
      FI_POST(fi_tinject(node, nullptr, 0, node.other, kUnwanted));
    FI_POST(fi_tinject(node, nullptr, 0, node.other, kWanted));
  };
  run_pair({}, sender, [](Node& node) {
    fi_context2 context;
    const fi_msg_tagged peek{.addr = node.other, .tag = kWanted, .context = &context};
    wait_until("the probe to succeed", [&] {
      FI_CHECK(fi_trecvmsg(node, &peek, FI_PEEK | FI_COMPLETION));
      return node.cq.outcome(&context).err == 0;
    });
  });
}

TEST(Queues, LetOnlyThePeerWaitThatHoldsTheBacklog) {
  constexpr size_t kUsualBacklog = 1000;
  const auto senders = [](Node& node) {
    const size_t accepted = inject_until_refused(node, node.other);
    Endpoint innocent(node, {});
    const Bytes nothing;
    for (size_t i = 0; i < kUsualBacklog; ++i)
      post_acknowledged_send(innocent, node.other, nothing);
    node.cq.drain(kUsualBacklog);
    innocent.send(node.other, pattern(1, 8), kWanted);
    node.rank.publish_value("accepted", accepted);
    node.rank.await("taken");
  };
  run_pair({}, senders, [](Node& node) {
    const auto accepted = node.rank.await_value<size_t>("accepted");
    EXPECT_TRUE(holds_pattern(node.receive(8, kWanted), 1));
    take_unwanted(node, accepted);
    node.rank.publish("taken");
  });
}

TEST(Queues, LeaveRoomForAPeerThatReceivesBesideSomeThatDoNot) {
  const Setting received("FI_NET_UNEXPECTED_LIMIT", "1MiB");
  const Setting sent("FI_NET_SEND_LIMIT", "8MiB");
  // Short injects fill the limit on their number, and long ones that on their bytes.
  for (const size_t size : {size_t{0}, 4 * kKiB}) {
    run_alone([size] {
      Endpoint sender;
      const std::list<Endpoint> stalled(2);
      for (const Endpoint& each : stalled)
        inject_until_refused(sender, sender.av.insert(each.name()), size);
      Endpoint willing;
      Bytes bytes = pattern(1, 2 * kKiB);
      const std::array<iovec, 2> parts{{{bytes.data(), kKiB}, {&bytes[kKiB], kKiB}}};
      const fi_msg_tagged message{parts.data(), nullptr, 2, sender.av.insert(willing.name())};
      FI_POST(fi_tsendmsg(sender, &message, FI_INJECT));
      EXPECT_EQ(willing.receive(bytes.size()), bytes);
    });
  }
}

// MPICH injects for an MPI_Isend, and spins if that is refused.
TEST(Queues, HoldInjectsBeyondTheSendLimitForAPeerThatTakesNone) {
  constexpr size_t kCount = 100'000;  // more than the transmit queue's size, too
  const Setting unexpected("FI_NET_UNEXPECTED_LIMIT", "1MiB");
  const Setting sent("FI_NET_SEND_LIMIT", "1MiB");
  const Setting stalled("FI_NET_STALL_LIMIT", "80MiB");
  const auto sender = [](Node& node) {
    const Bytes bytes(256);
    for (size_t i = 0; i < kCount; ++i)
      FI_POST(fi_tinject(node, bytes.data(), bytes.size(), node.other, kUnwanted));
    node.send(node.other, bytes, kWanted);
    EXPECT_LT(inject_until_refused(node, node.other, 4 * kKiB) * 4 * kKiB, 80 * kMiB);
    node.rank.publish("refused");
  };
  run_pair({}, sender, [](Node& node) {
    node.receive(256, kWanted);
    node.rank.await("refused");
  });
}

TEST(Queues, NameTheLimitThatIsReachedOnce) {
  run_alone([] {
    const std::string log = log_of("warn", [] {
      Endpoint sender;
      Endpoint receiver;
      take_unwanted(receiver, inject_until_refused(sender, sender.av.insert(receiver.name())));
    });
    for (const char* limit : {"limit on unexpected messages", "limit on pending injects"}) {
      EXPECT_NE(log.find(limit), std::string::npos) << log;
      EXPECT_EQ(log.find(limit), log.rfind(limit)) << log;
    }
  });
}

// One thread is refused, and another runs an event loop on the same queue.
void hear_of_room(bool sleeps_first) {
  const auto sender = [&](Node& node) {
    pollfd wait{.events = POLLIN};
    FI_CHECK(fi_control(node.cq.fid(), FI_GETWAIT, &wait.fd));
    fid* queue = node.cq.fid();
    const auto may_sleep = [&] { return fi_trywait(node.domain.fabric, &queue, 1) == 0; };
    const size_t accepted = inject_until_refused(node, node.other);
    if (sleeps_first) {
      idle_until("a sleep", [&] { return fi_tinject(node, "", 1, node.other, 0) && may_sleep(); });
    }
    std::thread([&] {
      node.rank.publish_value("accepted", accepted);
      while (!node.rank.published("taken") || !may_sleep()) fi_cq_read(node.cq, nullptr, 0);
    }).join();
    if (sleeps_first || may_sleep()) {
      EXPECT_EQ(poll(&wait, 1, 3000), 1) << "there is room, and nothing says so";
    }
    EXPECT_EQ(fi_tinject(node, "", 1, node.other, 0), 0);
  };
  run_pair(kForThreads, sender, [](Node& node) {
    take_unwanted(node, node.rank.await_value<size_t>("accepted", Meanwhile::kDoze));
    node.rank.publish("taken");
  });
}

TEST(Room, IsNewsToEveryThread) { hear_of_room(false); }
TEST(Room, WakesASleeperWhateverOtherThreadsDo) { hear_of_room(true); }

}  // namespace
}  // namespace fabtest
