// A peer is killed with traffic under way, and comes straight back at the same address.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kLives = kSanitized ? 12 : 100;
constexpr uint64_t kMessagesPerLife = 6;
constexpr uint64_t kKnock = 1 << 20;  // a tag apart from those of the lives

size_t size_in_life(uint64_t number) { return std::array<size_t, 3>{8, 5000, 200000}[number % 3]; }

// The receives take any tag of any life, so a stale or repeated message shows.
void converse_in_life(Endpoint& endpoint, fi_addr_t peer, uint64_t life) {
  for (uint64_t number = 0; number < kMessagesPerLife; ++number) {
    const uint64_t tag = life * kMessagesPerLife + number;
    const Bytes out = pattern(tag, size_in_life(number));
    Bytes in(kMiB);
    FI_POST(fi_trecv(endpoint.ep, in.data(), in.size(), nullptr, peer, 0, kKnock - 1, &in));
    endpoint.post_send(peer, out, tag);
    const Completion arrival = endpoint.cq.wait(&in);
    endpoint.cq.wait(&out);
    in.resize(arrival.len);
    if (arrival.tag != tag || in != out) throw Failure(numbered("a wrong message in life", life));
  }
}

bool victim_speaks_first(uint64_t life) { return life % 2 == 0; }
bool gets_new_av_entry(uint64_t life) { return life / 2 % 2 == 1; }

void live_one_life(Rank& rank, uint64_t life) {
  Endpoint endpoint(at_port("7000"));
  const fi_addr_t survivor = endpoint.av.insert(rank.await("survivor"));
  rank.publish(numbered("born", life), endpoint.name());
  if (victim_speaks_first(life)) endpoint.send(survivor, {}, kKnock);
  rank.await(numbered("mourned", life));
  converse_in_life(endpoint, survivor, life);

  const Bytes last_words = pattern(life, kRendezvous);
  endpoint.post_send(survivor, last_words, kKnock + 1);
  rank.publish(numbered("victim is busy", life));
  live_until_killed();
}

void outlive_all(Rank& rank) {
  Endpoint endpoint;
  rank.publish("survivor", endpoint.name());
  const Bytes name = rank.await("born 0");
  fi_addr_t victim = endpoint.av.insert(name);
  const Bytes unwanted(kRendezvous);
  Bytes last_words(kRendezvous);
  Holdings early{};

  for (uint64_t life = 0;; ++life) {
    ASSERT_EQ(rank.await(numbered("born", life)), name);
    if (victim_speaks_first(life)) {
      endpoint.receive(0, kKnock);
    } else {  // it may go to the past life and fail, but it brings the news
      const Bytes knock;
      post_acknowledged_send(endpoint, victim, knock, kKnock);
      endpoint.cq.outcome(&knock);
    }
    if (life > 0) {
      EXPECT_NE(endpoint.cq.outcome(&unwanted).err, 0);
      const bool heard = endpoint.cq.outcome(&last_words).err == 0;
      EXPECT_TRUE(!heard || holds_pattern(last_words, life - 1));
    }
    if (gets_new_av_entry(life)) {
      FI_CHECK(fi_av_remove(endpoint.av, &victim, 1, 0));
      victim = endpoint.av.insert(name);
    }
    rank.publish(numbered("mourned", life));
    converse_in_life(endpoint, victim, life);

    if (life == 4) early = Holdings::now();
    if (life == kLives) break;
    rank.await(numbered("victim is busy", life));
    endpoint.post_send(victim, unwanted, 0);
    endpoint.post_receive(last_words, kKnock + 1, victim);
    progress_for(life % 3 * 1ms);
    rank.publish(numbered("kill", life));
  }
  wait_until("what the dead left to be released", [&] { return Holdings::now() == early; });
  EXPECT_TRUE(endpoint.cq.stays_empty());
}

TEST(Restart, NewTrafficArrivesOnceAndNothingIsLeftBehind) {
  Job job(2);
  job.start(0, outlive_all);
  for (uint64_t life = 0; life <= kLives; ++life) {
    job.start(1, [life](Rank& rank) { live_one_life(rank, life); });
    if (life == kLives) break;
    job.await(numbered("kill", life), Meanwhile::kIdle);
    job.kill(1);
  }
  job.join(0);
}

}  // namespace
}  // namespace fabtest
