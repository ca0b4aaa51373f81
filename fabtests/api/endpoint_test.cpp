// Setting an endpoint up, and the answers to wrong calls.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

TEST(EndpointSetup, TakesTheNameThatItIsGiven) {
  SKIP_UNLESS(target().on_loopback());
  run_alone([] {
    Bytes name = Endpoint().name();
    Endpoint endpoint({.enable = false});
    FI_CHECK(fi_setname(endpoint.ep.fid(), name.data(), name.size()));
    endpoint.enable();
    EXPECT_EQ(endpoint.name(), name);
    EXPECT_EQ(fi_setname(endpoint.ep.fid(), name.data(), name.size()), -FI_EOPBADSTATE);

    Endpoint sender;
    sender.send(sender.av.insert(name), pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
    EXPECT_EQ(endpoint.stats().shm.rx_messages, target().has_shm() ? 1U : 0U);

    const Endpoint rival({.enable = false});
    const int named = fi_setname(rival.ep.fid(), name.data(), name.size());
    EXPECT_EQ(named != 0 ? named : fi_enable(rival), -FI_EADDRINUSE);
  });
}

TEST(EndpointSetup, ItsNameIsFinalBeforeItIsEnabled) {
  run_alone([] {
    const Endpoint endpoint({.enable = false});
    const Bytes early = endpoint.name();
    endpoint.enable();
    EXPECT_EQ(endpoint.name(), early);
  });
}

uint64_t default_flags(fid* endpoint, uint64_t direction) {
  FI_CHECK(fi_control(endpoint, FI_GETOPSFLAG, &direction));
  return direction & ~(FI_TRANSMIT | FI_RECV);
}

TEST(EndpointSetup, DefaultFlagsApplyToTheCallsThatTakeNone) {
  run_nodes(1, {.cq_bind_flags = FI_SELECTIVE_COMPLETION}, [](Node& node) {
    uint64_t flags = FI_RECV | FI_COMPLETION;
    FI_CHECK(fi_control(node.ep.fid(), FI_SETOPSFLAG, &flags));
    EXPECT_EQ(default_flags(node.ep.fid(), FI_RECV), FI_COMPLETION);
    EXPECT_EQ(default_flags(node.ep.fid(), FI_TRANSMIT) & FI_COMPLETION, 0U);
    FI_CHECK(receive_tagged(node, {}));
    for (int i = 0; i < 2; ++i) FI_POST(fi_tsend(node, nullptr, 0, nullptr, node.self, 0, nullptr));
    node.receive(0);
    EXPECT_TRUE(node.cq.stays_empty());

    for (uint64_t wrong : {uint64_t{FI_TRANSMIT | FI_RECV}, uint64_t{0}}) {
      EXPECT_EQ(fi_control(node.ep.fid(), FI_GETOPSFLAG, &wrong), -FI_EINVAL);
      EXPECT_EQ(fi_control(node.ep.fid(), FI_SETOPSFLAG, &wrong), -FI_EINVAL);
    }
  });
}

TEST(EndpointSetup, AnAliasDiffersInItsFlagsAlone) {
  run_nodes(1, {.cq_bind_flags = FI_SELECTIVE_COMPLETION}, [](Node& node) {
    Fid<fid_ep> alias;
    FI_CHECK(fi_ep_alias(node, alias.out(), FI_TRANSMIT | FI_COMPLETION));
    EXPECT_EQ(default_flags(alias.fid(), FI_TRANSMIT), FI_COMPLETION);
    EXPECT_EQ(name_of(alias.fid()), node.name());
    FI_POST(fi_tsend(node, nullptr, 0, nullptr, node.self, 0, &node));
    FI_POST(fi_tsend(alias, nullptr, 0, nullptr, node.self, 0, &alias));
    node.cq.wait(&alias);
    EXPECT_TRUE(node.cq.stays_empty());
    EXPECT_EQ(fi_close(node.ep.fid()), -FI_EBUSY);
  });
}

TEST(EndpointSetup, TheSizeOptionsLimitEachKindOfTransfer) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    const std::pair<int, decltype(&send_tagged)> limits[] = {{FI_OPT_MAX_MSG_SIZE, send_untagged},
                                                             {FI_OPT_MAX_TAGGED_SIZE, send_tagged},
                                                             {FI_OPT_MAX_RMA_SIZE, read_remote},
                                                             {FI_OPT_MAX_ATOMIC_SIZE, add_remote}};
    EXPECT_EQ(get_option<size_t>(node.ep.fid(), FI_OPT_MAX_MSG_SIZE),
              node.info().ep_attr->max_msg_size);
    size_t size = 0;
    for (const auto& limit : limits) {
      FI_CHECK(set_option(node.ep.fid(), limit.first, size += 64));
      EXPECT_EQ(get_option<size_t>(node.ep.fid(), limit.first), size);
    }
    node.connect();
    Region region(node.domain, 1000);
    size = 0;
    for (const auto& [option, operation] : limits) {
      Bytes bytes((size += 64) + 8);
      Call call{
          .bytes = bytes, .peer = node.self, .remote = region.remote(), .flags = FI_COMPLETION};
      EXPECT_EQ(operation(node, call), -FI_EMSGSIZE) << option;
      call.bytes = call.bytes.first(size);
      ASSERT_EQ(operation(node, call), 0) << option;
      node.cq.drain(1);
    }
  });
}

