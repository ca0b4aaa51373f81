// Scalable endpoints, and contexts that endpoints share.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr int kContextBits = 6;

// Transmit and receive context n share CQ n.
class Scalable {
 public:
  Scalable(size_t transmitters, size_t receivers, Config config = {})
      : domain(with_contexts(config, transmitters, receivers)),
        av(domain, {.type = FI_AV_TABLE, .rx_ctx_bits = kContextBits}) {
    FI_CHECK(fi_scalable_ep(domain, domain.info.get(), sep.out(), nullptr));
    FI_CHECK(fi_scalable_ep_bind(sep, av.fid(), 0));
    if (config.shared_memory)
      FI_CHECK(set_option(sep.fid(), FI_OPT_SHARED_MEMORY_PERMITTED, *config.shared_memory));
    for (int n = 0; n < static_cast<int>(std::max(transmitters, receivers)); ++n) {
      const Cq& cq = cqs.emplace_back(domain);
      if (tx.size() < transmitters) {
        FI_CHECK(fi_tx_context(sep, n, nullptr, tx.emplace_back().out(), nullptr));
        FI_CHECK(fi_ep_bind(tx.back(), cq.fid(), FI_TRANSMIT));
        FI_CHECK(fi_enable(tx.back()));
      }
      if (rx.size() < receivers) {
        FI_CHECK(fi_rx_context(sep, n, nullptr, rx.emplace_back().out(), nullptr));
        FI_CHECK(fi_ep_bind(rx.back(), cq.fid(), FI_RECV));
        FI_CHECK(fi_enable(rx.back()));
      }
    }
    FI_CHECK(fi_enable(sep));
  }

  fi_addr_t meet(Rank& rank) {
    return av.insert(rank.gather_bytes(name_of(sep.fid()))[1 - rank.id()]);
  }

  Domain domain;
  Av av;
  std::deque<Cq> cqs;
  Fid<fid_ep> sep;
  std::deque<Fid<fid_ep>> tx;
  std::deque<Fid<fid_ep>> rx;

 private:
  static Config with_contexts(Config config, size_t transmitters, size_t receivers) {
    config.caps |= FI_NAMED_RX_CTX;
    config.hints = [=](fi_info& hints) {
      hints.ep_attr->tx_ctx_cnt = transmitters;
      hints.ep_attr->rx_ctx_cnt = receivers;
    };
    return config;
  }
};

fi_addr_t context_of(fi_addr_t peer, size_t index) {
  return fi_rx_addr(peer, static_cast<int>(index), kContextBits);
}

