// fi_getinfo: which entries a name selects, and how hints are matched.
#include <dlfcn.h>

#include <filesystem>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

using Names = std::vector<std::string>;

Info query(const fi_info* hints, uint32_t version = kApiVersion) {
  fi_info* entries = nullptr;
  const int result = fi_getinfo(version, nullptr, nullptr, 0, hints, &entries);
  EXPECT_TRUE(result == 0 || result == -FI_ENODATA) << fi_strerror(-result);
  return Info(entries);
}

// Our entries for `provider`, each name once, after checking that it opens and is ours.
Names entries_for(const char* provider) {
  const Info hints(fi_allocinfo());
  hints->ep_attr->type = FI_EP_RDM;
  if (provider != nullptr) hints->fabric_attr->prov_name = strdup(provider);
  const Info entries = query(hints.get());
  Names names;
  for (fi_info* entry = entries.get(); entry != nullptr; entry = entry->next) {
    const std::string name = entry->fabric_attr->prov_name;
    if (name != "net;shm" && name != "net" && name != "shm") continue;
    if (std::ranges::count(names, name) != 0) continue;
    names.push_back(name);
    EXPECT_EQ(Endpoint(std::make_shared<Domain>(Info(fi_dupinfo(entry))), {}).stats().shm.peers,
              0U);
  }
  return names;
}

struct Selection {
  const char* variable;
  const char* hint;
  Names entries;
};

const Selection kSelections[] = {{nullptr, "net", {"net;shm", "net"}},
                                 {"net", nullptr, {"net;shm", "net"}},
                                 {"net", "net", {"net;shm", "net"}},
                                 {nullptr, "net;shm", {"net;shm"}},
                                 {"net;shm", nullptr, {"net;shm"}},
                                 {"net;shm", "net;shm", {"net;shm"}},
                                 {"net", "net;shm", {"net;shm"}},
                                 {nullptr, "net;^shm", {"net"}},
                                 {"net", "net;^shm", {"net"}},
                                 {"net,shm", "net,shm", {"net;shm"}},
                                 {"net,shm", "shm", {"shm"}},
                                 {nullptr, "shm", {"shm"}},
                                 {"shm", nullptr, {"shm"}},
                                 {"shm", "shm", {"shm"}}};

void select_with(const Selection& selection, const std::function<void(const Names&)>& check) {
  SCOPED_TRACE(testing::Message() << "FI_PROVIDER " << selection.variable << ", hint "
                                  << selection.hint);
  run_alone([&] {
    if (selection.variable != nullptr) setenv("FI_PROVIDER", selection.variable, 1);
    check(entries_for(selection.hint));
  });
}

TEST(Entries, TheRuntimeIsTheOneAskedFor) {
  const char* wanted = getenv("NETSHM_TEST_RUNTIME");
  SKIP_UNLESS(wanted != nullptr);
  const uint32_t version = fi_version();
  EXPECT_EQ(std::to_string(FI_MAJOR(version)) + "." + std::to_string(FI_MINOR(version)), wanted);
}

TEST(Entries, AreSelectedByHintAndByVariable) {
  for (const Selection& selection : kSelections) {
    select_with(selection, [&](const Names& names) { EXPECT_EQ(names, selection.entries); });
  }
}

TEST(Entries, TheCompositeComesFirstWhenNothingIsNamed) {
  select_with({}, [](const Names& names) {
    EXPECT_LT(std::ranges::find(names, "net;shm"), std::ranges::find(names, "net"));
    EXPECT_EQ(names.size(), 3U);
  });
}

TEST(Entries, ASettingRemovesTheComposite) {
  setenv("FI_NET_SHM", "0", 1);
  for (Selection selection : kSelections) {
    std::erase(selection.entries, "net;shm");
    select_with(selection, [&](const Names& names) { EXPECT_EQ(names, selection.entries); });
  }
  select_with({}, [](const Names& names) { EXPECT_EQ(std::ranges::count(names, "net;shm"), 0); });
  unsetenv("FI_NET_SHM");
}

