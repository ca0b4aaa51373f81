// What libfabric's own providers accept beyond the man pages, so that clients have come to rely on
// it.
#include <dlfcn.h>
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
    EXPECT_EQ(granted(kBasic | FI_MR_LOCAL), 0);
    EXPECT_EQ(granted(FI_MR_ALLOCATED), 0);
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
    constexpr uint64_t kBehindAFirewall = 1ULL << 42;
    Endpoint endpoint({.av = {.type = FI_AV_TABLE, .flags = FI_READ}});
    fi_addr_t self = FI_ADDR_NOTAVAIL;
    ASSERT_EQ(
        fi_av_insert(endpoint.av, endpoint.name().data(), 1, &self, kBehindAFirewall, nullptr), 1);
    endpoint.send(self, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
  });
}

}  // namespace
}  // namespace fabtest
