// Each kind of CUDA memory, and the copies into it that the application has left unfinished.
#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

namespace cuda = netshm::cuda;

const cuda::Api& api() { return netshm::tool::Gpu::get().api(); }

// As cudaSetDevice.
void use_device(int device) {
  cuda::ContextHandle context = nullptr;
  ASSERT_EQ(api().retain_primary_context(&context, device), cuda::kSuccess);
  ASSERT_EQ(api().push_context(context), cuda::kSuccess);
}

void await_default_stream() {
  ASSERT_EQ(api().synchronize_stream(reinterpret_cast<cuda::StreamHandle>(cuda::kLegacyStream)),
            cuda::kSuccess);
}

struct KnownMemory {
  KnownMemory(CudaMemory kind, Bytes contents)
      : bytes(std::move(contents)), data(stand_in().adopt(bytes.data(), bytes.size(), kind)) {}

  // As cudaMemcpy.
  void fill(uint64_t seed) const {
    const Bytes from = pattern(seed, bytes.size());
    ASSERT_EQ(api().memcpy_to_device(cuda::Address(data), from.data(), from.size()),
              cuda::kSuccess);
  }
  int register_with(Domain& domain) {
    return register_memory(domain, {data, bytes.size()}, FI_HMEM_CUDA, region);
  }
  void* desc() const { return region ? fi_mr_desc(region) : nullptr; }

  Bytes bytes;  // what has landed
  void* data;
  Fid<fid_mr> region;
};

enum class Role { kSends, kReceives, kWrites, kIsRead, kIsWritten };
enum class Registered { kBeforeTheCopy, kAfterTheCopy, kNever };

bool is_source(Role role) { return role != Role::kReceives && role != Role::kIsWritten; }

// Collective: one transfer between the first rank's `memory` and the other's `far`.
void transfer(Node& node, Role role, KnownMemory& memory, Buffer& far) {
  const size_t size = far.size();
  const Remote mine{uint64_t(memory.data), memory.region ? fi_mr_key(memory.region) : 0};
  const Remote remote = node.rank.gather(node.first() ? mine : far.remote())[node.rank.id() ^ 1];
  if (node.first() && role != Role::kIsRead && role != Role::kIsWritten) {
    void* const data = memory.data;
    void* const desc = memory.desc();
    FI_POST(role == Role::kSends ? fi_tsend(node, data, size, desc, node.other, 0, data)
            : role == Role::kReceives
                ? fi_trecv(node, data, size, desc, node.other, 0, 0, data)
                : fi_write(node, data, size, desc, node.other, remote.addr, remote.key, data));
    node.cq.wait(data);
  } else if (!node.first() && role != Role::kWrites) {
    if (role == Role::kSends) far.receive(node);
    if (role == Role::kReceives) far.send(node);
    if (role == Role::kIsRead) far.read(node, remote);
    if (role == Role::kIsWritten) far.write(node, remote);
    node.cq.wait(&far);
  }
  node.rank.barrier();
}

// The first rank fills its memory with cudaMemcpy, and uses it at once. A source must give those
// bytes, and a target must not get them on top of the transfer's.
void check_late_copy(Node& node, CudaMemory kind, Registered registered, Role role, size_t size) {
  constexpr uint64_t kCopied = 1;
  constexpr uint64_t kFar = 2;
  KnownMemory memory(kind, Bytes(size));
  Buffer far(node.domain, kDevice, pattern(kFar, size));
  if (node.first()) {
    if (registered == Registered::kBeforeTheCopy) FI_CHECK(memory.register_with(node.domain));
    memory.fill(kCopied);
    if (registered == Registered::kAfterTheCopy) FI_CHECK(memory.register_with(node.domain));
  }
  transfer(node, role, memory, far);
  await_default_stream();
  EXPECT_TRUE(holds_pattern(node.first() ? memory.bytes : far.contents(),
                            is_source(role) ? kCopied : kFar));
}

