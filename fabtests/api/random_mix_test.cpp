// A seeded mix of all operations among three ranks, against a model. Every rank draws the same
// plan for each round, performs its part, and so knows what the others did to it.
#include <random>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr int kMixRanks = 3;
constexpr size_t kSteps = 48;                // per round
constexpr size_t kSlot = 160 * 1024;         // step n of a round owns slot n of its target's region
constexpr size_t kTotalAt = kSteps * kSlot;  // a word to which everybody adds

enum Kind { kTagged, kUntagged, kWrite, kRead, kAdd, kFetchAdd, kSwap, kKinds };

struct Step {
  Kind kind;
  int from;
  int to;
  size_t size;
  uint64_t tag;
  uint64_t seed;
  bool inject;
};

class Mix {
 public:
  Mix(Node& node, uint64_t seed)
      : node_(node), plan_random_(seed), own_random_(seed * kMixRanks + node.rank.id()) {}

  void run_round() {
    std::vector<Step> plan(kSteps);
    for (Step& step : plan) step = draw_step();
    std::vector<const Step*> incoming;
    for (const Step& step : plan) {
      if (step.to == me() && step.kind <= kUntagged) incoming.push_back(&step);
    }
    for (size_t n = 0; n < kSteps; ++n) {
      if (plan[n].from == me()) start(plan[n], n * kSlot);
      apply_to_model(plan[n], n * kSlot);
      if (!incoming.empty() && own_random_() % 6 == 0) post_receive(incoming);
      if (own_random_() % 4 == 0) progress();
    }
    while (!incoming.empty()) post_receive(incoming);
    for (; !pending_.empty(); pending_.pop_front()) check(pending_.front());
    node_.rank.barrier();
    EXPECT_TRUE(same_bytes(region_.bytes, models_[me()]));
    EXPECT_FALSE(node_.cq.poll());
    node_.rank.barrier();
  }

 private:
  struct Pending {
    Bytes bytes;
    std::optional<Bytes> wanted;
    const Step* message = nullptr;  // that a receive must get
    std::array<uint64_t, 2> operands{};
  };

  int me() const { return node_.rank.id(); }

  Step draw_step() {
    const auto below = [this](size_t limit) { return plan_random_() % limit; };
    Step step{Kind(below(kKinds)), int(below(kMixRanks)), int(below(kMixRanks))};
    step.size = step.kind >= kAdd ? 8 : below(kSlot >> below(17));
    step.tag = below(4);
    step.seed = plan_random_();
    step.inject = below(2) == 0 && step.size <= node_.inject_size();
    return step;
  }

  void start(const Step& step, size_t slot) {
    Pending& pending = pending_.emplace_back(Pending{pattern(step.seed, step.size)});
    const auto old = std::span(models_[step.to]).subspan(slot, step.size);
    const Remote at = remotes_[step.to] + (step.kind == kAdd ? kTotalAt : slot);
    const uint64_t inject = step.inject ? FI_INJECT : 0;
    Call call{pending.bytes, node_.peers[step.to], step.tag, 0, at, step.seed, &pending};
    call.flags = inject | (step.kind <= kUntagged ? FI_REMOTE_CQ_DATA : FI_DELIVERY_COMPLETE);
    if (step.kind == kRead || step.kind >= kFetchAdd)
      pending.wanted.emplace(old.begin(), old.end());
    auto& [operand, compare] = pending.operands;
    memcpy(&operand, pattern(step.seed, 8).data(), 8);
    memcpy(&compare, &models_[step.to][slot], 8);
    compare += step.tag % 2;  // so that half of the swaps fail
    const void* in = &operand;
    const void* against = &compare;

    switch (step.kind) {
      case kTagged: FI_CHECK(send_tagged(node_, call)); break;
      case kUntagged: FI_CHECK(send_untagged(node_, call)); break;
      case kWrite: FI_CHECK(write_remote(node_, call)); break;
      case kAdd: FI_CHECK(add_remote(node_, call)); break;
      case kRead:
        call.flags = 0;
        FI_CHECK(read_remote(node_, call));
        break;
      case kFetchAdd:
        FI_POST(fi_fetch_atomic(node_, in, 1, nullptr, call.bytes.data(), nullptr, call.peer,
                                at.addr, at.key, FI_UINT64, FI_SUM, &pending));
        break;
      default:
        FI_POST(fi_compare_atomic(node_, in, 1, nullptr, against, nullptr, call.bytes.data(),
                                  nullptr, call.peer, at.addr, at.key, FI_UINT64, FI_CSWAP,
                                  &pending));
    }
    if (step.inject && !pending.wanted) std::ranges::fill(pending.bytes, 0);
  }