TEST(ScalableEndpoint, EveryTransmitContextReachesEveryReceiveContext) {
  run_ranks(2, [](Rank& rank) {
    Scalable self(3, 4);
    const fi_addr_t peer = self.meet(rank);
    for (const size_t size : {size_t{8}, size_t{200'000}}) {
      for (size_t from = 0; from < self.tx.size(); ++from) {
        for (size_t to = 0; to < self.rx.size(); ++to) {
          Bytes out = pattern(from * 10 + to, size);
          Bytes in(size);
          FI_CHECK(receive_tagged(self.rx[to],
                                  {.bytes = in, .peer = peer, .tag = from, .context = &in}));
          FI_CHECK(send_tagged(
              self.tx[from],
              {.bytes = out, .peer = context_of(peer, to), .tag = from, .context = &out}));
          self.cqs[from].wait(&out);
          EXPECT_EQ(self.cqs[to].wait(&in).source, peer);
        }
      }
    }
    const netshm_stats stats = stats_of(self.rx[3].fid());
    EXPECT_EQ((target().has_shm() ? stats.shm : stats.net).rx_messages, 6U);
    rank.barrier();
  });
}

TEST(ScalableEndpoint, HasSixtyFourContextsBehindOneAddress) {
  run_alone([] {
    Scalable self(64, 64);
    const fi_addr_t address = self.av.insert(name_of(self.sep.fid()));
    for (uint64_t n = 0; n < 64; ++n) {
      FI_CHECK(receive_tagged(self.rx[n], {.ignore = ~0ULL}));
      FI_POST(fi_tinject(self.tx[n], nullptr, 0, context_of(address, 63 - n), n));
    }
    for (uint64_t n = 0; n < 64; ++n) EXPECT_EQ(self.cqs[n].next().tag, 63 - n);
  });
}

TEST(ScalableEndpoint, TalksToAPlainEndpointAndServesRma) {
  run_alone([] {
    Scalable scalable(2, 2, {.shared_memory = !target().has_net()});
    Endpoint plain({.caps = kDefaultCaps | FI_NAMED_RX_CTX,
                    .av = {.type = FI_AV_TABLE, .rx_ctx_bits = kContextBits}});
    Region region(scalable.domain, 8);
    const fi_addr_t address = plain.av.insert(name_of(scalable.sep.fid()));
    for (const uint64_t n : {0, 1})
      EXPECT_EQ(fetch_add(plain, context_of(address, n), region.remote(), 1), n);
    FI_POST(fi_tinject(scalable.tx[1], "1234567", 8, scalable.av.insert(plain.name()), 0));
    EXPECT_EQ(plain.receive(8, 0, address).size(), 8U);
    EXPECT_EQ(plain.stats().shm.rx_messages > 0, !target().has_net());
  });
}

TEST(ScalableEndpoint, RefusesWrongCalls) {
  run_alone([] {
    Scalable self(2, 2);
    const fi_addr_t address = self.av.insert(name_of(self.sep.fid()));
    Fid<fid_ep> extra;
    for (const int index : {-1, 2}) {
      EXPECT_EQ(fi_tx_context(self.sep, index, nullptr, extra.out(), nullptr), -FI_EINVAL);
      EXPECT_EQ(fi_rx_context(self.sep, index, nullptr, extra.out(), nullptr), -FI_EINVAL);
    }
    EXPECT_LT(fi_tx_context(self.sep, 0, nullptr, extra.out(), nullptr), 0);
    EXPECT_EQ(fi_close(self.sep.fid()), -FI_EBUSY);
    EXPECT_LT(send_tagged(self.rx[0], {.peer = address}), 0);
    EXPECT_LT(receive_tagged(self.tx[0], {}), 0);
    FI_CHECK(send_tagged(self.tx[0], {.peer = context_of(address, 5)}));
    EXPECT_NE(self.cqs[0].next().err, 0);
  });
}

TEST(ScalableThreads, EachDrivesItsOwnContexts) {
  run_ranks(2, [](Rank& rank) {
    Scalable self(3, 3, {.threading = FI_THREAD_COMPLETION});
    const fi_addr_t peer = self.meet(rank);
    run_threads(3, [&](int n) {
      for (uint64_t round = 0; round < 200; ++round) {
        Bytes out = pattern(n + round, round % 40 == 0 ? 200'000 : round);
        Bytes in(out.size());
        FI_CHECK(receive_tagged(self.rx[n], {in}));
        FI_CHECK(send_tagged(self.tx[n], {out, context_of(peer, n)}));
        self.cqs[n].drain(2);
        ASSERT_TRUE(same_bytes(in, out));
      }
    });
    rank.barrier();
  });
}

// Endpoints with a CQ each, on one AV, one receive context and one transmit context.
struct Sharing {
  Sharing() {
    FI_CHECK(fi_srx_context(domain, domain.info->rx_attr, srx.out(), nullptr));
    FI_CHECK(fi_stx_context(domain, domain.info->tx_attr, stx.out(), nullptr));
    for (size_t n = 0; n < eps.size(); ++n) {
      FI_CHECK(fi_endpoint(domain, domain.info.get(), eps[n].out(), nullptr));
      for (fid* shared : {av.fid(), srx.fid(), stx.fid()}) FI_CHECK(fi_ep_bind(eps[n], shared, 0));
      FI_CHECK(fi_ep_bind(eps[n], cqs[n].fid(), FI_TRANSMIT | FI_RECV));
      FI_CHECK(fi_enable(eps[n]));
    }
  }

  Domain domain{Config{.hints = [](fi_info& hints) {
    hints.ep_attr->tx_ctx_cnt = hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  }}};
  Av av{domain};
  std::array<Cq, 2> cqs{Cq(domain), Cq(domain)};
  Fid<fid_ep> srx;
  Fid<fid_stx> stx;
  std::array<Fid<fid_ep>, 2> eps;
};

TEST(SharedContext, AReceiveCompletesAtTheEndpointThatUsedIt) {
  run_alone([] {
    Sharing sharing;
    Endpoint sender;
    for (const size_t n : {0, 1}) sender.av.insert(name_of(sharing.eps[n].fid()));
    const fi_addr_t source = sharing.av.insert(sender.name());
    for (const size_t size : kProtocolSizes) {
      for (const Arrival arrival : kArrivals) {
        for (const size_t n : {1, 0}) {
          const Bytes message = pattern(size + n, size);
          Bytes in(size);
          sender.post_send(n, message);
          if (arrival == Arrival::kUnexpected) progress_for(3ms);
          FI_CHECK(receive_tagged(sharing.srx, {.bytes = in, .peer = source, .context = &in}));
          sender.cq.wait(&message);
          EXPECT_EQ(sharing.cqs[n].wait(&in).source, source);
          EXPECT_TRUE(same_bytes(in, message));
        }
      }
    }
  });
}

TEST(SharedContext, WithoutAttributesIsDirectedOnlyIfItsDomainIs) {
  run_alone([] {
    Endpoint endpoint({.caps = FI_TAGGED, .enable = false});
    Fid<fid_ep>& shared = endpoint.keep<Fid<fid_ep>>();
    FI_CHECK(fi_srx_context(endpoint.domain, nullptr, shared.out(), nullptr));
    FI_CHECK(fi_ep_bind(endpoint, shared.fid(), 0));
    endpoint.enable();
    FI_CHECK(receive_tagged(shared, {.peer = 0, .context = &shared}));
    Endpoint sender;
    sender.send(sender.av.insert(endpoint.name()), {});
    endpoint.cq.wait(&shared);
  });
}

TEST(SharedContext, EachEndpointSendsUnderItsOwnName) {
  run_alone([] {
    Sharing sharing;
    Endpoint receiver;
    const fi_addr_t to = sharing.av.insert(receiver.name());
    for (const uint64_t n : {0, 1}) {
      FI_POST(fi_tsend(sharing.eps[n], &n, sizeof n, nullptr, to, 0, nullptr));
      EXPECT_EQ(receiver.receive(8, 0, receiver.av.insert(name_of(sharing.eps[n].fid())))[0], n);
      sharing.cqs[n].drain(1);
    }
    EXPECT_EQ(fi_close(sharing.srx.fid()), -FI_EBUSY);
    EXPECT_EQ(fi_close(sharing.stx.fid()), -FI_EBUSY);
  });
}

TEST(SharedContext, GetsBackAReceiveThatAClosingEndpointHadTaken) {
  run_alone([] {
    Sharing sharing;
    Endpoint sender;
    const fi_addr_t to = sender.av.insert(name_of(sharing.eps[0].fid()));
    FI_CHECK(receive_tagged(sharing.srx, {}));
    sender.send(to, {});
    sharing.cqs[0].drain(1);
    const Bytes message(32 << 20);
    Bytes in(message.size());
    sender.post_send(to, message);
    progress_for(3ms);
    FI_CHECK(receive_tagged(sharing.srx, {.bytes = in, .context = &in}));
    sharing.eps[0].close();
    // It may also have been done in time.
    const auto has_it = [&](Cq& cq) {
      fi_cq_err_entry entry{};
      const ssize_t result = fi_cq_read(cq, &entry, 1);
      if (result == -FI_EAVAIL) fi_cq_readerr(cq, &entry, 0);
      return entry.op_context == &in;
    };
    EXPECT_TRUE(has_it(sharing.cqs[0]) || has_it(sharing.cqs[1]));
  });
}

TEST(SharedContext, OutlivesOneOfItsEndpoints) {
  run_alone([] {
    Sharing sharing;
    Endpoint sender;
    for (const size_t n : {0, 1}) sender.av.insert(name_of(sharing.eps[n].fid()));
    Bytes in(8);
    FI_CHECK(receive_tagged(sharing.srx, {.bytes = in, .tag = 1, .context = &in}));
    sender.send(0, pattern(1, 8), 2);
    progress_for(3ms);
    sharing.eps[0].close();
    FI_CHECK(receive_tagged(sharing.srx, {.tag = 2}));  // its message went with the endpoint
    sender.send(1, pattern(2, 8), 1);
    sharing.cqs[1].wait(&in);
    EXPECT_TRUE(holds_pattern(in, 2));
    EXPECT_TRUE(sharing.cqs[1].stays_empty());
  });
}

}  // namespace
}  // namespace fabtest