// What is done about late copies lasts, so each case has new processes.
void check_late_copies(CudaMemory kind, Registered registered, int current_device = 0) {
  for (const Role role :
       {Role::kSends, Role::kReceives, Role::kWrites, Role::kIsRead, Role::kIsWritten}) {
    if (registered == Registered::kNever && role >= Role::kIsRead) continue;
    run_pair({.caps = kDefaultCaps | FI_HMEM}, [&](Node& node) {
      stand_in();  // or else it is skipped
      use_device(current_device);
      for (const size_t size : {100'000, 8}) {
        SCOPED_TRACE(testing::Message() << "role " << int(role) << ", " << size << " bytes");
        check_late_copy(node, kind, registered, role, size);
      }
    });
  }
}

TEST(LateCopy, IntoAnAllocationThatIsRegistered) {
  check_late_copies(CudaMemory::kAllocated, Registered::kBeforeTheCopy);
  check_late_copies(CudaMemory::kAllocated, Registered::kAfterTheCopy);
}

TEST(LateCopy, IntoAnAllocationThatIsNotRegistered) {
  check_late_copies(CudaMemory::kAllocated, Registered::kNever);
}

TEST(LateCopy, IntoMappedMemoryThatIsRegistered) {
  check_late_copies(CudaMemory::kMapped, Registered::kBeforeTheCopy);
  check_late_copies(CudaMemory::kMapped, Registered::kAfterTheCopy);
}

TEST(LateCopy, IntoMappedMemoryThatIsNotRegistered) {
  check_late_copies(CudaMemory::kMapped, Registered::kNever);
}

TEST(LateCopy, FromTheContextOfAnotherDevice) {
  check_late_copies(CudaMemory::kMapped, Registered::kAfterTheCopy, 1);
}

TEST(LateCopy, IsWaitedForOnceAndTheContextKeepsItsFlags) {
  run_alone([] {
    constexpr unsigned kBlockingSync = 4;
    Domain domain(device_config());
    const auto waits_to_register = [&](CudaMemory kind) {
      const size_t before = stand_in().calls("cuStreamSynchronize(0)");
      FI_CHECK(KnownMemory(kind, Bytes(8)).register_with(domain));
      return stand_in().calls("cuStreamSynchronize(0)") > before;
    };
    EXPECT_FALSE(waits_to_register(CudaMemory::kAllocated));
    use_device(0);
    // The second time, the application has cleared the flag.
    for (int round = 0; round < 2; ++round) {
      api().set_context_flags(kBlockingSync);
      EXPECT_TRUE(waits_to_register(CudaMemory::kMapped));
      EXPECT_FALSE(waits_to_register(CudaMemory::kMapped));
      unsigned flags = 0;
      api().context_flags(&flags);
      EXPECT_EQ(flags, kBlockingSync | cuda::kContextSyncMemops);
    }
  });
}

TEST(LateCopy, ThatCannotBeWaitedForRefusesTheCall) {
  run_pair({.caps = kDefaultCaps | FI_HMEM}, [](Node& node) {
    KnownMemory memory(CudaMemory::kMapped, Bytes(8));
    use_device(0);
    memory.fill(1);
    const auto expect_refusals = [&] {
      EXPECT_EQ(memory.register_with(node.domain), -FI_EFAULT);
      EXPECT_EQ(fi_tinject(node, memory.data, 8, node.other, 0), -FI_EFAULT);
    };
    for (const char* symbol : {"cuCtxSetFlags", "cuStreamSynchronize(0)"}) {
      stand_in().fail(symbol, 0, SIZE_MAX);
      expect_refusals();
      stand_in().fail(symbol, 0, 0);
    }
    // To touch the default stream now would spoil the capture.
    const size_t waits = stand_in().calls("cuStreamSynchronize(0)");
    stand_in().capture_graph(true);
    expect_refusals();
    stand_in().capture_graph(false);
    EXPECT_EQ(stand_in().calls("cuStreamSynchronize(0)"), waits);

    FI_POST(fi_tinject(node, memory.data, 8, node.other, 0));
    EXPECT_TRUE(holds_pattern(node.receive(8), 1));
  });
}

// Returns how many copies the driver has made for the first rank.
size_t move_every_way(Node& node, CudaMemory kind, bool registered) {
  for (const Role role :
       {Role::kSends, Role::kReceives, Role::kWrites, Role::kIsRead, Role::kIsWritten}) {
    if (!registered && role >= Role::kIsRead) continue;
    for (const size_t size : {8, 100'000}) {
      static std::deque<KnownMemory> kept;  // the driver knows their addresses for good
      KnownMemory& memory = kept.emplace_back(kind, pattern(0, size));
      Buffer far(node.domain, kHost, pattern(1, size));
      if (registered) FI_CHECK(memory.register_with(node.domain));
      transfer(node, role, memory, far);
      EXPECT_TRUE(holds_pattern(node.first() ? memory.bytes : far.contents(), !is_source(role)));
      memory.region.close();
    }
  }
  return node.rank.gather(stand_in().calls("cuMemcpyDtoHAsync_v2") +
                          stand_in().calls("cuMemcpyHtoDAsync_v2"))[0];
}

TEST(HostMemory, ThatOnlyADeviceMayAccessIsCopiedByThatDevice) {
  for (const bool registered : {true, false}) {
    run_pair({.caps = kDefaultCaps | FI_HMEM}, [registered](Node& node) {
      EXPECT_GT(move_every_way(node, CudaMemory::kMappedOnHost, registered), 0U);
    });
  }
}

TEST(HostMemory, ThatIsPinnedIsCopiedByTheProcessor) {
  for (const bool registered : {true, false}) {
    run_pair({.caps = kDefaultCaps | FI_HMEM}, [registered](Node& node) {
      EXPECT_EQ(move_every_way(node, CudaMemory::kPinned, registered), 0U);
    });
  }
}

}  // namespace
}  // namespace fabtest