  void apply_to_model(const Step& step, size_t slot) {
    const auto bytes =
        std::span(models_[step.to]).subspan(step.kind == kAdd ? kTotalAt : slot, step.size);
    if (step.kind == kWrite || (step.kind == kSwap && step.tag % 2 == 0))
      fill_pattern(bytes, step.seed);
    if (step.kind == kAdd || step.kind == kFetchAdd) {
      uint64_t amount = 0;
      fill_pattern(bytes_of(amount), step.seed);
      *reinterpret_cast<uint64_t*>(bytes.data()) += amount;
    }
  }

  // A directed receive gets the oldest message of its sender that fits, whenever that arrives.
  void post_receive(std::vector<const Step*>& incoming) {
    const Step& aim = *incoming[own_random_() % incoming.size()];
    const uint64_t ignore = aim.kind == kTagged ? own_random_() % 4 : ~0ULL;
    const auto match = std::ranges::find_if(incoming, [&](const Step* step) {
      return step->kind == aim.kind && step->from == aim.from &&
             ((step->tag ^ aim.tag) & ~ignore) == 0;
    });
    const Step& message = **match;
    incoming.erase(match);
    const size_t room = own_random_() % 5 == 0 ? message.size / 2 : message.size + 3;
    Pending& pending =
        pending_.emplace_back(Pending{Bytes(room), pattern(message.seed, message.size), &message});
    pending.wanted->resize(room);
    const auto receive = aim.kind == kTagged ? receive_tagged : receive_untagged;
    FI_CHECK(receive(node_, {.bytes = pending.bytes,
                             .peer = node_.peers[aim.from],
                             .tag = aim.tag,
                             .ignore = ignore,
                             .context = &pending}));
  }

  void check(const Pending& pending) {
    const Completion done = node_.cq.outcome(&pending);
    const Step* message = pending.message;
    EXPECT_EQ(done.err, message != nullptr && message->size > pending.bytes.size() ? FI_ETRUNC : 0);
    EXPECT_TRUE(!pending.wanted || same_bytes(pending.bytes, *pending.wanted));
    if (message == nullptr) return;
    EXPECT_EQ(done.len + done.olen, message->size);
    EXPECT_EQ(done.data, message->seed);
    EXPECT_TRUE(message->kind == kUntagged || done.tag == message->tag);
  }

  Node& node_;
  std::mt19937_64 plan_random_;
  std::mt19937_64 own_random_;
  Region region_{node_.domain, kTotalAt + 8};
  std::vector<Remote> remotes_ = node_.rank.gather(region_.remote());
  std::vector<Bytes> models_{kMixRanks, Bytes(region_.bytes.size())};
  std::deque<Pending> pending_;
};

void run_mix(const Host* host) {
  const uint64_t seed = env_number("NETSHM_TEST_SEED", 1);
  const uint64_t rounds = env_number("NETSHM_TEST_MIX_ROUNDS", kSanitized ? 10 : 60);
  const auto body = [&](Rank& rank) {
    Node node(rank, with_remote_rank(rank, 2));
    Mix mix(node, seed);
    for (uint64_t round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", round " << round);
      mix.run_round();
    }
  };
  run_ranks(kMixRanks, body, host);
}

TEST(RandomMix, AgreesWithTheModel) { run_mix(nullptr); }

TEST(RandomMix, AgreesWithTheModelUnderLoss) {
  SKIP_UNLESS(target().has_net() && target().on_loopback());
  const Host host;
  host.lose_packets(3);
  run_mix(&host);
}

}  // namespace
}  // namespace fabtest