TEST(Entries, OtherProvidersNamesAreLeftAlone) {
  for (const char* other : {"tcp", "udp", "tcp;shm", "no such provider"}) {
    run_alone([other] { EXPECT_EQ(entries_for(other), Names()) << other; });
  }
}

TEST(Entries, TheCompositesFabricIsTheSubnetWithASuffix) {
  run_alone([] {
    const std::string subnet = find_entry({.provider = kNetOnly})->fabric_attr->name;
    EXPECT_EQ(find_entry({.provider = kComposite})->fabric_attr->name, subnet + "+shm");
  });
}

TEST(Entries, EachReturnsItselfFirstAsHints) {
  run_alone([] {
    for (const char* provider : {kComposite, kNetOnly, kShmOnly}) {
      const Info entry = find_entry({.provider = provider});
      const Info again = query(entry.get());
      ASSERT_TRUE(again) << provider;
      EXPECT_STREQ(again->fabric_attr->prov_name, entry->fabric_attr->prov_name);
      EXPECT_STREQ(again->fabric_attr->name, entry->fabric_attr->name);
      EXPECT_EQ(again->caps, entry->caps);
    }
  });
}

TEST(Entries, CarryMessagesAtEveryApiVersion) {
  for (const uint32_t version : {FI_VERSION(1U, 5), FI_VERSION(1U, 9), fi_version()}) {
    for (const char* provider : {kComposite, kNetOnly, kShmOnly}) {
      run_pair({.provider = provider, .version = version}, [version](Node& node) {
        EXPECT_EQ(node.info().fabric_attr->api_version, version);
        node.send(node.other, pattern(1, 100));
        EXPECT_TRUE(holds_pattern(node.receive(100), 1));
      });
    }
  }
}

// That is the first call of MPICH before 5.0.2, of MVAPICH and of Intel MPI.
TEST(Entries, AreListedForApiVersionZero) {
  run_alone([] {
    setenv("FI_PROVIDER", "net,shm", 1);
    const Info listed = query(nullptr, 0);
    ASSERT_TRUE(listed);
    EXPECT_STREQ(listed->fabric_attr->prov_name, "net;shm");
    EXPECT_EQ(listed->caps, query(nullptr, FI_VERSION(1, 5))->caps);
  });
}

std::string log_of(const std::function<void()>& call) {
  testing::internal::CaptureStderr();
  call();
  return testing::internal::GetCapturedStderr();
}

TEST(Entries, NoneIsLeftOutWithoutALogLine) {
  run_alone([] {
    setenv("FI_LOG_LEVEL", "info", 1);
    std::optional<Domain> nic_alone;
    log_of([&] { nic_alone.emplace(Config{.provider = kNetOnly}); });
    const auto expect_cause = [](const char* cause, const Config& config, uint32_t version) {
      const std::string log = log_of([&] { query(make_hints(config).get(), version); });
      EXPECT_NE(log.find(cause), std::string::npos) << cause << " is not in:\n" << log;
    };
    expect_cause("API version 1.4", {.provider = kComposite}, FI_VERSION(1, 4));
    expect_cause("prov_name is \"tcp;shm\"", {.provider = "tcp;shm"}, kApiVersion);
    expect_cause("open fabric or domain",
                 {.provider = kComposite,
                  .hints = [&](fi_info& hints) { hints.domain_attr->domain = nic_alone->domain; }},
                 kApiVersion);
    setenv("FI_NET_SHM", "0", 1);
    expect_cause("FI_NET_SHM", {.provider = kComposite}, kApiVersion);
  });
}

