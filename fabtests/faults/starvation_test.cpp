// While one class of operation is kept flowing between two endpoints, every other still completes,
// with the flow or against it. One thread drives both ends, so the flow never pauses.
#include <map>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

enum class Verb { kSend, kWrite, kRead, kAtomic };

struct Class {
  const char* name;
  Verb verb;
  size_t size;
  size_t in_flight;  // as a flow
};

constexpr Class kClasses[] = {
    {"short sends", Verb::kSend, 8, 2048},
    {"eager sends", Verb::kSend, 12 * kKiB, 512},
    {"long sends", Verb::kSend, kMiB, 16},
    {"short writes", Verb::kWrite, 2 * kKiB, 2048},
    {"medium writes", Verb::kWrite, 256 * kKiB, 256},
    {"long writes", Verb::kWrite, kMiB, 16},
    {"short reads", Verb::kRead, 2 * kKiB, 2048},
    {"medium reads", Verb::kRead, 256 * kKiB, 64},
    {"long reads", Verb::kRead, kMiB, 16},
    {"atomics", Verb::kAtomic, 8, 2048},
};

struct Duplex {
  Endpoint left;
  Endpoint right{left, {}};
  fi_addr_t to_left = left.av.insert(left.name());
  fi_addr_t to_right = left.av.insert(right.name());
  Region region{left.domain, kMiB};
};

// Operations of one class, which all share their buffers.
class Flow {
 public:
  Flow(Duplex& duplex, const Class& kind, bool rightwards, uint64_t tag)
      : duplex_(duplex), kind_(kind), rightwards_(rightwards), tag_(tag) {}

  void post() {
    Endpoint& from = rightwards_ ? duplex_.left : duplex_.right;
    const fi_addr_t to = rightwards_ ? duplex_.to_right : duplex_.to_left;
    const Remote remote = duplex_.region.remote();
    switch (kind_.verb) {
      case Verb::kSend:
        (rightwards_ ? duplex_.right : duplex_.left).post_receive(landing_, tag_);
        return from.post_send(to, bytes_, tag_);
      case Verb::kWrite: return post_write(from, to, bytes_, remote);
      case Verb::kRead: return post_read(from, to, bytes_, remote);
      case Verb::kAtomic: return post_increment(from, to, bytes_, remote);
    }
  }

  // Of a send, the receive's completion counts.
  bool finishes_one(const fi_cq_tagged_entry& completion) const {
    return completion.op_context == (kind_.verb == Verb::kSend ? &landing_ : &bytes_);
  }

 private:
  Duplex& duplex_;
  const Class& kind_;
  bool rightwards_;
  uint64_t tag_;
  Bytes bytes_ = Bytes(kind_.size);
  Bytes landing_ = Bytes(kind_.size);
};

void pass_a_flow_of(const Class& crowd) {
  // Far more than fair turns need, and counted in operations so that a slow machine is no failure.
  const size_t most_overtakers = crowd.in_flight * (crowd.size < 64 * kKiB ? 200 : 20);
  Duplex duplex;
  Flow flow(duplex, crowd, true, 0);
  for (size_t i = 0; i < crowd.in_flight; ++i) flow.post();

  std::list<Flow> singles;
  std::map<const Flow*, std::string> waiting;
  for (const Class& kind : kClasses) {
    for (const bool with_the_flow : {true, false}) {
      Flow& single = singles.emplace_back(duplex, kind, with_the_flow, singles.size() + 1);
      waiting[&single] = kind.name + std::string(with_the_flow ? " with" : " against");
      single.post();
    }
  }
  std::vector<fi_cq_tagged_entry> batch(2 * crowd.in_flight);  // all are replaced before a poll
  for (size_t overtakers = 0; !waiting.empty() && overtakers < most_overtakers;) {
    ssize_t count = 0;
    idle_until("a completion", [&] {
      return (count = fi_cq_read(duplex.left.cq, batch.data(), batch.size())) != -FI_EAGAIN;
    });
    for (const fi_cq_tagged_entry& completion : std::span(batch).first(FI_CHECK(count))) {
      if (flow.finishes_one(completion)) {
        ++overtakers;
        flow.post();
      } else {
        std::erase_if(waiting, [&](auto& each) { return each.first->finishes_one(completion); });
      }
    }
  }
  for (const auto& each : waiting) {
    ADD_FAILURE() << "starved: " << each.second << " a flow of " << crowd.name;
  }
  wait_until("the flow to end", [&] {
    return duplex.left.stats().pending_sends + duplex.right.stats().posted_receives == 0;
  });
  duplex.right.ep.close();  // while the buffers live
  duplex.left.ep.close();
}

TEST(Starvation, NoClassOfOperationHoldsBackAnother) {
  run_alone([] {
    for (const Class& crowd : kClasses) pass_a_flow_of(crowd);
  });
}

}  // namespace
}  // namespace fabtest
