#include "engine/match_queue.hpp"

#include <gtest/gtest.h>

#include <list>

#include "tests/support/dice.hpp"

namespace netshm::test {
namespace {

/// A MatchQueue beside plain lists, in which the first entry that fits is the right one.
class MatchModel {
 public:
  explicit MatchModel(uint64_t seed) : dice_(seed) {
    for (size_t i = 0; i < peers_.size(); ++i) peers_[i].names.index = i;
  }

  /// One side runs ahead for a while, so that the queues grow long enough to be indexed.
  void run_phase() {
    const unsigned posts = dice_.pick({3, 50, 97});
    for (size_t steps = dice_.below(300); steps > 0 && !testing::Test::HasFailure(); --steps) {
      dice_.percent(posts) ? post() : arrive();
      if (dice_.one_in(30)) cancel();
      if (dice_.one_in(30)) arrive_in_a_run();
    }
    std::swap(peers_[0].names, peers_[dice_.below(peers_.size())].names);
    queue_.sources_changed();
  }

 private:
  static bool fits(const Receive& receive, uint64_t tag, fi_addr_t sender) {
    return (receive.tag | receive.ignore) == (tag | receive.ignore) &&
           (receive.source == sender || receive.source == FI_ADDR_UNSPEC);
  }
  uint64_t any_tag() { return dice_.below(tags_) | dice_.below(2) << 63; }

  void* any_context() { return reinterpret_cast<void*>(dice_.below(100)); }

  void cancel() {
    const void* context = any_context();
    const auto first = std::ranges::find_if(
        receives_, [&](const Receive& receive) { return receive.completion.context == context; });
    ASSERT_EQ(queue_.find_posted(context), first == receives_.end() ? nullptr : &*first);
    if (first != receives_.end()) receives_.erase(first);
  }

  void post() {
    Receive& receive =
        receives_.emplace_back(Kind::tagged, Pattern{}, CompletionContext{}, iovec{});
    receive.tag = any_tag();
    receive.ignore =
        dice_.percent(wildcards_)
            ? dice_.pick({1ULL << 63, 3ULL, 0xf0ULL, ~0ULL, dice_.below(masks_) + 0ULL})
            : 0;
    receive.completion.context = any_context();
    receive.source = dice_.one_in(2) ? FI_ADDR_UNSPEC : dice_.below(peers_.size());
    const auto first = std::ranges::find_if(messages_, [&](const Unexpected& message) {
      return fits(receive, message.frame.tag, message.peer->names.index);
    });
    ASSERT_EQ(queue_.find_message(receive), first == messages_.end() ? nullptr : &*first);
    if (first == messages_.end()) return queue_.add(receive);
    MatchQueue::remove(*first);
    messages_.erase(first);
    receives_.pop_back();
  }

  void arrive() {
    if (!dice_.percent(repeats_)) last_arrival_ = {any_tag(), dice_.below(peers_.size())};
    const uint64_t tag = last_arrival_.first;
    Peer& peer = peers_[last_arrival_.second];
    const auto first = std::ranges::find_if(
        receives_, [&](const Receive& receive) { return fits(receive, tag, peer.names.index); });
    ASSERT_EQ(queue_.find_receive(tag, peer.names.index),
              first == receives_.end() ? nullptr : &*first);
    if (first != receives_.end()) {
      MatchQueue::remove(*first);
      receives_.erase(first);
      return;
    }
    Unexpected& message = messages_.emplace_back();
    message.peer = &peer;
    message.frame.tag = tag;
    queue_.add(message);
  }

  void arrive_in_a_run() {
    const fi_addr_t sender = dice_.below(peers_.size());
    MatchQueue::Cursor cursor(queue_, sender);
    for (size_t left = dice_.below(20); left > 0; --left) {
      const uint64_t tag = any_tag();
      const auto first = std::ranges::find_if(
          receives_, [&](const Receive& receive) { return fits(receive, tag, sender); });
      ASSERT_EQ(cursor.find(tag), first == receives_.end() ? nullptr : &*first);
      if (first != receives_.end()) receives_.erase(first);
    }
  }

  Dice dice_;
  const uint64_t tags_ = dice_.pick({2, 40, 500});
  const unsigned wildcards_ = dice_.pick({0, 3, 40});
  const uint64_t masks_ = dice_.pick({1, 200});  // more than the indices have room for
  const unsigned repeats_ = dice_.pick({0, 90});
  std::pair<uint64_t, size_t> last_arrival_;
  std::array<Peer, 4> peers_;
  MatchQueue queue_;
  std::list<Receive> receives_;
  std::list<Unexpected> messages_;
};

TEST(MatchQueue, AgreesWithALinearModel) {
  for (uint64_t seed = 0; seed < 50 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    MatchModel model(seed);
    for (int phase = 0; phase < 10; ++phase) model.run_phase();
  }
}

}  // namespace
}  // namespace netshm::test