// MVAPICH has a libfabric built in, so the plugin's own calls go to a second copy.
TEST(Entries, LogWhenAnotherCopyOfLibfabricLoadsThem) {
  const auto log_with = [](const char* level, const char* providers, bool expected) {
    run_alone([=] {
      setenv("FI_LOG_LEVEL", level, 1);
      setenv("FI_LOG_PROV", providers, 1);
      Dl_info ours{};
      ASSERT_NE(dladdr(dlsym(RTLD_NEXT, "fi_version"), &ours), 0);
      const std::string path = testing::TempDir() + "libfabric." + std::to_string(getpid());
      std::filesystem::copy_file(ours.dli_fname, path);
      void* copy = dlopen(path.c_str(), RTLD_NOW | RTLD_DEEPBIND);
      std::filesystem::remove(path);
      ASSERT_NE(copy, nullptr) << dlerror();
      const auto get_info = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(copy, "fi_getinfo"));
      const Info hints = make_hints(
          {.provider = kComposite, .hints = [](fi_info& hints) { hints.caps |= FI_MULTICAST; }});
      fi_info* none = nullptr;
      const std::string log =
          log_of([&] { get_info(kApiVersion, nullptr, nullptr, 0, hints.get(), &none); });
      EXPECT_EQ(log.find("net;shm on lo is left out") != std::string::npos, expected) << log;
    });
  };
#if defined(__has_feature)
  SKIP_UNLESS(!__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer));  // DEEPBIND
#endif
  log_with("info", "tcp,shm", true);
  log_with("info", "^tcp", true);
  log_with("info", "^net,shm", false);
  log_with("warn", "shm", false);
}

TEST(Hints, NoModeAndNoRegistrationIsRequired) {
  run_alone([] {
    const Info entry = find_entry({.mr_mode = 0});
    EXPECT_EQ(entry->mode | entry->tx_attr->mode | entry->rx_attr->mode, 0U);
    EXPECT_EQ(entry->domain_attr->mr_mode, 0);
    const Info offered = find_entry({.mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_PROV_KEY,
                                     .hints = [](fi_info& hints) { hints.mode = FI_CONTEXT; }});
    EXPECT_EQ(offered->mode, 0U);
    EXPECT_EQ(offered->domain_attr->mr_mode, 0);
  });
}

