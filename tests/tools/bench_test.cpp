#include <gmock/gmock.h>

#include "tools/bench/batches.hpp"
#include "tools/bench/pattern.hpp"
#include "tools/bench/rank.hpp"
#include "tools/bench/sample.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

TEST(Contenders, CarryTheirModifiers) {
  const Contender contender = Contender::parse("builtin:udp;ofi_rxd,idle=remote,FI_A=b=c");
  EXPECT_TRUE(contender.builtin);
  EXPECT_EQ(contender.provider, "udp;ofi_rxd");
  EXPECT_EQ(contender.idle_peer, Contender::Neighbour::kRemote);
  EXPECT_THAT(contender.settings, testing::ElementsAre(testing::Pair("FI_A", "b=c")));
  EXPECT_EQ(Contender::parse("exec:other=run --a=1,2").command, "run --a=1,2");
}

TEST(Contenders, RefuseNonsense) {
  for (const char* text : {"", "builtin:", ",idle=local", "net,idle=far", "net,PATH=/", "exec:x",
                           "exec:=x", "exec:x=", "net,crowd=", "net,crowd=-1", "net,crowd=9999",
                           "net,label=", "net,more=1", "ucx,more"}) {
    EXPECT_THROW(Contender::parse(text), UsageError) << text;
  }
}

TEST(Contenders, ShareAProcessWhereTheirEnvironmentsAgree) {
  const auto share = [](const char* one, const char* other) {
    return Contender::parse(one).can_share_a_process_with(Contender::parse(other));
  };
  EXPECT_TRUE(share("net;shm,crowd=2,busy=remote", "tcp"));
  EXPECT_TRUE(share("net,FI_A=1", "shm,fi_a=1"));
  EXPECT_TRUE(share("builtin:shm", "UCX"));
  for (const char* other :
       {"builtin:shm", "builtin:ucx", "net,FI_A=1", "netshm", "net,idle=local", "exec:a=b"}) {
    EXPECT_FALSE(share("net", other)) << other;
  }
}

TEST(Assignments, CarryTheirModifiers) {
  for (const char* text :
       {"net,more,crowd=3,memory=cuda,busy=local", "net,memory=shared", "tcp,mpi,touch"}) {
    const Assignment sent{.contender = Contender::parse(text), .ranks = 2};
    const Assignment received = Assignment::decode(sent.encode());
    EXPECT_EQ(received.encode(), sent.encode());
    EXPECT_EQ(received.contender.traffic_modifiers(), sent.contender.traffic_modifiers());
    EXPECT_EQ(received.contender.on_gpu, sent.contender.on_gpu);
  }
}

TEST(Assignments, OfAnotherProtocolOrWithTooLargeACrowdAreRefused) {
  Assignment sent{.contender = Contender::parse("net"), .ranks = 2};
  for (const char* other : {"netshm-bench 1", "netshm-bench 2,FI_PROVIDER_PATH=/elsewhere"}) {
    auto fields = unpack(sent.encode());
    fields[0] = other;
    EXPECT_THROW(Assignment::decode(pack(fields)), std::runtime_error) << other;
  }
  sent.contender.crowd = Contender::kLargestCrowd + 1;
  EXPECT_THROW(Assignment::decode(sent.encode()), std::runtime_error);
}

TEST(Assignments, TravelWithoutTheirSettings) {
  Assignment sent;
  sent.contender = Contender::parse("builtin:tcp,FI_PROVIDER_PATH=/elsewhere");
  sent.parameters.test = "rate";
  sent.parameters.max_size = 4096;
  sent.ranks = 2;
  sent.index = sent.site = 1;
  const std::string bytes = sent.encode();
  const Assignment received = Assignment::decode(bytes);
  EXPECT_EQ(received.encode(), bytes);
  EXPECT_EQ(received.parameters.max_size, 4096);
  EXPECT_TRUE(received.contender.settings.empty());
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_THROW(Assignment::decode(bytes.substr(0, length)), std::exception) << length;
  }
}

TEST(Assignments, ShareNoCoreWithAnotherHost) {
  const Channel driver(socket_pair().first);
  const Assignment sent{.contender = Contender::parse("net"), .ranks = 2};
  EXPECT_TRUE(Rank(sent, Sites(), driver).shares_its_core());
  EXPECT_FALSE(Rank(Assignment::decode(sent.encode()), Sites(), driver).shares_its_core());
}

/// The first rank of a pair, with a partner that agrees to everything.
struct Leader : BatchWorkload {
  explicit Leader(const Rank& rank) : BatchWorkload(rank) {}
  void idle() override {}
  void tell(uint64_t word) override { told.push_back(word); }
  uint64_t hear() override { return 0; }
  void prepare(size_t) override {}
  void run_batch(size_t) override {}
  std::vector<Figure> take_figures() override { return {}; }
  std::string entry() const override { return ""; }

  std::vector<uint64_t> told;
};

TEST(Batches, EndTheWarmUpAndTheMeasuredTurnOnceEach) {
  auto ends = socket_pair();
  const Channel to_driver(std::move(ends.first));
  const Channel to_rank(std::move(ends.second));
  to_rank.send(Frame::Kind::kGather, pack({"", ""}));
  const Rank rank({.parameters = {.duration = Seconds(1e-4)}, .ranks = 2}, Sites(), to_driver);
  Leader leader(rank);
  leader.run(8);
  EXPECT_EQ(std::ranges::count(leader.told, 0), 2);
  EXPECT_EQ(leader.told.back(), 0);
}

TEST(Patterns, ShowEveryWrongByteAndTheWrongMessage) {
  std::vector<std::byte> data(515);
  fill_pattern(data, 7);
  EXPECT_NO_THROW(check_pattern(data, 7));
  EXPECT_THROW(check_pattern(data, 8), std::runtime_error);
  EXPECT_THROW(check_pattern(std::span(data).subspan(256), 7), std::runtime_error);
  for (size_t i = 0; i < data.size(); ++i) {
    data[i] ^= std::byte{1};
    EXPECT_THAT([&] { check_pattern(data, 7); },
                testing::ThrowsMessage<std::runtime_error>(
                    testing::HasSubstr("byte " + std::to_string(i) + " of")));
    data[i] ^= std::byte{1};
  }
}

TEST(Samples, RefuseWhatIsNoFigure) {
  EXPECT_EQ(Sample::parse("median 1.5 ns\nentry tcp\n").str(), "median 1.5 ns\nentry tcp\n");
  EXPECT_EQ(Sample::parse("median\t1.5  ns\r\n\r\n").str(), "median 1.5 ns\n");
  for (const char* text :
       {"", "entry tcp", "median 1.5", "median fast ns", "median nan ns", "a 1 ns\nturn: 60 x"}) {
    EXPECT_THROW(Sample::parse(text), std::runtime_error) << text;
  }
}

TEST(Samples, QuantilesInterpolate) {
  EXPECT_EQ(quantile({5}, 0.99), 5);
  EXPECT_EQ(quantile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_EQ(quantile({100, 0}, 0.99), 99);
}

}  // namespace
}  // namespace netshm::tool
