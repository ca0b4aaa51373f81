// Idle endpoints on a queue cost its reader nothing, and still hear of all that comes.
#include <dlfcn.h>
#include <poll.h>
#include <sys/syscall.h>

#include <bitset>
#include <cstdarg>
#include <list>
#include <random>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr size_t kIdle = 32;

// The sockets that this thread has tried to read.
thread_local std::bitset<4096> sockets_read;

enum class Style { kPolling, kBlocking, kTrywait, kWaitSet };

// Endpoints that share a queue, or with kWaitSet have one each.
class Server {
 public:
  explicit Server(Style style) : style_(style) {
    Config config{.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}};
    if (style == Style::kWaitSet) {
      fi_wait_attr attr{.wait_obj = FI_WAIT_FD};
      FI_CHECK(fi_wait_open(domain_->fabric, &attr, set_.out()));
      config.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET, .wait_set = set_};
    }
    while (endpoints.size() <= kIdle) {
      const bool shares = !endpoints.empty() && style != Style::kWaitSet;
      shares ? endpoints.emplace_back(endpoints.front(), config)
             : endpoints.emplace_back(domain_, config);
    }
  }

  // Drives no other queue of the thread, as Cq::next would.
  void receive_at(Endpoint& endpoint, Bytes& bytes) {
    FI_CHECK(fi_trecv(endpoint, bytes.data(), bytes.size(), nullptr, FI_ADDR_UNSPEC, 0, 0, &bytes));
    fi_cq_tagged_entry entry{};
    idle_until("a message", [&] { return read(endpoint.cq, entry) == 1; });
    EXPECT_EQ(entry.op_context, &bytes);
  }

 private:
  ssize_t read(Cq& cq, fi_cq_tagged_entry& entry) {
    if (style_ == Style::kBlocking)
      return FI_CHECK(fi_cq_sread(cq, &entry, 1, nullptr, patience_ms()));
    if (style_ == Style::kWaitSet) FI_CHECK(fi_wait(set_, patience_ms()));
    if (fid* queue = cq.fid(); style_ == Style::kTrywait) {
      pollfd wait{.events = POLLIN};
      FI_CHECK(fi_control(queue, FI_GETWAIT, &wait.fd));
      if (fi_trywait(domain_->fabric, &queue, 1) == 0 && poll(&wait, 1, patience_ms()) != 1)
        throw Failure("nothing has woken the sleeper");
    }
    return fi_cq_read(cq, &entry, 1);
  }

  const Style style_;
  const std::shared_ptr<Domain> domain_ = std::make_shared<Domain>();
  Fid<fid_wait> set_;

 public:
  std::deque<Endpoint> endpoints;
};

// The client sends each round's message to the endpoint that `choose` names, after its `pause`.
void call_in_every_style(const std::function<size_t(size_t round)>& choose,
                         const std::function<Clock::duration(size_t round)>& pause,
                         const std::function<void(size_t round)>& after_round, size_t rounds) {
  const auto size_in = [](size_t round) { return round % 10 == 9 ? 2 * kMiB : 8; };
  const auto client = [&](Rank& rank) {
    Endpoint endpoint;
    for (size_t i = 0; i <= kIdle; ++i) endpoint.av.insert(rank.await(numbered("name", i)));
    for (size_t round = 0; round < rounds; ++round) {
      std::this_thread::sleep_for(pause(round));
      const Bytes out = pattern(round, size_in(round));
      post_flagged_send(endpoint, choose(round), out, 0, FI_MATCH_COMPLETE);
      endpoint.cq.wait(&out);
    }
  };
  for (const Style style : {Style::kPolling, Style::kBlocking, Style::kTrywait, Style::kWaitSet}) {
    SCOPED_TRACE(numbered("style", int(style)));
    run_ranks(2, [&](Rank& rank) {
      if (rank.id() == 1) return client(rank);
      Server server(style);
      for (size_t i = 0; i <= kIdle; ++i)
        rank.publish(numbered("name", i), server.endpoints[i].name());
      for (size_t round = 0; round < rounds; ++round) {
        Bytes in(size_in(round));
        server.receive_at(server.endpoints[choose(round)], in);
        ASSERT_TRUE(holds_pattern(in, round));
        after_round(round);
      }
    });
  }
}

TEST(IdleEndpoints, AreNotPolled) {
  constexpr size_t kRounds = 60;
  const auto count_sockets = [](size_t round) {
    if (round == kRounds / 2) sockets_read.reset();
    EXPECT_TRUE(round + 1 < kRounds || sockets_read.count() < kIdle / 4) << sockets_read.count();
  };
  call_in_every_style([](size_t) { return 5; }, [](size_t) { return 1ms; }, count_sockets, kRounds);
}

TEST(IdleEndpoints, HearOfEveryMessage) {
  const auto random_in = [](size_t round) { return std::mt19937(round)(); };
  call_in_every_style([&](size_t round) { return random_in(round) % 5 * 8; },
                      [&](size_t round) { return random_in(round) % 4000 * 1us; }, [](size_t) {},
                      env_number("NETSHM_TEST_ROUND_TRIPS", 100));
}

TEST(IdleEndpoints, SendAndClose) {
  run_alone([] {
    Endpoint first;
    std::list<Endpoint> others;
    for (size_t i = 0; i < kIdle; ++i) others.emplace_back(first, Config{});
    const fi_addr_t to = first.av.insert(first.name());
    for (uint64_t tag = 0; !others.empty(); ++tag) {
      if (tag % 8 == 0) progress_for(5ms);
      const Bytes out = pattern(tag, 100 * kKiB);
      others.front().post_send(to, out, tag);
      EXPECT_EQ(first.receive(out.size(), tag), out);
      first.cq.wait(&out);
      others.pop_front();
      others.pop_back();
    }
  });
}

}  // namespace
}  // namespace fabtest

// The provider reads its UDP sockets through this. It passes six words on, whatever was given.
extern "C" [[gnu::visibility("default"), gnu::no_sanitize_address]] long syscall(long number,
                                                                                 ...) noexcept {
  va_list list;
  va_start(list, number);
  std::array<long, 6> words{};
  for (long& word : words) word = va_arg(list, long);
  va_end(list);
  if (number == SYS_recvfrom || number == SYS_recvmsg || number == SYS_recvmmsg)
    fabtest::sockets_read.set(static_cast<unsigned>(words[0]) % fabtest::sockets_read.size());
  static const auto real = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
  return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
