// Who is granted FI_HMEM. Middleware that gets it stops staging, and cannot go back to that.
#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

void load_empty(const std::string& name) {
  const std::string path = EMPTY_LIBRARIES "/lib" + name + ".so.1";
  ASSERT_NE(dlopen(path.c_str(), RTLD_LAZY), nullptr) << dlerror();
}

// It hides whatever driver the machine has.
void load_old_driver() { load_empty("cuda"); }

bool is_granted(const Config& config = device_config()) {
  fi_info* found = nullptr;
  const int result = fi_getinfo(kApiVersion, nullptr, nullptr, 0, make_hints(config).get(), &found);
  const Info entries(found);
  EXPECT_TRUE(result == 0 || result == -FI_ENODATA) << result;
  EXPECT_TRUE(!found || found->caps & found->tx_attr->caps & found->rx_attr->caps & FI_HMEM);
  return result == 0;
}

// The entry under test, as MPICH finds it.
Info entry_without_hints() {
  fi_info* found = nullptr;
  FI_CHECK(fi_getinfo(kApiVersion, nullptr, nullptr, 0, nullptr, &found));
  const Info entries(found);
  const Info wanted = find_entry({});
  for (; found; found = found->next) {
    if (std::string_view(found->fabric_attr->prov_name) == wanted->fabric_attr->prov_name &&
        std::string_view(found->domain_attr->name) == wanted->domain_attr->name)
      return Info(fi_dupinfo(found));
  }
  throw Failure("the entry is not listed");
}

bool is_shown() { return entry_without_hints()->caps & FI_HMEM; }

TEST(AnyMachine, HintsThatDoNotAskDoNotGetTheCapability) {
  run_alone([] {
    const Info entry = find_entry(override_config());
    EXPECT_NE(entry->domain_attr->mr_mode & FI_MR_HMEM, 0);
    const Endpoint plain({.mr_mode = FI_MR_HMEM});
    EXPECT_EQ(plain.info().caps & FI_HMEM, 0U);
    EXPECT_EQ(plain.info().domain_attr->mr_mode, 0);
  });
}

TEST(AnyMachine, TheCapabilityNeedsADriver) {
  run_alone([] {
    if (dlopen("libcuda.so.1", RTLD_LAZY)) throw Skip("needs a machine without a CUDA driver");
    EXPECT_FALSE(is_granted());
    EXPECT_FALSE(is_shown());
  });
}

TEST(AnyMachine, AnOldDriverWillNotDo) {
  run_alone([] {
    load_old_driver();
    EXPECT_FALSE(is_granted());
    EXPECT_FALSE(is_granted({.hints = [](fi_info& hints) { hints.tx_attr->caps = FI_HMEM; }}));
    EXPECT_FALSE(is_shown());
  });
}

TEST(AnyMachine, AnAnnouncedOverrideWillDoWhereBuffersHaveDescriptors) {
  run_alone([] {
    load_old_driver();
    EXPECT_TRUE(is_granted(override_config()));
    EXPECT_FALSE(is_granted({.caps = kDefaultCaps | FI_HMEM}));
    EXPECT_FALSE(is_shown());
  });
}

TEST(Offer, ADriverWillNotDoBesideAnotherVendorsRuntime) {
  for (const char* runtime : {"hsa-runtime64", "ze_loader"}) {
    run_alone([runtime] {
      EXPECT_TRUE(is_granted());
      load_empty(runtime);
      EXPECT_FALSE(is_granted());
      EXPECT_FALSE(is_shown());
      EXPECT_TRUE(is_granted(override_config()));
    });
  }
}

TEST(Offer, TheUserCanSayWhoseMemoryTheJobHas) {
  run_alone([] {
    const auto is_granted_for = [](const char* ifaces) {
      setenv("FI_HMEM", ifaces, 1);
      return is_granted();
    };
    for (const char* ifaces : {"system", "rocr", "cuda;ze"})
      EXPECT_FALSE(is_granted_for(ifaces)) << ifaces;
    load_empty("ze_loader");
    for (const char* ifaces : {"cuda", "system;CUDA", "cuda, system"})
      EXPECT_TRUE(is_granted_for(ifaces)) << ifaces;
  });
}

TEST(Offer, AQueryWithoutHintsShowsItOnceTheDriverIsLoaded) {
  run_ranks(2, [](Rank& rank) {
    EXPECT_FALSE(is_shown());
    netshm::tool::Gpu::get();

    // MPICH asks for what it was shown, and then registers nothing.
    Node node(rank, {.caps = entry_without_hints()->caps});
    ASSERT_NE(node.info().caps & FI_HMEM, 0U);
    Buffer buffer(node.domain, kDevice, pattern(rank.id(), 100));
    buffer.region.close();
    FI_POST(node.first() ? fi_send(node, buffer.data(), 100, nullptr, node.other, nullptr)
                         : fi_recv(node, buffer.data(), 100, nullptr, node.other, nullptr));
    node.cq.drain(1);
    EXPECT_TRUE(holds_pattern(buffer.contents(), 0));
  });
}

}  // namespace
}  // namespace fabtest
