// Matching and cancelling cost about the same in any order. Each test compares the processor time
// of the worst order with that of the best: a search of the whole queue makes it hundreds of times
// as much, and the margin is twenty.
#include <ctime>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kQueued = 40000;

// As an MPI's: any tag of a communicator, any source, and both.
constexpr std::array<uint64_t, 3> kMasks{0xffff, 0xff0000, 0xffffff};

struct Queues {
  Endpoint endpoint;
  fi_addr_t self = endpoint.av.insert(endpoint.name());
  std::vector<fi_context2> contexts = std::vector<fi_context2>(kQueued);

  void send(uint64_t number) { FI_POST(fi_tinject(endpoint, nullptr, 0, self, number << 24 | 7)); }
  void receive(uint64_t number, uint64_t flags = 0) {
    const fi_addr_t from = number % 2 == 0 ? self : FI_ADDR_UNSPEC;
    const fi_msg_tagged receive{
        nullptr, nullptr, 0, from, number << 24 | 7, kMasks[number % 3], &contexts[number]};
    FI_POST(fi_trecvmsg(endpoint, &receive, flags | FI_COMPLETION));
  }
  void expect(uint64_t number, int error = 0) {
    const Completion completion = endpoint.cq.next();
    if (completion.op_context != &contexts[number] || completion.err != error) {
      throw Failure(numbered("a wrong completion in place of", number));
    }
  }
};

using Step = void (*)(Queues&, uint64_t number);

void expect_any_order_alike(Step fill, Step take) {
  run_alone([&] {
    Queues queues;
    const auto cost = [&](bool newest_first) {
      for (uint64_t i = 0; i < kQueued; ++i) fill(queues, i);
      wait_until("the queue to fill", [&] {
        const netshm_stats stats = queues.endpoint.stats();
        return stats.posted_receives + stats.unexpected_messages == kQueued;
      });
      const std::clock_t start = std::clock();
      for (uint64_t i = 0; i < kQueued; ++i) take(queues, newest_first ? kQueued - 1 - i : i);
      return std::clock() - start;
    };
    const std::clock_t oldest_first = cost(false);
    const std::clock_t newest_first = cost(true);
    EXPECT_LT(std::max(oldest_first, newest_first), 20 * std::min(oldest_first, newest_first));
  });
}

void queue_receive(Queues& queues, uint64_t number) { queues.receive(number); }
void queue_message(Queues& queues, uint64_t number) { queues.send(number); }

TEST(MixedWorstOrder, OfMessagesForWildcardReceives) {
  expect_any_order_alike(queue_receive, [](Queues& queues, uint64_t number) {
    queues.send(number);
    queues.expect(number);
  });
}

TEST(MixedWorstOrder, OfWildcardReceivesAndPeeksForUnexpectedMessages) {
  expect_any_order_alike(queue_message, [](Queues& queues, uint64_t number) {
    for (const uint64_t flags : {FI_PEEK, 0ULL}) {
      queues.receive(number, flags);
      queues.expect(number);
    }
  });
}

TEST(MixedWorstOrder, OfCancels) {
  expect_any_order_alike(queue_receive, [](Queues& queues, uint64_t number) {
    FI_CHECK(fi_cancel(queues.endpoint.ep.fid(), &queues.contexts[number]));
    queues.expect(number, FI_ECANCELED);
  });
}

}  // namespace
}  // namespace fabtest