TEST(WrongCall, ClosingWhatIsInUse) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    const Counter& counter = node.bind_counter(FI_SEND);
    node.connect();
    for (fid* busy : {node.av.fid(), node.cq.fid(), counter.fid(), node.domain.domain.fid(),
                      node.domain.fabric.fid()}) {
      EXPECT_EQ(fi_close(busy), -FI_EBUSY) << "class " << busy->fclass;
    }
    node.send(node.self, {});
  });
}

TEST(WrongCall, EnablingWithoutTheBindings) {
  run_alone([] {
    Domain domain;
    Domain foreign_domain;
    const Av av(domain);
    const Av second_av(domain);
    const Cq cq(domain);
    const Cq foreign(foreign_domain);
    const Counter counter(domain);
    for (const bool has_av : {false, true}) {
      Fid<fid_ep> ep;
      FI_CHECK(fi_endpoint(domain, domain.info.get(), ep.out(), nullptr));
      FI_CHECK(has_av ? fi_ep_bind(ep, av.fid(), 0)
                      : fi_ep_bind(ep, cq.fid(), FI_TRANSMIT | FI_RECV));
      EXPECT_EQ(fi_enable(ep), has_av ? -FI_ENOCQ : -FI_ENOAV);
      EXPECT_EQ(fi_ep_bind(ep, has_av ? second_av.fid() : cq.fid(), has_av ? 0 : FI_RECV),
                -FI_EINVAL);
      EXPECT_EQ(fi_ep_bind(ep, foreign.fid(), FI_RECV), -FI_EDOMAIN);
      EXPECT_EQ(fi_ep_bind(ep, domain.fabric.fid(), 0), -FI_EINVAL);
      EXPECT_EQ(fi_ep_bind(ep, counter.fid(), FI_SEND | FI_PEEK), -FI_EBADFLAGS);
      EXPECT_EQ(fi_ep_bind(ep, counter.fid(), FI_SEND), 0);
      EXPECT_EQ(fi_ep_bind(ep, counter.fid(), FI_SEND), -FI_EINVAL);
    }
  });
}

constexpr std::array kTransmitCalls = {send_untagged, send_tagged, write_remote, read_remote,
                                       add_remote};

TEST(WrongCall, ARefusedBindingBindsNothing) {
  run_nodes(1, {}, [](Node& node) {
    node.bind_counter(FI_RECV | FI_WRITE);
    const Counter& sends = node.keep<Counter>(node.domain);
    EXPECT_EQ(fi_ep_bind(node, sends.fid(), FI_SEND | FI_RECV), -FI_EINVAL);
    EXPECT_EQ(fi_ep_bind(node, sends.fid(), FI_SEND | FI_WRITE), -FI_EINVAL);
    FI_CHECK(fi_ep_bind(node, sends.fid(), FI_SEND));
    node.send(node.self, {});
    EXPECT_EQ(sends.value(), 1U);
  });
}