TEST(Hints, PrimaryCapabilitiesComeOnlyWhenAskedFor) {
  run_alone([] {
    constexpr uint64_t kPrimary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV |
                                  FI_NAMED_RX_CTX | FI_SEND | FI_RECV | FI_READ | FI_WRITE |
                                  FI_REMOTE_READ | FI_REMOTE_WRITE;
    const auto granted = [](uint64_t caps) { return find_entry({.caps = caps})->caps & kPrimary; };
    EXPECT_EQ(granted(FI_TAGGED), FI_TAGGED | FI_SEND | FI_RECV);
    EXPECT_EQ(granted(FI_MSG | FI_SEND), FI_MSG | FI_SEND);
    EXPECT_EQ(granted(FI_RMA | FI_READ), FI_RMA | FI_READ);
    EXPECT_EQ(granted(FI_ATOMIC),
              FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
    EXPECT_EQ(granted(0), kPrimary);
  });
}

TEST(Hints, CapabilitiesThatChangeBehaviourMustBeNamed) {
  run_alone([] {
    EXPECT_EQ(find_entry({.caps = 0})->caps & (FI_SOURCE_ERR | FI_AV_USER_ID), 0U);
    const uint64_t caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID;
    EXPECT_EQ(find_entry({.caps = caps})->caps & caps, caps);
  });
}

TEST(Hints, ChoicesAreReturnedAsMade) {
  run_alone([] {
    for (const fi_threading level : {FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN,
                                     FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT}) {
      EXPECT_EQ(find_entry({.threading = level})->domain_attr->threading, level);
    }
    const auto progress_for_hint = [](fi_progress hint) {
      return find_entry({.progress = hint})->domain_attr->data_progress;
    };
    EXPECT_EQ(progress_for_hint(FI_PROGRESS_UNSPEC), FI_PROGRESS_MANUAL);
    EXPECT_EQ(progress_for_hint(FI_PROGRESS_AUTO), FI_PROGRESS_AUTO);

    static constexpr uint64_t kTagFormat = 0x00c0'0000'7fff'ffff;
    const Info entry = find_entry({.hints = [](fi_info& hints) {
      hints.ep_attr->mem_tag_format = kTagFormat;
      hints.domain_attr->av_type = FI_AV_MAP;
      hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE | FI_COMPLETION;
      hints.rx_attr->op_flags = FI_COMPLETION;
    }});
    EXPECT_EQ(entry->ep_attr->mem_tag_format & kTagFormat, kTagFormat);
    EXPECT_EQ(entry->domain_attr->av_type, FI_AV_MAP);
    EXPECT_EQ(entry->tx_attr->op_flags, FI_DELIVERY_COMPLETE | FI_COMPLETION);
    EXPECT_EQ(entry->rx_attr->op_flags, FI_COMPLETION);
  });
}

TEST(Hints, AnOpenDomainFindsItsOwnEntry) {
  run_alone([] {
    Domain open(Config{.mr_mode = 0});
    const Info entry = find_entry({.hints = [&](fi_info& hints) {
      hints.fabric_attr->fabric = open.fabric;
      hints.domain_attr->domain = open.domain;
    }});
    EXPECT_STREQ(entry->domain_attr->name, open.info->domain_attr->name);
    EXPECT_EQ(entry->domain_attr->mr_mode, 0);  // the open domain's, whatever the hints offer
    EXPECT_STREQ(entry->fabric_attr->name, open.info->fabric_attr->name);
  });
}

TEST(Hints, ARefusalLogsTheField) {
  const std::pair<const char*, void (*)(fi_info&)> refusals[] = {
      {"caps", [](fi_info& hints) { hints.caps |= FI_MULTICAST; }},
      {"addr_format", [](fi_info& hints) { hints.addr_format = FI_ADDR_PSMX2; }},
      {"type", [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; }},
      {"tx_ctx_cnt", [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 65; }},
      {"rx_ctx_cnt", [](fi_info& hints) { hints.ep_attr->rx_ctx_cnt = 65; }},
      {"inject_size", [](fi_info& hints) { hints.tx_attr->inject_size = kMiB; }},
      {"iov_limit", [](fi_info& hints) { hints.rx_attr->iov_limit = 5; }},
      {"rma_iov_limit", [](fi_info& hints) { hints.tx_attr->rma_iov_limit = 5; }},
      {"size", [](fi_info& hints) { hints.tx_attr->size = size_t{1} << 40; }},
      {"cq_data_size", [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; }},
      {"mr_key_size", [](fi_info& hints) { hints.domain_attr->mr_key_size = 9; }}};
  run_alone([&] {
    setenv("FI_LOG_LEVEL", "info", 1);
    testing::internal::CaptureStderr();
    find_entry({});
    testing::internal::GetCapturedStderr();
    for (const auto& [field, spoil] : refusals) {
      const Info hints = make_hints({.hints = spoil});
      testing::internal::CaptureStderr();
      const bool found = query(hints.get()) != nullptr;
      const std::string log = testing::internal::GetCapturedStderr();
      EXPECT_FALSE(found) << field;
      EXPECT_NE(log.find(field), std::string::npos) << field << " is not in:\n" << log;
    }
  });
}

TEST(Hints, AClientStartsFromHostAndPortAlone) {
  SKIP_UNLESS(target().has_net() && target().on_loopback());
  for (const char* host : {"127.0.0.1", "::1"}) {
    run_ranks(2, [host](Rank& rank) {
      if (rank.id() == 0) {
        Endpoint server({.node = host, .service = "47001"});
        rank.barrier();
        EXPECT_TRUE(holds_pattern(server.receive(100), 1));
        rank.barrier();
        return;
      }
      fi_info* entry = nullptr;
      FI_CHECK(fi_getinfo(kApiVersion, host, "47001", 0, make_hints({}).get(), &entry));
      Endpoint client(std::make_shared<Domain>(Info(entry)), {});
      const auto* server = static_cast<uint8_t*>(entry->dest_addr);
      rank.barrier();
      client.send(client.av.insert({server, server + entry->dest_addrlen}), pattern(1, 100));
      EXPECT_EQ(client.stats().shm.tx_messages, target().composite() ? 1U : 0U);
      rank.barrier();
    });
  }
}

}  // namespace
}  // namespace fabtest
