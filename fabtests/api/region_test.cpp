// Memory regions: keys, addressing, and what a target refuses.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

int register_bytes(Domain& domain, void* start, size_t size, uint64_t key, Fid<fid_mr>& mr) {
  return fi_mr_reg(domain, start, size, Region::kAllAccess, 0, key, 0, mr.out(), nullptr);
}

TEST(MemoryRegion, AddressesAndKeysAreAsTheHintsChoose) {
  for (const int mode : {0, FI_MR_VIRT_ADDR, FI_MR_PROV_KEY, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY}) {
    run_nodes(1, {.mr_mode = mode}, [mode](Node& node) {
      EXPECT_EQ(node.info().domain_attr->mr_mode, mode);
      std::array<uint64_t, 2> words = {1, 2};
      Fid<fid_mr> mr;
      Fid<fid_mr> twin;
      FI_CHECK(register_bytes(node.domain, &words, sizeof words, 77, mr));
      const int again = register_bytes(node.domain, &words, sizeof words, 77, twin);
      if ((mode & FI_MR_PROV_KEY) != 0) {
        ASSERT_EQ(again, 0);
        EXPECT_NE(fi_mr_key(twin), fi_mr_key(mr));
      } else {
        EXPECT_EQ(again, -FI_ENOKEY);
        EXPECT_EQ(fi_mr_key(mr), 77U);
      }
      const uint64_t base = (mode & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<uint64_t>(&words) : 0;
      EXPECT_EQ(fetch_add(node, node.self, {base + 8, fi_mr_key(mr)}, 5), 2U);
      EXPECT_EQ(words[1], 7U);
    });
  }
}

TEST(MemoryRegion, TheOldModesAreUnderstood) {
  for (const int mode : {1 /* FI_MR_BASIC */, 2 /* FI_MR_SCALABLE */}) {
    run_nodes(1, {.mr_mode = mode}, [mode](Node& node) {
      uint64_t word = 3;
      Fid<fid_mr> mr;
      FI_CHECK(register_bytes(node.domain, &word, sizeof word, 9, mr));
      const uint64_t address = mode == 1 ? reinterpret_cast<uint64_t>(&word) : 0;
      EXPECT_EQ(fetch_add(node, node.self, {address, fi_mr_key(mr)}, 1), 3U);
    });
  }
}

TEST(MemoryRegion, MayCoverTheWholeAddressSpace) {
  run_nodes(1, {.mr_mode = 0}, [](Node& node) {
    Fid<fid_mr> mr;
    FI_CHECK(register_bytes(node.domain, nullptr, UINTPTR_MAX, 1, mr));
    uint64_t word = 3;
    EXPECT_EQ(fetch_add(node, node.self, {reinterpret_cast<uint64_t>(&word), 1}, 1), 3U);
  });
}

TEST(MemoryRegion, EveryRegistrationCallWorks) {
  run_nodes(1, {.mr_mode = 0}, [](Node& node) {
    uint64_t word = 0;
    const iovec iov{&word, sizeof word};
    Fid<fid_mr> by_vector;
    Fid<fid_mr> by_attributes;
    fi_mr_attr attributes{};
    attributes.mr_iov = &iov;
    attributes.iov_count = 1;
    attributes.access = Region::kAllAccess;
    attributes.requested_key = 2;
    attributes.context = &word;
    FI_CHECK(
        fi_mr_regv(node.domain, &iov, 1, Region::kAllAccess, 0, 1, 0, by_vector.out(), nullptr));
    FI_CHECK(fi_mr_regattr(node.domain, &attributes, 0, by_attributes.out()));
    EXPECT_EQ(by_attributes->fid.context, &word);
    FI_CHECK(fi_mr_bind(by_vector, node.ep.fid(), 0));
    FI_CHECK(fi_mr_enable(by_vector));
    EXPECT_EQ(fetch_add(node, node.self, {0, 1}, 1), 0U);
    EXPECT_EQ(fetch_add(node, node.self, {0, 2}, 1), 1U);

    const std::vector<iovec> many(node.info().domain_attr->mr_iov_limit + 1, iov);
    Fid<fid_mr> refused;
    EXPECT_EQ(
        fi_mr_regv(node.domain, many.data(), many.size(), FI_READ, 0, 3, 0, refused.out(), nullptr),
        -FI_EINVAL);
    EXPECT_EQ(fi_mr_regv(node.domain, &iov, 1, FI_READ, 0, 3, FI_RMA_PMEM, refused.out(), nullptr),
              -FI_EBADFLAGS);
  });
}

TEST(MemoryRegion, DescriptorsThatAreOfNoUseAreNotLookedAt) {
  if (target().device_memory) GTEST_SKIP() << "device memory needs its descriptors";
  run_nodes(1, {.mr_mode = 0}, [](Node& node) {
    Region region(node.domain, kMiB);
    fill_pattern(region.bytes, 1);
    Bytes in(kMiB);
    const iovec whole{in.data(), in.size()};
    auto** unset = reinterpret_cast<void**>(8);
    FI_POST(fi_trecvv(node.ep, &whole, unset, 1, node.self, 0, 0, &in));
    node.send(node.self, region.bytes);
    node.cq.wait(&in);
    EXPECT_TRUE(holds_pattern(in, 1));
    fill_pattern(region.bytes, 2);
    FI_POST(fi_readv(node.ep, &whole, unset, 1, node.self, 0, region.remote().key, &in));
    node.cq.wait(&in);
    EXPECT_TRUE(holds_pattern(in, 2));
  });
}

TEST(MemoryRegion, ABadAccessFailsAtTheInitiatorAndChangesNothing) {
  run_pair({}, [](Node& node) {
    for (const size_t size : {8UL, 8000UL, kMiB}) {
      Region open(node.domain, size);
      Region readable(node.domain, size, FI_REMOTE_READ);
      Region writable(node.domain, size, FI_REMOTE_WRITE);
      Region closed(node.domain, size);
      const Remote good = node.exchange(open);
      const Remote no_write = node.exchange(readable);
      const Remote no_read = node.exchange(writable);
      const Remote gone = node.exchange(closed);
      closed.mr.close();
      node.rank.barrier();
      for (const auto operation : {write_remote, read_remote, add_remote}) {
        if (!node.first() || (operation == add_remote && size == kMiB)) continue;
        const Remote bad[] = {{good.addr, good.key ^ 0x5a5a'5a5a},
                              good + 8,
                              good + -8,
                              {UINT64_MAX - 7, good.key},
                              gone,
                              operation == read_remote ? no_read : no_write};
        for (const Remote& remote : bad) {
          SCOPED_TRACE(testing::Message() << "case " << &remote - bad << ", " << size);
          Bytes bytes(size, kUntouched);
          FI_CHECK(operation(
              node, {.bytes = bytes, .peer = node.other, .remote = remote, .context = &bytes}));
          const Completion done = node.cq.outcome(&bytes);
          EXPECT_EQ(done.err, FI_EACCES);
          EXPECT_GT(done.text.size(), 8U);
          EXPECT_TRUE(holds_only(bytes, kUntouched));
        }
      }
      EXPECT_EQ(fetch_add(node, node.other, good, 0), 0U);
      node.rank.barrier();
      for (const Region* region : {&open, &readable, &writable, &closed}) {
        EXPECT_TRUE(holds_only(region->bytes, 0));
      }
    }
  });
}

TEST(MemoryRegion, OneBadPieceSpoilsTheWholeWrite) {
  run_nodes(1, {}, [](Node& node) {
    Region region(node.domain, 16);
    const Remote remote = region.remote();
    Bytes bytes(16, 1);
    const iovec local{bytes.data(), bytes.size()};
    const fi_rma_iov targets[] = {{remote.addr, 8, remote.key}, {remote.addr + 9, 8, remote.key}};
    const fi_msg_rma message{&local, nullptr, 1, node.self, targets, 2};
    FI_POST(fi_writemsg(node, &message, 0));
    EXPECT_EQ(node.cq.next().err, FI_EACCES);
    EXPECT_TRUE(holds_only(region.bytes, 0));
  });
}

// Short accesses share their answers, so each outcome must find its own operation.
TEST(MemoryRegion, BadAccessesAmongGoodOnesFailAlone) {
  constexpr size_t kCount = 210;
  run_pair({}, [](Node& node) {
    Region region(node.domain, kCount * sizeof(uint64_t));
    for (size_t i = 0; i < kCount; ++i) region.at<uint64_t>(i) = 1000;
    const Remote remote = node.exchange(region);
    fetch_add(node, node.other, remote, 0);
    const std::array operations = {write_remote, write_remote, add_remote, read_remote, add_remote};
    const auto is_bad = [](size_t i) { return i % 7 < 2; };
    std::vector<uint64_t> words(kCount, 1);
    for (size_t i = 0; i < kCount; ++i) {
      const Remote place{remote.addr + i * sizeof(uint64_t), remote.key + is_bad(i)};
      FI_CHECK(operations[i % 5](node, {.bytes = bytes_of(words[i]),
                                        .peer = node.other,
                                        .remote = place,
                                        .context = &words[i]}));
    }
    for (size_t i = 0; i < kCount; ++i) {
      EXPECT_EQ(node.cq.outcome(&words[i]).err, is_bad(i) ? FI_EACCES : 0) << i;
      EXPECT_EQ(words[i], i % 5 == 3 && !is_bad(i) ? 1000U : 1U) << i;
    }
    node.rank.barrier();
    const std::array<uint64_t, 5> results = {1, 1, 1001, 1000, 1001};
    for (size_t i = 0; i < kCount; ++i) {
      EXPECT_EQ(region.at<uint64_t>(i), is_bad(i) ? 1000 : results[i % 5]) << i;
    }
  });
}

TEST(MemoryRegion, EachFailedInjectIsReportedAndCounted) {
  run_pair({.enable = false}, [](Node& node) {
    const Counter& writes = node.bind_counter(FI_WRITE);
    node.connect();
    const Region region(node.domain, 8);
    const Remote remote = node.exchange(region);
    fetch_add(node, node.other, remote, 0);
    for (size_t i = 0; i < 1000; ++i) {
      FI_POST(
          fi_inject_write(node, "1234567", 8, node.other, remote.addr, remote.key + (i % 100 < 2)));
    }
    for (size_t i = 0; i < 20; ++i) {
      const Completion done = node.cq.next();
      EXPECT_EQ(done.err, FI_EACCES);
      EXPECT_EQ(done.op_context, nullptr);
    }
    writes.reach(980);
    EXPECT_TRUE(node.cq.stays_empty());
    EXPECT_EQ(std::pair(writes.value(), writes.errors()), std::pair(980UL, 20UL));
    node.rank.barrier();
  });
}

TEST(MemoryRegion, NothingTouchesItAfterItIsClosed) {
  run_pair({}, [](Node& node) {
    for (const auto operation : {write_remote, read_remote}) {
      Region region(node.domain, 24 * kMiB);
      const Remote remote = node.exchange(region);
      if (node.first()) {
        std::ranges::fill(region.bytes, 1);
        FI_CHECK(operation(
            node,
            {.bytes = region.bytes, .peer = node.other, .remote = remote, .context = &region}));
        node.send(node.other, {});
        node.cq.outcome(&region);  // whether it made it in time is open
        EXPECT_EQ(memchr(region.bytes.data(), kUntouched, region.bytes.size()), nullptr);
      } else {
        node.receive(0);
        region.mr.close();
        std::ranges::fill(region.bytes, kUntouched);
      }
      node.rank.barrier();
      EXPECT_TRUE(node.first() || holds_only(region.bytes, kUntouched));
    }
  });
}

}  // namespace
}  // namespace fabtest
