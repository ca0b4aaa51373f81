// Device memory that we cannot copy, under an owner. It registers all of its memory with its peer,
// and fails the application's call if that is refused.
#include <sys/mman.h>

#include "core/base/abi.hpp"
#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

Config efa_device_config() {
  Config config = device_config({.provider = kShmOnly, .mr_mode = FI_MR_VIRT_ADDR});
  config.version = FI_VERSION(1, 19);
  config.hints = [](fi_info& hints) { hints.domain_attr->caps = FI_LOCAL_COMM | FI_PEER; };
  return config;
}

// The built-in shm answers this query too, and its entry cannot be opened.
std::shared_ptr<Domain> open_as_efa() {
  const Config config = efa_device_config();
  fi_info* entries = nullptr;
  FI_CHECK(fi_getinfo(config.version, nullptr, nullptr, netshm::abi::kIncludeHidden,
                      make_hints(config).get(), &entries));
  return std::make_shared<Domain>(Info(entries));
}

// Sends to itself, and returns the send's error.
int send_registered(Endpoint& endpoint, iovec memory, fi_hmem_iface iface) {
  Fid<fid_mr> region;
  FI_CHECK(register_memory(endpoint.domain, memory, iface, region, 0, FI_HMEM_DEVICE_ONLY));
  const fi_addr_t self = endpoint.av.insert(endpoint.name());
  FI_POST(
      fi_tsend(endpoint, memory.iov_base, memory.iov_len, fi_mr_desc(region), self, 0, &region));
  return endpoint.cq.outcome(&region).err;
}

TEST(OwnersDevice, IsPromisedOnlyWithADriverWhateverIsAnnounced) {
  run_alone([] {
    setenv("FI_NET_HMEM_OVERRIDE", "yes", 1);  // no owner passes an override on
    const bool granted = open_as_efa()->info->caps & FI_HMEM;
    EXPECT_EQ(granted, dlopen("libcuda.so.1", RTLD_LAZY) != nullptr);
  });
}

TEST(OwnersDevice, IsRegisteredWhoseverItIsAndFailsOnlyItsOwnTransfers) {
  run_alone([] {
    Endpoint endpoint(open_as_efa(), efa_device_config());
    void* unreadable = mmap(nullptr, 64, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (const auto iface : {FI_HMEM_CUDA, FI_HMEM_ROCR, FI_HMEM_ZE, FI_HMEM_NEURON}) {
      SCOPED_TRACE(iface);
      EXPECT_EQ(send_registered(endpoint, {unreadable, 64}, iface), FI_EFAULT);
      Bytes readable = pattern(iface, 64);
      EXPECT_EQ(send_registered(endpoint, {readable.data(), 64}, iface), 0);
      EXPECT_TRUE(holds_pattern(endpoint.receive(64), iface));
    }
  });
}

}  // namespace
}  // namespace fabtest