TEST(WrongCall, InTheWrongState) {
  run_alone([] {
    Endpoint endpoint({.enable = false});
    uint64_t word = 0;
    const Call call{bytes_of(word), endpoint.av.insert(endpoint.name())};
    for (const auto operation : kTransmitCalls)
      EXPECT_EQ(operation(endpoint, call), -FI_EOPBADSTATE);
    EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, call.peer, 0), -FI_EOPBADSTATE);
    EXPECT_EQ(receive_tagged(endpoint, call), -FI_EOPBADSTATE);
    EXPECT_EQ(receive_untagged(endpoint, call), -FI_EOPBADSTATE);
    endpoint.enable();
    Fid<fid_ep> shared;
    FI_CHECK(fi_srx_context(endpoint.domain, endpoint.info().rx_attr, shared.out(), nullptr));
    EXPECT_EQ(fi_ep_bind(endpoint, shared.fid(), 0), -FI_EOPBADSTATE);
  });
}

TEST(WrongCall, WithBadArguments) {
  run_nodes(1, {}, [](Node& node) {
    uint64_t word = 0;
    const auto bytes = bytes_of(word);
    for (const auto operation : kTransmitCalls) {
      for (const fi_addr_t unknown : {fi_addr_t{1}, fi_addr_t{1} << 40, FI_ADDR_UNSPEC}) {
        EXPECT_EQ(operation(node, {bytes, unknown}), -FI_EINVAL);
      }
      EXPECT_EQ(operation(node, {.bytes = bytes, .peer = node.self, .flags = FI_PEEK}),
                -FI_EBADFLAGS);
    }
    EXPECT_EQ(receive_tagged(node, {bytes, 1}), -FI_EINVAL);
    EXPECT_EQ(receive_tagged(node, {.bytes = bytes, .flags = FI_MULTICAST}), -FI_EBADFLAGS);
    EXPECT_EQ(receive_tagged(node, {.bytes = bytes, .flags = FI_DISCARD}), -FI_EBADFLAGS);
    EXPECT_EQ(receive_tagged(node, {.bytes = bytes, .context = &word, .flags = FI_CLAIM}),
              -FI_EINVAL);
    EXPECT_EQ(receive_tagged(node, {.bytes = bytes, .flags = FI_PEEK | FI_CLAIM}), -FI_EINVAL);

    const std::vector<iovec> five(5, {&word, 1});
    const std::vector<fi_ioc> five_words(5, {&word, 1});
    const std::vector<fi_rma_iov> five_targets(5, {0, 1, 0});
    EXPECT_EQ(fi_sendv(node, five.data(), nullptr, 5, node.self, nullptr), -FI_EINVAL);
    EXPECT_EQ(fi_trecvv(node, five.data(), nullptr, 5, node.self, 0, 0, nullptr), -FI_EINVAL);
    EXPECT_EQ(fi_readv(node, five.data(), nullptr, 5, node.self, 0, 0, nullptr), -FI_EINVAL);
    EXPECT_EQ(fi_atomicv(node, five_words.data(), nullptr, 5, node.self, 0, 0, FI_UINT64, FI_SUM,
                         nullptr),
              -FI_EINVAL);
    for (const size_t targets : {5, 1}) {  // too many; shorter than the local side
      const fi_msg_rma message{five.data(), nullptr, 2, node.self, five_targets.data(), targets};
      EXPECT_EQ(fi_writemsg(node, &message, 0), -FI_EINVAL);
    }
    EXPECT_EQ(set_option(node.ep.fid(), 9999, word), -FI_ENOPROTOOPT);

    EXPECT_TRUE(node.cq.stays_empty());
    node.send(node.self, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(node.receive(8), 1));
  });
}

TEST(WrongCall, ForWhatAnRdmProviderLacks) {
  run_nodes(1, {}, [](Node& node) {
    Fid<fid_pep> passive;
    EXPECT_EQ(fi_passive_ep(node.domain.fabric, &node.info(), passive.out(), nullptr), -FI_ENOSYS);
    EXPECT_EQ(fi_connect(node, node.name().data(), nullptr, 0), -FI_ENOSYS);
    EXPECT_EQ(fi_accept(node, nullptr, 0), -FI_ENOSYS);
    EXPECT_EQ(fi_shutdown(node, 0), -FI_ENOSYS);
    EXPECT_EQ(fi_control(node.cq.fid(), 9999, nullptr), -FI_ENOSYS);
    void* ops = nullptr;
    EXPECT_EQ(fi_open_ops(node.ep.fid(), "no such operations", 0, &ops, nullptr), -FI_ENOSYS);
  });
}

}  // namespace
}  // namespace fabtest
