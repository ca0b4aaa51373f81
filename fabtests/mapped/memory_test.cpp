// Which memory peers can map: files, the allocator's, and private memory that has been moved.
#include <sys/wait.h>

#include <fstream>

#include "fabtests/mapped/shared_region.hpp"

namespace fabtest {
namespace {

void write_through_window(Node& node, size_t offset = 0) {
  const Remote remote = offered(node) + offset;
  await_window(node, remote);
  EXPECT_EQ(write_word(node, remote, 42), 0);
  EXPECT_EQ(mapped_accesses(node), 2U);
  done_with(node);
}

void find_no_window(Node& node) {
  expect_no_window(node, offered(node));
  done_with(node);
}

TEST(MappedMemory, TheAllocatorGivesIt) {
  run_pair(
      {}, [](Node& node) { write_through_window(node); },
      [](Node& node) {
        fid* domain = node.domain.domain.fid();
        netshm_ops_memory* ops = nullptr;
        FI_CHECK(
            fi_open_ops(domain, NETSHM_OPS_MEMORY, 0, reinterpret_cast<void**>(&ops), nullptr));
        void* memory = nullptr;
        EXPECT_EQ(ops->allocate(domain, 0, &memory), -FI_EINVAL);
        EXPECT_EQ(ops->allocate(domain, 8, nullptr), -FI_EINVAL);
        EXPECT_EQ(ops->allocate(domain, SIZE_MAX, &memory), -FI_ENOMEM);
        FI_CHECK(ops->allocate(domain, 5000, &memory));
        const std::span bytes(static_cast<uint8_t*>(memory), 5000);
        EXPECT_TRUE(holds_only(bytes, 0));
        serve(node, Registration(node.domain, bytes).remote);
        EXPECT_EQ(*static_cast<uint64_t*>(memory), 42U);
        EXPECT_EQ(ops->release(domain, &bytes[8]), -FI_EINVAL);
        EXPECT_EQ(ops->release(domain, memory), 0);
        EXPECT_EQ(ops->release(domain, memory), -FI_EINVAL);
        EXPECT_EQ(ops->release(domain, nullptr), 0);
      });
}

TEST(MappedMemory, AnyMemfdOrSharedFileWillDoIfBothSidesSaySo) {
  const Setting any_file("FI_SHM_MAP_REGIONS", "yes");
  for (const bool named : {false, true}) {
    run_pair(
        {}, [](Node& node) { write_through_window(node); },
        [named](Node& node) {
          const NamedFile file;
          FileMemory memory(4096, named ? file.open() : memfd_create("own", MFD_ALLOW_SEALING));
          if (named) close(std::exchange(memory.fd, -1));
          serve(node, Registration(node.domain, memory.bytes).remote);
          EXPECT_EQ(memory.word(), 42U);
          EXPECT_LE(fcntl(memory.fd, F_GET_SEALS), 0);
        });
  }
}

TEST(MappedMemory, WhatCannotBePassedOnGoesAsFrames) {
  run_pair({}, find_no_window,
           [](Node& node) { serve(node, Region(node.domain, 2 * kMiB).remote()); });
  run_pair({}, find_no_window, [](Node& node) {
    FileMemory memory(4096);
    close(std::exchange(memory.fd, -1));
    serve(node, Registration(node.domain, memory.bytes).remote);
  });
  const Setting off("FI_SHM_MAP_REGIONS", "no");
  run_pair({}, find_no_window, [](Node& node) {
    const FileMemory memory(4096);
    serve(node, Registration(node.domain, memory.bytes).remote);
  });
}

constexpr size_t kHeap = 256 * kMiB;
constexpr size_t kUsed = kMiB;

std::span<uint8_t> private_heap() {
  void* start = mmap(nullptr, kHeap, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Failure("no memory");
  return {static_cast<uint8_t*>(start), kHeap};
}

bool has_moved_memory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:netshm region") != std::string::npos) return true;
  }
  return false;
}

TEST(MovedMemory, KeepsItsContentBothWaysAndIsMapped) {
  const Setting moves("FI_SHM_MOVE_REGIONS", "on");
  run_pair(
      {.mr_mode = FI_MR_VIRT_ADDR},
      [](Node& node) {
        // Its first page is not wholly the region's, and so has stayed where it was.
        EXPECT_EQ(write_word(node, offered(node), 41), 0);
        write_through_window(node, kHeap / 2);
      },
      [](Node& node) {
        const auto heap = private_heap().subspan(104, kHeap - 208);
        fill_pattern(heap.subspan(8, kUsed), 5);
        fill_pattern(heap.last(kUsed), 6);
        const size_t resident = resident_bytes();
        Registration region(node.domain, heap);
        EXPECT_TRUE(has_moved_memory());
        EXPECT_TRUE(holds_pattern(heap.subspan(8, kUsed), 5));
        serve(node, region.remote);
        region.mr.close();
        EXPECT_FALSE(has_moved_memory());
        EXPECT_TRUE(holds_pattern(heap.subspan(8, kUsed), 5));
        EXPECT_TRUE(holds_pattern(heap.last(kUsed), 6));
        EXPECT_EQ(heap[0], 41);
        EXPECT_EQ(heap[kHeap / 2], 42);
        expect_resident_below(resident + kHeap / 4);
      });
}

TEST(MovedMemory, StaysUntilTheLastRegionInItCloses) {
  const Setting moves("FI_SHM_MOVE_REGIONS", "on");
  run_pair(
      {.mr_mode = 0}, [](Node& node) { write_through_window(node); },
      [](Node& node) {
        const auto heap = private_heap();
        Registration whole(node.domain, heap);
        Registration part(node.domain, heap.subspan(kMiB, 8), Region::kAllAccess, 8);
        whole.mr.close();
        serve(node, part.remote);
        part.mr.close();
        EXPECT_FALSE(has_moved_memory());
        EXPECT_EQ(heap[kMiB], 42);

        const Registration first(node.domain, heap.subspan(kMiB, 8));
        const Registration second(node.domain, heap, Region::kAllAccess, 8);
        EXPECT_FALSE(has_moved_memory()) << "a peer might have been writing to the first";
      });
}

TEST(MovedMemory, AForkedChildHasACopyOfItsOwn) {
  const Setting moves("FI_SHM_MOVE_REGIONS", "on");
  run_alone([] {
    Domain domain;
    const auto used = private_heap().first(2 * kUsed);
    const Registration region(domain, used);
    ASSERT_TRUE(has_moved_memory());
    fill_pattern(used, 7);
    const pid_t child = fork();
    if (child == 0) {
      usleep(20'000);
      const bool kept = holds_pattern(used, 7);
      std::ranges::fill(used, 1);
      _exit(kept ? 0 : 1);
    }
    fill_pattern(used, 8);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(holds_pattern(used, 8));
  });
}

// As a registration cache does, which hears of a free only afterwards.
TEST(MovedMemory, ACloseLeavesAloneWhatHasTakenItsPlace) {
  const Setting moves("FI_SHM_MOVE_REGIONS", "on");
  run_alone([] {
    Domain domain;
    const auto used = private_heap().first(2 * kUsed);
    fill_pattern(used, 9);
    Registration region(domain, used);
    ASSERT_TRUE(has_moved_memory());
    ASSERT_NE(mmap(&used[kUsed], kUsed, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
    fill_pattern(used.last(kUsed), 10);
    region.mr.close();
    EXPECT_TRUE(holds_pattern(used.first(kUsed), 9));
    EXPECT_TRUE(holds_pattern(used.last(kUsed), 10));
  });
}

}  // namespace
}  // namespace fabtest
