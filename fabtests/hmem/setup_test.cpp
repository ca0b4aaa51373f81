// Registration, the options and the override.
#include <sys/syscall.h>

#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

template <class T>
int set_endpoint_option(Endpoint& endpoint, int option, T value) {
  return fi_setopt(endpoint.ep.fid(), FI_OPT_ENDPOINT, option, &value, sizeof value);
}

bool driver_is_loaded() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

// Another vendor's memory is the device view of host memory, which only these two can reach.
constexpr int kVendorDevice = 3;
std::atomic<bool> vendor_fails = false;

uint8_t* vendor_bytes(fi_hmem_iface iface, uint64_t device, const iovec* parts, size_t count,
                      uint64_t offset) {
  EXPECT_EQ(std::tuple(iface, device, count),
            std::tuple(FI_HMEM_ROCR, uint64_t{kVendorDevice}, size_t{1}));
  return reinterpret_cast<uint8_t*>(reinterpret_cast<uintptr_t>(parts->iov_base) ^ kDeviceView) +
         offset;
}

fi_hmem_override_ops vendor_ops{
    sizeof vendor_ops,
    [](void* to, size_t size, fi_hmem_iface iface, uint64_t device, const iovec* parts,
       size_t count, uint64_t offset) -> ssize_t {
      memcpy(to, vendor_bytes(iface, device, parts, count, offset), size);
      return vendor_fails ? -FI_EIO : ssize_t(size);
    },
    [](fi_hmem_iface iface, uint64_t device, const iovec* parts, size_t count, uint64_t offset,
       const void* from, size_t size) -> ssize_t {
      memcpy(vendor_bytes(iface, device, parts, count, offset), from, size);
      return ssize_t(size) - vendor_fails;
    }};

int set_override(Domain& domain, fi_hmem_override_ops ops = vendor_ops) {
  return fi_set_ops(domain.domain.fid(), FI_SET_OPS_HMEM_OVERRIDE, 0, &ops, nullptr);
}

TEST(AnyMachine, MemoryThatCannotBeCopiedIsRefused) {
  run_alone([] {
    Domain domain(override_config());
    Bytes bytes(64);
    Fid<fid_mr> region;
    for (const auto iface : {FI_HMEM_ROCR, FI_HMEM_ZE, FI_HMEM_NEURON, FI_HMEM_SYNAPSEAI}) {
      EXPECT_EQ(register_memory(domain, {bytes.data(), 64}, iface, region), -FI_ENOSYS);
    }
    EXPECT_EQ(register_memory(domain, {bytes.data(), 64}, FI_HMEM_CUDA, region),
              driver_is_loaded() ? -FI_EINVAL : -FI_ENOSYS);
    EXPECT_EQ(
        register_memory(domain, {bytes.data(), 64}, FI_HMEM_ZE, region, 0, FI_HMEM_HOST_ALLOC), 0);
  });
}

TEST(AnyMachine, HostMemoryNeedsNothingOfTheDriver) {
  run_ranks(2, [](Rank& rank) {
    Node node(rank, override_config());
    for (const size_t size : kDeviceSizes) {
      if (node.first()) node.send(node.other, pattern(1, size));
      EXPECT_TRUE(node.first() || holds_pattern(node.receive(size), 1));
    }
    const StandIn* driver = find_stand_in();
    EXPECT_TRUE(!driver || driver->calls("cuInit") + driver->calls("cuPointerGetAttributes") == 0);
  });
}

TEST(AnyMachine, TheOptionsFollowTheManual) {
  run_alone([] {
    Endpoint endpoint(override_config({.enable = false}));
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}),
              -FI_EOPNOTSUPP);
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_FI_HMEM_P2P, 17), -FI_EINVAL);
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_PREFERRED}), 0);
    int mode = 0;
    size_t size = sizeof mode;
    FI_CHECK(fi_getopt(endpoint.ep.fid(), FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &size));
    EXPECT_EQ(mode, FI_HMEM_P2P_PREFERRED);
    const bool cuda = driver_is_loaded();
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_CUDA_API_PERMITTED, true),
              cuda ? 0 : -FI_EINVAL);
    // The NCCL plugin stages by itself after this refusal, and gives up after -FI_EINVAL.
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_CUDA_API_PERMITTED, false), -FI_EOPNOTSUPP);
    EXPECT_EQ(set_override(endpoint.domain), -FI_EOPBADSTATE);
    endpoint.enable();
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_FI_HMEM_P2P, mode), -FI_EOPBADSTATE);
  });
}

TEST(AnyMachine, TheOverrideCarriesAnotherVendorsMemory) {
  run_ranks(2, [](Rank& rank) {
    const Config config = override_config({.enable = false});
    const auto domain = std::make_shared<Domain>(config);
    EXPECT_EQ(set_override(*domain, {sizeof vendor_ops, vendor_ops.copy_from_hmem_iov}),
              -FI_EINVAL);
    FI_CHECK(set_override(*domain));
    Endpoint endpoint(domain, config);
    EXPECT_EQ(set_endpoint_option(endpoint, FI_OPT_CUDA_API_PERMITTED, false), 0);
    endpoint.enable();
    const fi_addr_t other = endpoint.av.insert(rank.gather_bytes(endpoint.name())[rank.id() ^ 1]);
    for (const size_t size : kDeviceSizes) {
      Bytes bytes = pattern(rank.id(), size);
      auto* view = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bytes.data()) ^ kDeviceView);
      Fid<fid_mr> region;
      FI_CHECK(register_memory(*domain, {view, size}, FI_HMEM_ROCR, region, kVendorDevice));
      const Remote remote =
          rank.gather(Remote{reinterpret_cast<uint64_t>(view), fi_mr_key(region)})[1];
      for (const int failing : {-1, 0, 1}) {
        vendor_fails = rank.id() == failing;
        rank.barrier();
        if (rank.id() == 0) {
          FI_POST(fi_write(endpoint, view, size, fi_mr_desc(region), other, remote.addr, remote.key,
                           nullptr));
          EXPECT_EQ(endpoint.cq.next().err, failing < 0 ? 0 : FI_EFAULT);
        }
        rank.barrier();
        EXPECT_TRUE(holds_pattern(bytes, 0));
      }
    }
  });
}

TEST(StandIn, ItsMemoryFaultsWhenTouched) {
  run_alone([] {
    stand_in();
    const netshm::tool::GpuMemory memory(64);
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    EXPECT_EQ(syscall(SYS_write, ends[1], memory.data(), 1), -1);
    EXPECT_EQ(errno, EFAULT);
  });
}

}  // namespace
}  // namespace fabtest
