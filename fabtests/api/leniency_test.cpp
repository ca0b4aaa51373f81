// What libfabric's own providers accept beyond the man pages, so that clients have come to rely on
// it.
#include <dlfcn.h>
#include <poll.h>
#include <rdma/providers/fi_prov.h>

#include "fabtests/api/common.hpp"

namespace {
uint32_t pretended_version = 0;
}

// The dynamic linker gives this to libfabric and to the plugins, in place of libfabric's own.
extern "C" [[gnu::visibility("default")]] uint32_t fi_version() {
  static const auto real = reinterpret_cast<uint32_t (*)()>(dlsym(RTLD_NEXT, "fi_version"));
  return pretended_version != 0 ? pretended_version : real();
}

namespace fabtest {
namespace {

bool has_entry(const Config& config) {
  fi_info* entries = nullptr;
  fi_getinfo(config.version, nullptr, nullptr, 0, make_hints(config).get(), &entries);
  return Info(entries) != nullptr;
}

TEST(Entries, ServeALibfabricThatIsNewerThanOurHeaders) {
  run_alone([] {
    pretended_version = FI_VERSION(2, 99);
    for (const char* name : {"shm", "net"}) {
      const std::string path = std::string(getenv("FI_PROVIDER_PATH")) + "/lib" + name + "-fi.so";
      void* plugin = dlopen(path.c_str(), RTLD_NOW);
      ASSERT_NE(plugin, nullptr) << dlerror();
      const auto initialise = reinterpret_cast<fi_provider* (*)()>(dlsym(plugin, "fi_prov_ini"));
      EXPECT_EQ(initialise()->fi_version, pretended_version) << name;
    }
  });
}

TEST(Hints, ShmAloneAnswersToTheProtocolOfLibfabricsShm) {
  run_alone([] {
    const Config config{.hints = [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_SHM; }};
    ASSERT_EQ(has_entry(config), !target().has_net());
    if (target().has_net()) return;
    Endpoint endpoint(config);
    EXPECT_EQ(endpoint.info().ep_attr->protocol, uint32_t{FI_PROTO_SHM});
    endpoint.send(endpoint.av.insert(endpoint.name()), pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
  });
}

TEST(Hints, TheBasicRegistrationBitsComeBackTogether) {
  run_alone([] {
    constexpr int kBasic = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    const auto granted = [](int mode) {
      return find_entry({.mr_mode = mode})->domain_attr->mr_mode;
    };
    EXPECT_EQ(granted(kBasic), kBasic);
    EXPECT_EQ(granted(kBasic | FI_MR_ENDPOINT), kBasic);
    const int for_pinning = find_entry({})->addr_format == FI_ADDR_IB_UD ? FI_MR_ALLOCATED : 0;
    EXPECT_EQ(granted(kBasic | FI_MR_LOCAL), for_pinning);
    EXPECT_EQ(granted(FI_MR_ALLOCATED), for_pinning);
  });
}

TEST(Hints, MayAskForNoLimitOnSizes) {
  run_alone([] {
    const Info entry = find_entry({.hints = [](fi_info& hints) {
      fi_ep_attr& attr = *hints.ep_attr;
      attr.max_msg_size = attr.max_order_raw_size = SIZE_MAX;
      attr.max_order_war_size = attr.max_order_waw_size = SIZE_MAX;
    }});
    EXPECT_EQ(entry->ep_attr->max_msg_size, SIZE_MAX);
    EXPECT_EQ(entry->ep_attr->max_order_waw_size, SIZE_MAX);
  });
}

TEST(Hints, CountersHaveTheirFullRangeFromApi25) {
  SKIP_UNLESS(fi_version() >= FI_VERSION(2, 5));
  run_alone([] {
    const Info entry = find_entry({.version = FI_VERSION(2, 5)});
    // max_cntr_value and max_err_cntr_value, which older headers lack.
    const auto* limits = reinterpret_cast<const uint64_t*>(&entry->domain_attr->mr_cnt) + 4;
    EXPECT_EQ(std::pair(limits[0], limits[1]), std::pair(UINT64_MAX, UINT64_MAX));
  });
}

TEST(MemoryRegion, IgnoresNeedlessAccessBitsFlagsAndTheOffset) {
  run_nodes(1, {.mr_mode = 0}, [](Node& node) {
    constexpr uint64_t kNeedless = FI_RMA | FI_MSG | FI_TAGGED | FI_ATOMIC | FI_MULTI_RECV;
    uint64_t word = 3;
    Fid<fid_mr> open;
    Fid<fid_mr> readable;
    FI_CHECK(fi_mr_reg(node.domain, &word, sizeof word, kNeedless | Region::kAllAccess, 4096, 1,
                       FI_HMEM_HOST_ALLOC | FI_REMOTE_WRITE, open.out(), nullptr));
    EXPECT_EQ(fetch_add(node, node.self, {0, 1}, 1), 3U);

    FI_CHECK(fi_mr_reg(node.domain, &word, sizeof word, kNeedless | FI_REMOTE_READ, 0, 2, 0,
                       readable.out(), nullptr));
    FI_CHECK(write_remote(node, {.bytes = bytes_of(word), .peer = node.self, .remote = {0, 2}}));
    EXPECT_EQ(node.cq.next().err, FI_EACCES);  // they grant nothing
  });
}

TEST(AddressVector, IgnoresFlagsThatDoNotApply) {
  run_alone([] {
    Endpoint endpoint({.av = {.type = FI_AV_TABLE, .flags = FI_READ}});
    fi_addr_t self = FI_ADDR_NOTAVAIL;
    ASSERT_EQ(fi_av_insert(endpoint.av, endpoint.name().data(), 1, &self, FI_MORE, nullptr), 1);
    endpoint.send(self, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
  });
}

TEST(Leniency, CountersAndATransmitContextMayBeBoundAfterEnabling) {
  run_pair({}, [](Node& node) {
    const Region region(node.domain, 8);
    const Remote remote = node.exchange(region);
    fetch_add(node, node.other, remote, 1);  // nobody counts this one
    node.rank.barrier();
    Fid<fid_stx> shared;
    FI_CHECK(fi_stx_context(node.domain, nullptr, shared.out(), nullptr));
    FI_CHECK(fi_ep_bind(node, shared.fid(), 0));
    const Counter& started = node.bind_counter(FI_SEND | FI_READ | FI_WRITE);
    const Counter& arrived = node.bind_counter(FI_RECV | FI_REMOTE_WRITE);
    FI_CHECK(fi_ep_bind(node, node.av.fid(), 0));
    node.enable();
    node.rank.barrier();

    Bytes bytes(8);
    node.post_receive(bytes);
    FI_POST(fi_tinject(node, "1234567", 8, node.other, 0));
    FI_POST(fi_inject_write(node, "1234567", 8, node.other, remote.addr, remote.key));
    // Only the counters drive the endpoint here.
    EXPECT_EQ(fi_cntr_wait(arrived, 2, patience_ms()), 0);
    EXPECT_EQ(fi_cntr_wait(started, 2, patience_ms()), 0);
    node.rank.barrier();
    EXPECT_EQ(std::pair(started.value(), arrived.value()), std::pair(2UL, 2UL));
    EXPECT_EQ(fi_close(started.fid()), -FI_EBUSY);
    shared.close();  // before the endpoint, as OpenSHMEM does
  });
}

TEST(Leniency, AQueueMayBeBoundAfterEnablingOrToNothing) {
  run_alone([] {
    Domain domain;
    Av av(domain);
    Cq sends(domain);
    Cq receives(domain);
    const Counter counter(domain);
    Fid<fid_ep> ep;
    FI_CHECK(fi_endpoint(domain, domain.info.get(), ep.out(), nullptr));
    FI_CHECK(fi_ep_bind(ep, av.fid(), 0));
    FI_CHECK(fi_ep_bind(ep, receives.fid(), 0));
    FI_CHECK(fi_ep_bind(ep, counter.fid(), FI_RECV | FI_SELECTIVE_COMPLETION));
    FI_CHECK(fi_ep_bind(ep, sends.fid(), FI_TRANSMIT));
    FI_CHECK(fi_enable(ep));
    FI_CHECK(fi_ep_bind(ep, receives.fid(), FI_RECV));
    const fi_addr_t self = av.insert(name_of(ep.fid()));
    FI_CHECK(receive_tagged(ep, {.context = &ep}));
    FI_CHECK(send_tagged(ep, {.peer = self, .context = &av}));
    sends.wait(&av);
    receives.wait(&ep);
    EXPECT_EQ(counter.value(), 1U);
  });
}

TEST(Leniency, TaggedReceivesAloneMayBeDirected) {
  const uint64_t caps = FI_MSG | FI_TAGGED | FI_TAGGED_DIRECTED_RECV;
  run_pair({.caps = caps}, [caps](Node& node) {
    EXPECT_EQ(node.info().caps & (caps | FI_DIRECTED_RECV), caps);
    EXPECT_EQ(find_entry({.caps = 0})->caps & FI_TAGGED_DIRECTED_RECV, 0U);
    for (const uint64_t flags : {0ULL, FI_REMOTE_CQ_DATA}) {  // the short way, and the long
      Bytes own(8);
      FI_CHECK(
          receive_tagged(node, {.bytes = own, .peer = node.self, .context = &own, .flags = flags}));
      node.rank.barrier();
      node.send(node.other, pattern(1, 8));
      EXPECT_TRUE(holds_pattern(node.receive(8, 0, node.other), 1));
      node.send(node.self, pattern(2, 8));
      node.cq.wait(&own);
      EXPECT_TRUE(holds_pattern(own, 2));

      FI_CHECK(receive_untagged(node, {.peer = node.self, .context = &own, .flags = flags}));
      FI_POST(fi_inject(node, nullptr, 0, node.other));
      node.cq.wait(&own);
    }
  });
}

TEST(Leniency, FlagsThatMeanNothingToACallAreIgnored) {
  const auto defaults = [](fi_info& hints) {
    hints.tx_attr->op_flags = FI_COMMIT_COMPLETE;
    hints.rx_attr->op_flags = FI_DELIVERY_COMPLETE | FI_INJECT;
  };
  run_nodes(1, {.hints = defaults}, [](Node& node) {
    Bytes in(100'000);
    Bytes out = pattern(1, in.size());
    node.post_receive(in);
    node.send(node.self, out);
    EXPECT_EQ(node.cq.wait(&in).flags, FI_TAGGED | FI_RECV);
    FI_CHECK(receive_untagged(
        node, {.bytes = in, .context = &in, .flags = FI_RECV | FI_MSG | FI_FENCE | FI_INJECT}));
    FI_CHECK(send_untagged(
        node,
        {.bytes = out, .peer = node.self, .context = &out, .flags = FI_SEND | FI_MULTI_RECV}));
    EXPECT_EQ(node.cq.wait(&in).flags, FI_MSG | FI_RECV);
    EXPECT_EQ(node.cq.wait(&out).flags, FI_MSG | FI_SEND);

    const Region region(node.domain, out.size());
    FI_CHECK(write_remote(node, {.bytes = out,
                                 .peer = node.self,
                                 .remote = region.remote(),
                                 .flags = FI_RMA | FI_WRITE | FI_COMMIT_COMPLETE}));
    EXPECT_EQ(node.cq.next().flags, FI_RMA | FI_WRITE);
    EXPECT_TRUE(holds_pattern(region.bytes, 1));
    fi_cq_err_entry error{};
    EXPECT_EQ(fi_cq_readerr(node.cq, &error, FI_RECV), -FI_EAGAIN);
  });
}

TEST(Leniency, ACallNeedsNoCapabilityButARemoteAccessDoes) {
  run_nodes(1, {.caps = FI_MSG}, [](Node& node) {
    node.send(node.self, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(node.receive(8), 1));
    Region region(node.domain, 8);
    FI_CHECK(
        write_remote(node, {.bytes = region.bytes, .peer = node.self, .remote = region.remote()}));
    EXPECT_EQ(node.cq.next().err, FI_EACCES);
  });
}

TEST(Leniency, AttributesMayBeLeftOut) {
  run_alone([] {
    Domain domain;
    Fid<fid_cq> cq;
    Fid<fid_cntr> counter;
    Fid<fid_eq> eq;
    Fid<fid_poll> set;
    EXPECT_EQ(fi_cq_open(domain, nullptr, cq.out(), nullptr), 0);
    EXPECT_EQ(fi_cntr_open(domain, nullptr, counter.out(), nullptr), 0);
    EXPECT_EQ(fi_poll_open(domain, nullptr, set.out()), 0);
    ASSERT_EQ(fi_eq_open(domain.fabric, nullptr, eq.out(), nullptr), 0);
    uint64_t word = 5;
    EXPECT_EQ(fi_eq_write(eq, FI_NOTIFY, &word, 8, 0), 8);  // though it lacks FI_WRITE
    word = 0;
    EXPECT_EQ(fi_eq_read(eq, nullptr, &word, 8, 0), 8);
    EXPECT_EQ(word, 5U);
  });
}

TEST(Leniency, ARegionMayRepeatItsDomainsKeyButHaveNoOther) {
  run_alone([] {
    Domain domain(Config{.hints = [](fi_info& hints) {
      hints.domain_attr->auth_key = reinterpret_cast<uint8_t*>(strdup("0123456789abcdef"));
      hints.domain_attr->auth_key_size = 16;
    }});
    fi_mr_attr attr{};
    attr.auth_key = domain.info->domain_attr->auth_key;
    attr.auth_key_size = 15;
    Fid<fid_mr> mr;
    EXPECT_EQ(fi_mr_regattr(domain, &attr, 0, mr.out()), -FI_ENOSYS);
    attr.auth_key_size = 16;
    EXPECT_EQ(fi_mr_regattr(domain, &attr, 0, mr.out()), 0);
  });
}

TEST(Leniency, EveryKindOfWaitObjectOpens) {
  for (const fi_wait_obj kind : {FI_WAIT_POLLFD, FI_WAIT_MUTEX_COND}) {
    run_pair({.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = kind}}, [kind](Node& node) {
      fi_cq_tagged_entry entry;
      FI_CHECK(receive_tagged(node, {}));
      if (node.first()) FI_POST(fi_tinject(node, nullptr, 0, node.other, 0));
      if (kind == FI_WAIT_POLLFD) {
        pollfd watched{};
        fi_wait_pollfd list{.fd = &watched};
        fid* queue = node.cq.fid();
        EXPECT_EQ(fi_control(queue, FI_GETWAIT, &list), -FI_ETOOSMALL);
        FI_CHECK(fi_control(queue, FI_GETWAIT, &list));
        while (fi_trywait(node.domain.fabric, &queue, 1) == 0) {
          ASSERT_EQ(poll(list.fd, list.nfds, patience_ms()), 1);
        }
      }
      EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, patience_ms()), 1);
      if (!node.first()) FI_POST(fi_tinject(node, nullptr, 0, node.other, 0));
    });
  }
}

}  // namespace
}  // namespace fabtest
